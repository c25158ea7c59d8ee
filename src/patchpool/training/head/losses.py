"""Losses of a linear head, on scores of shape (outputs, images).

Each returns every image's loss, the derivative by each score, and every image's typical second
derivative. Targets are class numbers, or (outputs, images) values for the squared loss and
signs for the logistic one.
"""

import math
from collections.abc import Callable

import numpy as np

from patchpool.training import presets

Terms = tuple[np.ndarray, np.ndarray, np.ndarray]
Loss = Callable[[np.ndarray, np.ndarray], Terms]


def _signs(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(scores))[:, None] == targets, np.float32(1), np.float32(-1))


def softmax(scores: np.ndarray, targets: np.ndarray) -> Terms:
    """Multinomial logistic loss, against targets that spread SMOOTHING over all the classes.

    Without smoothing, only the few hardest images shape a head that can separate its classes,
    and it then does worse on images from another day. Calibration sharpens the scores again.
    """
    own = (targets, np.arange(len(targets)))
    shifted = scores - scores.max(axis=0)
    slopes = np.exp(shifted.clip(-60))  # Subnormal residuals would slow the kernels.
    total = slopes.sum(axis=0)
    slopes /= total
    curvature = (1 - np.square(slopes).sum(axis=0)) / (len(scores) - 1)
    slopes -= (spread := presets.SMOOTHING / len(scores))
    slopes[own] -= 1 - presets.SMOOTHING
    kept = 1 - presets.SMOOTHING + spread
    least = -kept * math.log(kept) - (1 - kept) * math.log(spread)  # The targets' own entropy.
    wanted = (1 - presets.SMOOTHING) * shifted[own] + spread * shifted.sum(axis=0)
    return np.log(total) - wanted - least, slopes, curvature


def one_versus_all(scores: np.ndarray, targets: np.ndarray) -> Terms:
    """The sum of one logistic loss for each class."""
    signs = _signs(scores, targets)
    margins = signs * scores
    decay = np.exp(-np.abs(margins).clip(max=60))
    wrong = np.where(margins < 0, 1, decay) / (1 + decay)
    losses = np.log1p(decay) - margins.clip(max=0)
    return losses.sum(axis=0), -signs * wrong, (wrong * (1 - wrong)).mean(axis=0)


def logistic(scores: np.ndarray, targets: np.ndarray) -> Terms:
    """The sum of one logistic loss for each tag, smoothed as a softmax of two classes is.

    A sign of 0 marks a tag that is unknown, which adds nothing.
    """
    known, margins, doubt = np.abs(targets), targets * scores, presets.SMOOTHING / 2
    decay = np.exp(-np.abs(margins).clip(max=60))
    wrong = np.where(margins < 0, 1, decay) / (1 + decay)
    least = -doubt * math.log(doubt) - (1 - doubt) * math.log(1 - doubt)
    losses = (np.log1p(decay) - margins.clip(max=0) + doubt * margins - least) * known
    return losses.sum(axis=0), targets * (doubt - wrong), (known * wrong * (1 - wrong)).mean(axis=0)


def squared_hinge(scores: np.ndarray, targets: np.ndarray) -> Terms:
    """The one-versus-all L2-SVM's loss."""
    signs = _signs(scores, targets)
    shortfall = (1 - signs * scores).clip(0)
    curvature = 2 * (shortfall > 0).mean(axis=0)
    return np.square(shortfall).sum(axis=0), -2 * signs * shortfall, curvature


def squared(scores: np.ndarray, targets: np.ndarray) -> Terms:
    """Half the squared error."""
    errors = scores - targets
    return np.square(errors).sum(axis=0) / 2, errors, np.ones(errors.shape[1], np.float32)


def best_curvature(loss: str, outputs: int) -> float:
    """The second derivative of a smoothed loss that meets its targets, or of the squared one."""
    smoothed = {"softmax": 2 / outputs, "logistic": 1 / 2}
    return presets.SMOOTHING * smoothed[loss] if loss in smoothed else 1.0


LOSSES: dict[str, Loss] = {
    "softmax": softmax,
    "one-versus-all": one_versus_all,
    "logistic": logistic,
    "squared-hinge": squared_hinge,
    "squared": squared,
}
