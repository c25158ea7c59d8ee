"""Choosing the score above which a detector rejects a part."""

import numpy as np

from patchpool.evaluation.metrics import conformal_rank

_STRAY_CHANCE = 0.01  # That a set of sound images has one which is taken for a stray.
_QUANTILES = np.array([0.4, 0.85])


def _gumbel(shares: np.ndarray | float) -> np.ndarray:
    return -np.log(-np.log(shares))


def fitted_quantile(scores: np.ndarray, share: float) -> float:
    """Estimate a quantile by fitting Gumbel's law of maxima to the middle of `scores`."""
    (low, high), (start, end) = np.quantile(scores, _QUANTILES), _gumbel(_QUANTILES)
    return float(low + max(high - low, 1e-3) * (_gumbel(share) - start) / (end - start))


def strays(scores: np.ndarray) -> np.ndarray:
    """Mark the scores that lie far beyond the others, as a flawed part's does among good ones."""
    return scores > fitted_quantile(scores, 1 - _STRAY_CHANCE / len(scores))


def limit_for_false_alarms(scores: np.ndarray, share: float) -> float:
    """The score that `share` of new good images will exceed. Strays among these do not raise it."""
    sound = np.sort(scores[~strays(scores)])
    rank = conformal_rank(len(sound), share)
    if rank < len(sound):
        return float(sound[rank])
    return max(fitted_quantile(sound, 1 - share), float(sound[-1]))


def limit_for_recall(scores: np.ndarray, recall: float) -> float:
    """The score that a share `recall` of new flawed images will exceed, by the known ones."""
    ordered, rank = np.sort(scores), int((len(scores) + 1) * (1 - recall)) - 1
    # With too few to have seen the lowest, go below them by the gap that the next one leaves.
    margin = 0 if rank >= 0 else np.ptp(ordered[:2])
    return float(ordered[max(rank, 0)] - margin - 1e-3)
