"""Turning scores into probabilities, from images the head was not fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from patchpool.model.task import log_softmax
from patchpool.training.targets import RegressionTargets, Targets

_SHARPNESS_RANGE = (0.05, 30.0)
_UNEVEN, _USUAL_LEAN = 0.1, 2.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """Probabilities are softmax((scores + offsets) / temperature). `losses` are each image's."""

    temperature: float
    offsets: np.ndarray
    losses: np.ndarray
    loss: float


def calibrate(
    scores: np.ndarray, targets: Targets, images: np.ndarray | None = None
) -> Calibration:
    """Fit a temperature to scores (images, outputs), and measure the loss that is left.

    A head scores new images of a small class too low, however they were weighted. Given each
    class's number of `images`, also fit offsets in proportion to the logarithms of those.
    A regressor's loss is its squared error.
    """
    weights, rarity = targets.weights / targets.weights.sum(), np.zeros(scores.shape[1])
    if isinstance(targets, RegressionTargets):
        losses = np.square(scores - targets.values.T).mean(axis=1)
        return Calibration(1, rarity, losses, float(weights @ losses))
    if images is not None and np.ptp(logs := np.log(images.clip(1))) > _UNEVEN:
        rarity = logs.mean() - logs
    # Platt's smoothing: a few images that are all right do not justify certainty.
    doubt = 1 / (len(scores) + 2)
    wanted = np.full(scores.shape, doubt / (scores.shape[1] - 1))
    wanted[np.arange(len(scores)), targets.values] = 1 - doubt

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, lean = point
        logs, pull = log_softmax(sharpness * scores + lean * rarity), lean * doubt / _USUAL_LEAN**2
        slopes = (np.exp(logs) - wanted) * weights[:, None]
        gradient = np.array([np.vdot(slopes, scores), slopes.sum(axis=0) @ rarity + pull])
        return lean * pull / 2 - weights @ (wanted * logs).sum(axis=1), gradient

    sharpness, lean = minimize(
        objective, [1, 0], jac=True, bounds=[_SHARPNESS_RANGE, (None, None)]
    ).x
    losses = -(wanted * log_softmax(sharpness * scores + lean * rarity)).sum(axis=1)
    return Calibration(
        float(1 / sharpness), lean / sharpness * rarity, losses, float(weights @ losses)
    )
