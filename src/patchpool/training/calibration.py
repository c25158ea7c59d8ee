"""Turning scores into probabilities and decisions, from images the head was not fitted to."""

from dataclasses import dataclass

import numpy as np

from patchpool.evaluation.metrics import CONFIDENCE
from patchpool.model.model import Threshold, log_softmax
from patchpool.training.targets import Targets

_SHARPNESS_RANGE = (0.05, 30.0)
_BISECTIONS = 14
# Training scores 16-bit features and prediction does not, so a threshold needs a little slack.
_ODDS_FOR_ROUNDING = 0.95
_LEAST_DOUBT = 1e-12
_FEWEST_FREEDOMS = 4  # Student's tails are so long below this that every image would be flagged.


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
    if targets.classes is None:
        losses = np.square(scores - targets.values.T).mean(axis=1)
        return Calibration(1, none, losses, float(np.average(losses, weights=targets.weights)))
    if boosts is None or np.ptp(np.log(boosts)) < 0.05:
        return _calibrate(scores, targets, none)
    trials = (_calibrate(scores, targets, -share * np.log(boosts)) for share in (0, 0.5, 1))
    return min(trials, key=lambda trial: trial.loss)


def images_to_show(recall: float) -> int:
    """The fewest positive images with which no misses would show `recall`."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(recall)))


def _extrapolated(probabilities: np.ndarray, independent: int, recall: float) -> float:
    """What a share `recall` of new positives exceed, if their log odds are about normal."""
    from scipy.special import expit, logit, stdtrit

    odds = logit(probabilities.astype(np.float64).clip(_LEAST_DOUBT, 1 - _LEAST_DOUBT))
    reach = stdtrit(max(independent - 1, _FEWEST_FREEDOMS), recall) * np.sqrt(1 + 1 / independent)
    return max(float(expit(odds.mean() - reach * odds.std(ddof=1))), _LEAST_DOUBT)


def choose_threshold(
    probabilities: np.ndarray, units: np.ndarray, positive: int, recall: float
) -> tuple[Threshold, bool]:
    """Choose a threshold from held-out positives, and say whether they are enough to show it.

    It is the highest at which, with 95% confidence, new positives are caught at the rate `recall`.
    With too few images it is at most half the odds of the lowest, and lower if their spread
    suggests that more than 1 − `recall` of new positives would fall below that.
    """
    from scipy.special import bdtr

    ordered = np.sort(probabilities)
    independent = len(np.unique(units))
    tolerable = bdtr(np.arange(independent), independent, 1 - recall) <= 1 - CONFIDENCE
    shown = bool(tolerable.any())
    misses = (np.count_nonzero(tolerable) - 1) * len(ordered) // independent if shown else 0
    scaled = ordered[misses] * (_ODDS_FOR_ROUNDING if shown else 0.5)
    lowest = scaled / (scaled + 1 - ordered[misses])
    if not shown and independent > 1:
        lowest = min(lowest, _extrapolated(ordered, independent, recall))
    return Threshold(positive, float(min(lowest, 0.5)), float(recall)), shown
