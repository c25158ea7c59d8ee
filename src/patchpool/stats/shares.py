"""Each class's share of a group, corrected for the errors that a model is known to make.

A model with 2% false alarms finds 2% in a healthy patient. If answers come at the rates
`shares @ confusion`, solving for the shares removes that (Rogan and Gladen 1978). An interval holds
the shares that the group's answers and the held-out errors leave plausible, with their margins
added as Zou and Donner add them.
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from patchpool.stats.intervals import CONFIDENCE, exact_bounds

_NORMAL_REACH = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_HALVINGS = 30
_LEAST_SHARE = 1e-3


class Confusion(NamedTuple):
    """`rates[t, a]` is how often class t is answered as a.

    Row t is known as well as if from `trials[t]` independent images. One group's own rates differ
    from it too, as much as `correlations[t]` says that errors cluster in groups.
    """

    rates: np.ndarray
    trials: np.ndarray
    correlations: np.ndarray

    @classmethod
    def of(
        cls, truth: np.ndarray, answers: np.ndarray, units: np.ndarray, classes: int, grouped: bool
    ) -> "Confusion":
        """Measure it on held-out images. Their `units` are groups if `grouped`, or else copies."""
        rates, (trials, correlations) = np.eye(classes), np.zeros((2, classes))
        for number in np.unique(truth):
            said, own = answers[truth == number], units[truth == number]
            rates[number] = np.bincount(said, minlength=classes) / len(said)
            correlation, size = _clustering(said != number, own)
            trials[number] = len(said) / (1 + (size - 1) * correlation)
            correlations[number] = correlation * grouped
        return cls(rates, trials, correlations)

    @property
    def trials_for_a_group(self) -> np.ndarray:
        """How many independent images each row is worth, as a guess at one group's own rates."""
        return self.trials / (1 + self.trials * self.correlations)

    @property
    def telling(self) -> np.ndarray:
        """Mark the classes that are surely answered more often when present than when absent."""
        others = self.trials.sum() - self.trials
        alarms = self.trials @ self.rates - self.trials * self.rates.diagonal()
        hits = self.trials * self.rates.diagonal()
        return exact_bounds(hits, self.trials)[0] > exact_bounds(alarms, others)[1]


def _clustering(errors: np.ndarray, units: np.ndarray) -> tuple[float, float]:
    """Give the correlation between errors in one unit, and the size of a typical image's unit."""
    from scipy.special import stdtrit

    _, own, sizes = np.unique(units, return_inverse=True, return_counts=True)
    size, count = float(sizes[own].mean()), len(sizes)
    if size == 1 or count == 1 or not errors.var():
        return 0, size
    between = np.square(np.bincount(own, errors - errors.mean())) @ (1 / sizes) / (count - 1)
    correlation = (between / errors.var() - 1) / (len(errors) / count - 1)
    # A few units show their own spread poorly, so it is widened as Student's interval is.
    caution = (stdtrit(count - 1, (1 + CONFIDENCE) / 2) / _NORMAL_REACH) ** 2
    return float(np.clip(correlation * caution, 0, 1)), size


def plain_shares(counts: np.ndarray) -> np.ndarray:
    """Give the shares of answers (groups, classes) with their bounds: (3, groups, classes)."""
    images = counts.sum(axis=1, keepdims=True)
    return np.array([counts / images.clip(1), *exact_bounds(counts, images)])


def _variances(chances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Give the variance of each column of `values`, whose row is drawn by each row of `chances`."""
    return chances @ np.square(values) - np.square(chances @ values)


def corrected_shares(counts: np.ndarray, confusion: Confusion) -> np.ndarray:
    """The same for the true classes, from the counts of the answers."""
    from scipy.optimize import nnls

    distinct, places = np.unique(counts, axis=0, return_inverse=True)
    rates, images = confusion.rates, distinct.sum(axis=1, keepdims=True).clip(1)
    steps = 100 * len(rates)
    shares = np.array([nnls(rates.T, each, maxiter=steps)[0] for each in distinct / images])
    shares /= shares.sum(axis=1, keepdims=True).clip(1e-12)

    # Each class is set against the rest, which raise false alarms as they are mixed in this group.
    mix, apart = shares.clip(_LEAST_SHARE), 1 - np.eye(len(rates))
    rest, trials = mix @ apart, confusion.trials_for_a_group[:, None]
    gaps = np.abs(exact_bounds(rates * trials, trials) - rates)
    hits, alarms = rates.diagonal(), mix @ (rates * apart) / rest
    hit_gaps = gaps.diagonal(axis1=1, axis2=2)
    alarm_gaps = np.sqrt(np.square(mix) @ np.square(gaps * apart)) / rest
    # Fewer answers than false alarms alone would give are luck, and must not narrow the interval.
    seen = (distinct / images).clip(alarms, np.maximum(hits, alarms))
    seen_gaps = np.abs(exact_bounds(seen * images, images) - seen)
    # The rest's mix is an estimate too. That adds what solving for all classes at once has of
    # variance, beyond what counting one class's answers has. With two classes it adds nothing.
    unmixing = np.linalg.pinv(rates + 1e-6 * np.eye(len(rates)))
    together, alone = (
        _variances(shares @ rates, each) / images
        + np.square(shares) @ (_variances(rates, each) / trials.clip(1))
        for each in (unmixing, np.eye(len(rates)))
    )
    of_the_mix = _NORMAL_REACH * np.sqrt((np.square(hits - alarms) * together - alone).clip(0))

    def fits(share: np.ndarray, side: int) -> np.ndarray:
        excess = (seen - share * hits - (1 - share) * alarms) * (1 - 2 * side)
        parts = seen_gaps[side], share * hit_gaps[1 - side], (1 - share) * alarm_gaps[1 - side]
        return excess <= np.linalg.norm([*parts, of_the_mix], axis=0)

    def bound(side: int) -> np.ndarray:
        inside, outside = shares, np.full_like(shares, side)
        for _ in range(_HALVINGS):
            is_in = fits(middle := (inside + outside) / 2, side)
            inside, outside = np.where(is_in, middle, inside), np.where(is_in, outside, middle)
        return np.where(fits(np.full_like(shares, side), side), side, inside)

    return np.array([shares, bound(0), bound(1)])[:, places.ravel()]
