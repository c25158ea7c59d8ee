"""Rates and means with their intervals, allowing for images that are not independent."""

from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

CONFIDENCE = 0.95


class Proportion(TypedDict):
    """What `proportion` gives."""

    count: int
    of: int
    rate: float | None
    interval: tuple[float, float]


def exact_bounds(successes: Any, trials: Any) -> np.ndarray:
    """The two-sided Clopper–Pearson intervals of any array of proportions: (2, ...)."""
    from scipy.special import betaincinv  # Slow to import, and `predict` never needs it.

    tail, failures = (1 - CONFIDENCE) / 2, trials - successes
    low = np.where(successes > 0, betaincinv(successes, failures + 1, tail), 0)
    high = np.where(failures > 0, betaincinv(successes + 1, failures, 1 - tail), 1)
    return np.array([low, high])


def exact_interval(successes: float, trials: float) -> tuple[float, float]:
    """The same for one proportion."""
    low, high = exact_bounds(successes, trials).tolist()
    return low, high


def independent_count(outcomes: np.ndarray, units: np.ndarray | None) -> float:
    """Give the effective number of images, which is lower the more those of one unit agree.

    A few units that happen to be alike do not show that their images are independent. So one more
    unit is supposed, of the usual size, whose images all have the least usual outcome.
    """
    if units is None:
        return len(outcomes)
    _, own, sizes = np.unique(units, return_inverse=True, return_counts=True)
    count, deviations = len(sizes), outcomes - outcomes.mean()
    spread = np.square(np.bincount(own, deviations)).sum() * count / max(count - 1, 1)
    spread += np.square((sizes[own].mean() - 1) * np.abs(deviations).max())
    if count == len(outcomes) or spread < 1e-12:
        return float(count)
    return float(np.clip(outcomes.var() * len(outcomes) ** 2 / spread, count, len(outcomes)))


def independent_scores(scores: np.ndarray, units: np.ndarray) -> float:
    """The same from the ranks of scores. Errors are often too few to show how far units agree."""
    return independent_count(np.searchsorted(np.sort(scores), scores), units)


def proportion(outcomes: np.ndarray, units: np.ndarray | None = None) -> dict[str, Any]:
    """Count the true outcomes, and bound their rate."""
    count, rate, interval = int(outcomes.sum()), None, (0.0, 1.0)
    if len(outcomes):
        rate, trials = float(outcomes.mean()), independent_count(outcomes, units)
        interval = exact_interval(rate * trials, trials)
    return {"count": count, "of": len(outcomes), "rate": rate, "interval": list(interval)}


def accuracy_of(right: np.ndarray) -> tuple[float, dict[str, Any]]:
    """Give the share of right answers, alone and with its interval."""
    found = proportion(right)
    return found["rate"], {"accuracy": found["rate"], "interval": found["interval"]}


def error_rates(
    positive: np.ndarray, answered: np.ndarray, units: np.ndarray | None
) -> dict[str, Any]:
    """Count one class's misses and false alarms, from masks of its images and of its answers."""
    return {
        name: proportion((answered != positive)[among], None if units is None else units[among])
        for name, among in (("misses", positive), ("false_alarms", ~positive))
    }


def mean_interval(errors: np.ndarray, units: np.ndarray | None) -> list[float]:
    """Bound a mean error. Images of one unit are not independent, unless all are of one."""
    from scipy.special import stdtrit

    deviations = errors - errors.mean()
    if units is not None and (own := np.unique(units, return_inverse=True)[1]).any():
        deviations = np.bincount(own, deviations)
    freedom = max(len(deviations) - 1, 1)
    standard_error = np.sqrt(np.square(deviations).sum() * len(deviations) / freedom) / len(errors)
    reach = stdtrit(freedom, (1 + CONFIDENCE) / 2) * standard_error
    return [max(float(errors.mean() - reach), 0), float(errors.mean() + reach)]


def interval_of_mean(
    values: Sequence[float],
    intervals: Sequence[Sequence[float]],
    correlations: np.ndarray | None = None,
) -> list[float]:
    """Bound the mean of estimates from their own bounds, as Zou and Donner do.

    Without their `correlations`, they are taken to be independent.
    """
    gaps = np.abs(np.subtract(intervals, np.c_[values]))
    shared = gaps if correlations is None else correlations @ gaps
    below, above = np.sqrt((gaps * shared).sum(axis=0).clip(0)) / len(values)
    return [float(np.mean(values) - below), float(np.mean(values) + above)]


def jackknife_interval(
    value: float, without_each: np.ndarray, least: float, most: float
) -> list[float] | None:
    """Bound any statistic, given what it is without each unit in turn.

    Units that agree exactly, as a lone one does, show nothing of its spread and give no bounds.
    """
    from scipy.special import stdtrit

    if not np.ptp(without_each) > 1e-12:
        return None
    freedom = len(without_each) - 1
    reach = stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(freedom * without_each.var())
    return [float(max(value - reach, least)), float(min(value + reach, most))]
