"""Turning scores into probabilities, from images the head was not fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from patchpool.model.task import log_softmax
from patchpool.training import presets
from patchpool.training.targets import ClassTargets, RegressionTargets, Targets, rare_classes

_SHARPNESS_RANGE = (0.05, 30.0)
_LEAN_RANGE = (0, 1.5)
_UNEVEN = 0.1


@dataclass(frozen=True, eq=False)
class Calibration:
    """Probabilities are softmax((scores + offsets) / temperature). `losses` are each image's.

    The offsets are `lean` times the classes' `rarity`.
    """

    temperature: float
    offsets: np.ndarray
    losses: np.ndarray
    loss: float
    lean: float = 0


def rarity(images: np.ndarray) -> np.ndarray:
    """How far the logarithm of each class's number of images lies below the mean."""
    logs = np.log(images.clip(1))
    return logs.mean() - logs


def calibrate(
    scores: np.ndarray, targets: Targets, images: np.ndarray | None = None
) -> Calibration:
    """Fit a temperature to scores (images, outputs), and measure the loss that is left.

    A head scores new images of a small class too low, however they were weighted. Given each
    class's number of `images`, also fit offsets in proportion to the logarithms of those.
    A regressor's loss is its squared error.
    """
    weights, pattern = targets.weights / targets.weights.sum(), np.zeros(scores.shape[1])
    if isinstance(targets, RegressionTargets):
        losses = np.square(scores - targets.values.T).mean(axis=1)
        return Calibration(1, pattern, losses, float(weights @ losses))
    if images is not None and np.ptp(rarity(images)) > _UNEVEN:
        pattern = rarity(images)
    elif images is not None and targets.counts.all() and np.ptp(np.log(targets.counts)) > 1:
        # A head that fits every image of a small set takes no notice of their weights.
        pattern = np.log(targets.counts) - np.log(targets.counts).mean()
    # Platt's smoothing: a few images that are all right do not justify certainty.
    doubt = 1 / (len(scores) + 2)
    wanted = np.full(scores.shape, doubt / (scores.shape[1] - 1))
    wanted[np.arange(len(scores)), targets.values] = 1 - doubt

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, lean = point
        shifted, pull = scores + lean * pattern, lean * doubt
        logs = log_softmax(sharpness * shifted)
        slopes = (np.exp(logs) - wanted) * weights[:, None]
        gradient = [np.vdot(slopes, shifted), sharpness * slopes.sum(axis=0) @ pattern + pull]
        return lean * pull / 2 - weights @ (wanted * logs).sum(axis=1), np.array(gradient)

    limits = [_SHARPNESS_RANGE, _LEAN_RANGE]
    sharpness, lean = minimize(objective, [1, 0], jac=True, bounds=limits).x.tolist()
    losses = -(wanted * log_softmax(sharpness * (scores + lean * pattern))).sum(axis=1)
    return Calibration(1 / sharpness, lean * pattern, losses, float(weights @ losses), lean)


def fit_offsets(
    scores: np.ndarray, own: ClassTargets, whole: ClassTargets
) -> tuple[Calibration, bool]:
    """Calibrate on some of the `whole` set, and say whether that was done with classes balanced.

    Where the options leave it open, they are if a class is rare, and balancing gains much more
    balanced accuracy than it loses of plain accuracy.
    """
    # A class with no image here says nothing of how it would be scored.
    images = np.where(own.images > 0, whole.images, whole.images.max())
    plain = calibrate(scores, own, images)
    if whole.weighting is None and rare_classes(images).any():
        even = calibrate(scores, own.balanced(), images)
        before, after = ((scores + e.offsets).argmax(axis=1) == own.values for e in (plain, even))
        gain = np.average(1.0 * after - before, weights=own.balanced().weights)
        if gain > presets.BALANCING_GAIN * max(before.mean() - after.mean(), 0):
            return even, True
    return plain, False
