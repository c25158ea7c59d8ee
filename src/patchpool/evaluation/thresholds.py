"""Choosing the probability from which a class is answered."""

from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.evaluation.metrics import CONFIDENCE, conformal_rank, independent_scores
from patchpool.model.held_out import HeldOut
from patchpool.model.task import Classification, Threshold

# Training scores 16-bit features and prediction does not, so a threshold needs a little slack.
_ODDS_FOR_ROUNDING = 0.95
_LEAST_DOUBT = 1e-12
# The share of the misses allowed that an unproven threshold aims at. Chosen on the same tasks as
# the rules for rare classes.
_AIM = 0.4
_TOP_OF_THE_OTHERS, _INTO_THE_GAP = 0.99, 0.1


def images_to_confirm(recall: float) -> int:
    """The fewest positive images with which no misses would confirm `recall`."""
    return int(np.ceil(np.log(1 - CONFIDENCE) / np.log(recall)))


def _inferred_quantile(chances: np.ndarray, masses: np.ndarray, share: float) -> float:
    """The chance below which lies a `share` of the masses."""
    order = np.argsort(chances, kind="stable")
    masses = masses[order] / masses.sum()
    return float(np.exp(np.interp(share, np.cumsum(masses) - masses / 2, np.log(chances[order]))))


def inside_the_gap(positives: np.ndarray, others: np.ndarray) -> float:
    """Give a score in any gap between the two kinds, or else infinity.

    It lies nearer to the others. They are many, so their edge is known, while one new positive in
    nine falls below the lowest of eight.
    """
    top = np.quantile(others, _TOP_OF_THE_OTHERS) if len(others) else np.inf
    return float(top + _INTO_THE_GAP * (positives.min() - top)) if positives.min() > top else np.inf


def choose_threshold(
    task: Classification,
    scores: np.ndarray,
    truth: np.ndarray,
    units: np.ndarray,
    positive: int,
    recall: float,
) -> tuple[Threshold, int]:
    """Choose a threshold on held-out images, and count the independent positives among them.

    With enough, it is the highest at which, with 95% confidence, new positives are caught at the
    rate `recall`. With fewer, the lowest positive is mostly luck. Then every image counts as a
    positive as far as its probability says, which shows the tail that the few positives miss.
    If the classes leave a gap, the threshold is also well inside it.
    """
    from scipy.special import bdtr, expit, logit

    probabilities, own = task.probabilities(scores).clip(_LEAST_DOUBT), truth == positive
    chances = probabilities[:, positive]
    ordered = np.sort(chances[own])
    independent = int(independent_scores(chances[own], units[own]) + 0.5)
    tolerable = bdtr(np.arange(independent), independent, 1 - recall) <= 1 - CONFIDENCE
    if tolerable.any():
        lowest = ordered[(np.count_nonzero(tolerable) - 1) * len(ordered) // independent]
    else:
        # The probabilities assume the task's shares of the classes, and not these images'.
        present = np.bincount(truth, minlength=len(task.counts)) / task.counts.clip(1e-12)
        inferred = _inferred_quantile(
            chances, chances / (probabilities @ present), _AIM * (1 - recall)
        )
        odds = logit(chances.clip(max=1 - _LEAST_DOUBT))
        in_the_gap = expit(inside_the_gap(odds[own], odds[~own]))
        lowest = min(inferred, in_the_gap, ordered[int((1 - recall) * len(ordered))])
    scaled = lowest * _ODDS_FOR_ROUNDING
    return Threshold(
        positive, float(min(scaled / (scaled + 1 - lowest), 0.5)), float(recall)
    ), independent


def threshold_for_false_alarms(chances: np.ndarray, positive: int, share: float) -> Threshold:
    """Choose the probability that at most `share` of the other images' `chances` reach."""
    rank = min(conformal_rank(len(chances), share), len(chances) - 1)
    highest = max(np.sort(chances)[rank], _LEAST_DOUBT) / _ODDS_FOR_ROUNDING
    return Threshold(
        positive, float(highest / (highest + 1 - highest * _ODDS_FOR_ROUNDING)), None, float(share)
    )


def is_confirmed(independent: float, rate: float, claim: str, kind: str) -> bool:
    """Say whether so many images, all right, would confirm a `rate` of success. Warn if not."""
    if not (confirmed := independent >= (needed := images_to_confirm(rate))):
        progress.warn(
            f"Too few images to confirm {claim}. That takes {needed:,} {kind} that the model has "
            f"not seen, and after allowing for copies and groups there are {round(independent):,}. "
            "Plan on the interval, or collect more images."
        )
    return confirmed


def with_threshold(
    task: Classification,
    held: HeldOut,
    positive: int,
    recall: float | None,
    false_alarms: float | None = None,
) -> tuple[Classification, bool]:
    """Choose a threshold for one of the two targets, and say whether the images can confirm it."""
    scores = held.scores.astype(float)
    if recall is not None:
        threshold, independent = choose_threshold(
            task, scores, held.truth, held.units, positive, recall
        )
        shown = is_confirmed(independent, recall, f"a recall of {recall:g}", "positive images")
    else:
        assert false_alarms is not None
        chances = task.probabilities(scores)[others := held.truth != positive, positive]
        threshold = threshold_for_false_alarms(chances, positive, false_alarms)
        worth = independent_scores(chances, held.units[others])
        shown = is_confirmed(
            worth, 1 - false_alarms, f"false alarms of {100 * false_alarms:g}%", "other images"
        )
    return replace(task, threshold=threshold), shown
