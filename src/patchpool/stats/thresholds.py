"""A threshold, the scores that it is chosen on, and how: for a probability, or for any score."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from patchpool.errors import OptionError
from patchpool.stats.intervals import CONFIDENCE, independent_scores
from patchpool.stored import ArrayPart, require, shaped

# Training scores 16-bit features and prediction does not, so a threshold needs a little slack.
_ODDS_FOR_ROUNDING = 0.95
_LEAST_DOUBT = 1e-12
# The share of the misses allowed that an unproven threshold aims at. Chosen on the same tasks as
# the rules for rare classes.
_AIM = 0.4
_TOP_OF_THE_OTHERS, _INTO_THE_GAP = 0.95, 0.1  # A few odd good parts must not close the gap.
_STRAY_CHANCE = 0.01  # That a set of sound images has one which is taken for a stray.
_FEW_STRAYS, _FEW_STRAYS_SHARE = 20, 0.1
_QUANTILES, _FEWEST_FITTED, _LOWEST_QUANTILE = (0.4, 0.85), 15, 0.05
# A law that is fitted to few scores is often too narrow. In simulations of 5 to 300 scores,
# widening it by this over their number gave the rates that were asked for.
_WIDENING = 4
EVEN_ODDS = 0.5
# F1 alone would answer a label that cannot be learned for every image. So an answer also needs this
# probability, and so many times the odds of an image that is not looked at.
_LEAST_FOR_F1, _LEAST_ODDS_RATIO = 0.2, 2

Rate = Annotated[float, msgspec.Meta(gt=0, lt=1)]


@dataclass(frozen=True)
class Threshold:
    """Answer class number `positive` from `value` on. Its target is one of the two rates.

    One that was set by hand has neither.
    """

    positive: int
    value: float
    recall: Rate | None
    false_alarms: Rate | None = None

    @classmethod
    def at_probability(cls, positive: int, value: float) -> Self:
        """Check a probability that is set by hand."""
        if not 0 < value <= 1:
            raise OptionError(f"`score` must be a probability, above 0 and up to 1, not {value:g}")
        return cls(positive, value, None)

    def record(self, value_name: str) -> dict[str, Any]:
        """List it, with a task's own name for the value."""
        return {value_name if name == "value" else name: each for name, each in vars(self).items()}

    @classmethod
    def load(cls, record: dict[str, Any], value_name: str) -> Self:
        """Undo `record`."""
        rule = msgspec.convert(record | {"value": record[value_name]}, cls)
        one_target = rule.recall is None or rule.false_alarms is None
        require(one_target and np.isfinite(rule.value), "threshold")
        return rule


@dataclass(frozen=True, eq=False)
class HeldOut(ArrayPart):
    """Scores of images that a head had not seen, with their classes or tags, and their units."""

    scores: np.ndarray = shaped("images outputs")
    truth: np.ndarray = shaped("images outputs?", "int32")
    units: np.ndarray = shaped("images", "int32")

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray, units: np.ndarray) -> "HeldOut":
        """Convert to the types that are stored."""
        return cls(scores.astype(np.float32), truth.astype(np.int32), units.astype(np.int32))


def conformal_rank(count: int, share: float) -> int:
    """Which of `count` sorted scores a `share` of new ones will exceed. It may be past the last."""
    return int(np.ceil((count + 1) * (1 - share))) - 1


def confirmed_rate(errors: float, images: float) -> float:
    """The rate of errors that so many, among independent images, show is not exceeded."""
    from scipy.special import betaincinv

    return float(betaincinv(errors + 1, images - errors, CONFIDENCE)) if images > errors else 1.0


def images_to_confirm(share: float, errors: float = 0) -> int:
    """The fewest independent images among which so many errors confirm a rate of `share`."""
    most = range(int(10 * (errors + 1) / share))
    return bisect_left(most, True, key=lambda images: confirmed_rate(errors, images) <= share)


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


def probability_for_recall(
    probabilities: np.ndarray, counts: np.ndarray, held: HeldOut, positive: int, recall: float
) -> float:
    """Choose a threshold by held-out images' probabilities, which assume the classes' `counts`.

    With enough positives, it is the highest at which, with 95% confidence, new ones are caught at
    the rate `recall`. With fewer, the lowest positive is mostly luck. Then every image counts as a
    positive as far as its probability says, which shows the tail that the few positives miss.
    If the classes leave a gap, the threshold is also well inside it.
    """
    from scipy.special import bdtr, expit, logit

    probabilities, own = probabilities.clip(_LEAST_DOUBT), held.truth == positive
    chances = probabilities[:, positive]
    ordered = np.sort(chances[own])
    independent = int(independent_scores(chances[own], held.units[own]) + 0.5)
    tolerable = bdtr(np.arange(independent), independent, 1 - recall) <= 1 - CONFIDENCE
    if tolerable.any():
        lowest = ordered[(np.count_nonzero(tolerable) - 1) * len(ordered) // independent]
    else:
        present = np.bincount(held.truth, minlength=len(counts)) / counts.clip(1e-12)
        inferred = _inferred_quantile(
            chances, chances / (probabilities @ present), _AIM * (1 - recall)
        )
        odds = logit(chances.clip(max=1 - _LEAST_DOUBT))
        in_the_gap = expit(inside_the_gap(odds[own], odds[~own]))
        lowest = min(inferred, in_the_gap, ordered[int((1 - recall) * len(ordered))])
    scaled = lowest * _ODDS_FOR_ROUNDING
    return float(min(scaled / (scaled + 1 - lowest), 0.5))


def probability_for_false_alarms(chances: np.ndarray, share: float) -> float:
    """Choose the probability that at most `share` of the other images' `chances` reach."""
    rank = min(conformal_rank(len(chances), share), len(chances) - 1)
    highest = max(np.sort(chances)[rank], _LEAST_DOUBT) / _ODDS_FOR_ROUNDING
    return float(highest / (highest + 1 - highest * _ODDS_FOR_ROUNDING))


def probability_for_f1(chances: np.ndarray, weights: np.ndarray) -> float:
    """Choose the threshold with the best F1, which is half of that F1 (Lipton et al. 2014).

    Each image counts as a positive as far as its calibrated chance says. That is steadier than a
    few positives' labels, and leaves those to judge the threshold.
    """
    if not weights.any():
        return EVEN_ODDS
    order = np.argsort(-chances)
    hits, answered = np.cumsum((chances * weights)[order]), np.cumsum(weights[order])
    half_of_f1 = (hits / (answered + hits[-1]).clip(_LEAST_DOUBT)).max()
    raised = _LEAST_ODDS_RATIO * (share := hits[-1] / answered[-1])
    return float(min(max(half_of_f1, raised / (raised + 1 - share), _LEAST_FOR_F1), EVEN_ODDS))


def _gumbel(shares: np.ndarray | float) -> np.ndarray:
    return -np.log(-np.log(shares))


def fitted_quantile(scores: np.ndarray, share: float) -> float:
    """Predict a quantile of new scores by fitting Gumbel's law of maxima to the middle of these.

    The middle of a small set holds too few to show their spread, so it then reaches lower.
    """
    first, last = _QUANTILES
    shares = np.array([np.clip(last - _FEWEST_FITTED / len(scores), _LOWEST_QUANTILE, first), last])
    (low, high), (start, end) = np.quantile(scores, shares), _gumbel(shares)
    spread = max(high - low, 1e-3) * (1 + _WIDENING / len(scores))
    return float(low + spread * (_gumbel(share) - start) / (end - start))


def strays(scores: np.ndarray) -> np.ndarray:
    """Mark the scores that lie far beyond the others, as a flawed part's does among good ones."""
    return scores > fitted_quantile(scores, 1 - _STRAY_CHANCE / len(scores))


def few_strays(scores: np.ndarray) -> np.ndarray:
    """Mark the `strays`, unless there are so many that good parts must often be like that."""
    far = strays(scores)
    return far & (far.sum() <= min(_FEW_STRAYS, max(_FEW_STRAYS_SHARE * len(scores), 1)))


def score_for_false_alarms(scores: np.ndarray, share: float) -> float:
    """The score that `share` of new good images will exceed.

    Every score counts. But a few strays may be flawed, so it is never raised to pass them.
    """
    ordered, sound = np.sort(scores), scores[~few_strays(scores)]
    rank, highest = conformal_rank(len(scores), share), float(sound.max())
    if rank < len(scores):
        return min(float(ordered[rank]), highest)
    return max(fitted_quantile(sound, 1 - share), highest)


def score_for_recall(flawed: np.ndarray, good: np.ndarray, recall: float) -> float:
    """The score that a share `recall` of new flawed images will exceed, by the known ones."""
    ordered, rank = np.sort(flawed), len(flawed) - 1 - conformal_rank(len(flawed), 1 - recall)
    if rank >= 0:
        return float(ordered[rank] - 1e-3)
    # With too few to have seen the lowest, go below them: into any gap, or as far as the next is.
    in_the_gap = inside_the_gap(flawed, good)
    return float(in_the_gap if in_the_gap < np.inf else ordered[0] - np.ptp(ordered[:2]) - 1e-3)
