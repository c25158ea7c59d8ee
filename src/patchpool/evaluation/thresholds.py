"""Choosing the probability from which a class is answered, for a recall."""

import numpy as np

from patchpool.evaluation.metrics import CONFIDENCE
from patchpool.model.task import Threshold

# Training scores 16-bit features and prediction does not, so a threshold needs a little slack.
_ODDS_FOR_ROUNDING = 0.95
_LEAST_DOUBT = 1e-12
_FEWEST_FREEDOMS = 4  # Student's tails are so long below this that every image would be flagged.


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
