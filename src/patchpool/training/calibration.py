"""Turning scores into probabilities, from images the head was not fitted to."""

from dataclasses import dataclass

import numpy as np

from patchpool.model.task import log_softmax
from patchpool.training.targets import RegressionTargets, Targets

_SHARPNESS_RANGE = (0.05, 30.0)
_BISECTIONS = 14


@dataclass(frozen=True, eq=False)
class Calibration:
    """Probabilities are softmax((scores + offsets) / temperature). `losses` are each image's."""

    temperature: float
    offsets: np.ndarray
    losses: np.ndarray
    loss: float


def _calibrate(scores: np.ndarray, targets: Targets, offsets: np.ndarray) -> Calibration:
    scores, weights = scores + offsets, targets.weights / targets.weights.sum()
    # Platt's smoothing: a few images that are all right do not justify certainty.
    doubt = 1 / (len(scores) + 2)
    wanted = np.full(scores.shape, doubt / (scores.shape[1] - 1))
    wanted[np.arange(len(scores)), targets.values] = 1 - doubt
    wanted_score = (wanted * scores).sum(axis=1)
    low, high = _SHARPNESS_RANGE
    for _ in range(_BISECTIONS):  # The loss is convex in the sharpness.
        sharpness = float(np.sqrt(low * high))
        logs = log_softmax(sharpness * scores)
        too_sharp = weights @ ((np.exp(logs) * scores).sum(axis=1) - wanted_score) > 0
        low, high = (low, sharpness) if too_sharp else (sharpness, high)
    losses = -(wanted * logs).sum(axis=1)
    return Calibration(1 / sharpness, offsets, losses, float(weights @ losses))


def calibrate(
    scores: np.ndarray, targets: Targets, boosts: np.ndarray | None = None
) -> Calibration:
    """Fit a temperature to scores (images, outputs), and measure the loss that is left.

    If the head was fitted with each class's weight multiplied by `boosts`, also find how much of
    the lean towards those classes to undo. A regressor's loss is its squared error.
    """
    none = np.zeros(scores.shape[1])
    if isinstance(targets, RegressionTargets):
        losses = np.square(scores - targets.values.T).mean(axis=1)
        return Calibration(1, none, losses, float(np.average(losses, weights=targets.weights)))
    if boosts is None or np.ptp(np.log(boosts)) < 0.05:
        return _calibrate(scores, targets, none)
    trials = (_calibrate(scores, targets, -share * np.log(boosts)) for share in (0, 0.5, 1))
    return min(trials, key=lambda trial: trial.loss)
