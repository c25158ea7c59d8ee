"""Turning scores into probabilities, from images the head was not fitted to."""

from dataclasses import dataclass

import numpy as np

_SHARPNESS_RANGE = (0.05, 30.0)
_ADJUSTMENT_RANGE = (0, 1.5)


@dataclass(frozen=True, eq=False)
class Calibration:
    """Probabilities are softmax((scores + offsets) / temperature). `losses` are each image's.

    The offsets are a logit adjustment: `adjustment` times a pattern, such as the classes' `rarity`.
    """

    temperature: float
    offsets: np.ndarray
    losses: np.ndarray
    loss: float
    adjustment: float = 0


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """The logarithm of the softmax along the last axis."""
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def rarity(images: np.ndarray) -> np.ndarray:
    """How far the logarithm of each class's number of images lies below the mean."""
    logs = np.log(images.clip(1))
    return logs.mean() - logs


def calibrate(
    scores: np.ndarray, classes: np.ndarray, weights: np.ndarray, pattern: np.ndarray | None = None
) -> Calibration:
    """Fit a temperature to scores (images, classes), and measure the loss that is left.

    A head scores new images of a small class too low, however they were weighted. So offsets in
    proportion to any `pattern` are fitted too.
    """
    from scipy.optimize import minimize  # Slow to import, and `predict` never needs it.

    weights, along = (
        weights / weights.sum(),
        np.zeros(scores.shape[1]) if pattern is None else pattern,
    )
    # Platt's smoothing: a few images that are all right do not justify certainty.
    doubt = 1 / (len(scores) + 2)
    wanted = np.full(scores.shape, doubt / (scores.shape[1] - 1))
    wanted[np.arange(len(scores)), classes] = 1 - doubt

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, adjustment = point
        shifted, pull = scores + adjustment * along, adjustment * doubt
        logs = log_softmax(sharpness * shifted)
        slopes = (np.exp(logs) - wanted) * weights[:, None]
        gradient = [np.vdot(slopes, shifted), sharpness * slopes.sum(axis=0) @ along + pull]
        return adjustment * pull / 2 - weights @ (wanted * logs).sum(axis=1), np.array(gradient)

    limits = [_SHARPNESS_RANGE, _ADJUSTMENT_RANGE]
    sharpness, adjustment = minimize(objective, [1, 0], jac=True, bounds=limits).x.tolist()
    offsets = adjustment * along
    losses = -(wanted * log_softmax(sharpness * (scores + offsets))).sum(axis=1)
    return Calibration(1 / sharpness, offsets, losses, float(weights @ losses), adjustment)
