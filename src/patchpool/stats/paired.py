"""The difference between two models' figures on the same images, with its interval."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from patchpool.stats.intervals import CONFIDENCE

_MOST_BLOCKS = 200  # More units are left out several at a time, which keeps the time linear.


class Paired(NamedTuple):
    """Two figures, and the interval of the new less the old, if the images can give one."""

    old: float
    new: float
    interval: list[float] | None


def paired_difference(
    figures: Callable[[np.ndarray], np.ndarray],
    weights: np.ndarray,
    units: np.ndarray,
    *,
    is_rate: bool,
) -> Paired:
    """Bound a difference by the jackknife over units, widened for when few of them changed.

    The jackknife alone takes four fixed images for proof, and none for certainty. So up to two
    more units are supposed, one better and one worse by as much as those that changed. For a rate
    of independent images, that is very nearly the interval of Bonett and Price.

    Parameters
    ----------
    figures
        Gives the old and the new figure of a mask of images, or NaN if they are undefined.
    weights
        In proportion to how far each image can move the figure.
    units
        Images that share a value are not independent.
    is_rate
        Whether images are right or wrong, so that a whole unit may change though none was seen to.
    """
    from scipy.special import stdtrit

    counts = weights > 0
    old, new = map(float, figures(counts))
    own = np.unique(units[counts], return_inverse=True)[1]
    unit_shares = np.bincount(own, weights[counts]) / weights.sum()
    # The heaviest are dealt first, so that the few units of a rare class fall in different blocks.
    dealt = np.argsort(-unit_shares, kind="stable").argsort() % _MOST_BLOCKS
    blocks, shares = np.full(len(units), -1), np.bincount(dealt, unit_shares)
    blocks[counts] = dealt[own]
    if len(shares) < 2:
        return Paired(old, new, None)
    without = np.diff([figures(counts & (blocks != at)) for at in range(len(shares))])[:, 0]
    if not np.isfinite(without).all():
        return Paired(old, new, None)

    moves = np.abs(new - old - (1 - shares) * without)
    moves[moves < 1e-12 * max(abs(old), abs(new))] = 0
    changed = moves.sum() ** 2 / (moves @ moves) if moves.any() else 0
    whole = unit_shares @ unit_shares  # The most that a unit of the usual size can move a rate.
    doubt = is_rate / (1 + changed)  # Until several have changed, that is the best guess.
    typical = (moves.sum() + doubt * whole) / max(changed + doubt, 1)
    # If all units moved, and each only by a part, their own spread can be trusted.
    supposed = 2 * min(1 - changed / len(shares) + is_rate * typical / whole, 1)
    variance = (len(shares) - 1) * without.var() + max(supposed, 0) * typical**2
    freedom = max(1 / (shares @ shares) - 1, 1)  # Units of unequal weight count as fewer.
    reach = stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)
    return Paired(old, new, [float(new - old - reach), float(new - old + reach)])
