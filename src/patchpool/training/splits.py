"""Cutting images into folds, so that copies and groups never fall on both sides."""

from dataclasses import dataclass, replace

import numpy as np

FOLDS = 5
_FEWEST_OF_A_CLASS = 30


def _homes(units: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Give the rarest class of each of the units, which are numbered from 0."""
    by_rarity = np.lexsort((strata, np.bincount(strata)[strata]))
    return strata[by_rarity[np.unique(units[by_rarity], return_index=True)[1]]]


def _spread(
    units: np.ndarray, strata: np.ndarray, runs: int | None, rng: np.random.Generator
) -> np.ndarray:
    """Place each image in [0, 1), so that any stretch holds whole units and a share of each class.

    The units of a class are shuffled singly, or else in so many `runs` of neighbours.
    """
    _, firsts, units = np.unique(units, return_index=True, return_inverse=True)
    sizes, homes = np.bincount(units), _homes(units, strata)
    totals = np.bincount(homes, sizes)
    before = np.cumsum(totals) - totals

    def line_up(*keys: np.ndarray) -> np.ndarray:
        order, places = np.lexsort((*keys, homes)), np.empty(len(sizes))
        middles = np.cumsum(sizes[order]) - sizes[order] / 2
        places[order] = (middles - before[homes[order]]) / totals[homes[order]]
        return places

    given, runs = line_up(firsts), runs or len(units)
    places = line_up(given, rng.permutation(runs)[(given * runs).astype(int)])
    # A few groups that mix the classes may each be alone in its home, and so all in the middle.
    mixed = np.flatnonzero(np.bincount(homes[units], strata != homes[units])[homes])
    order = mixed[np.argsort(places[mixed], kind="stable")]
    places[order] = (np.cumsum(sizes[order]) - sizes[order] / 2) / sizes[order].sum()
    return places[units]


@dataclass(frozen=True, eq=False)
class Split:
    """Masks of the images that may be learned from and that are held out. Others have no weight.

    Folds keep the `strata` in proportion. Images with one number in `units` are copies, or share
    a group.
    """

    strata: np.ndarray
    units: np.ndarray
    learning: np.ndarray
    held_out: np.ndarray
    seed: int

    @classmethod
    def whole(cls, strata: np.ndarray, units: np.ndarray, usable: np.ndarray, seed: int) -> "Split":
        """Hold nothing out."""
        return cls(strata, units, usable, np.zeros_like(usable), seed)

    def take(self, indices: np.ndarray) -> "Split":
        """Select images."""
        strata, units, learning = self.strata[indices], self.units[indices], self.learning[indices]
        return Split(strata, units, learning, self.held_out[indices], self.seed)

    def holding_out(self, fold: np.ndarray) -> "Split":
        """Hold out the learning images of a mask."""
        return replace(self, learning=self.learning & ~fold, held_out=fold)

    def folds(
        self,
        count: int = FOLDS,
        *,
        share: float | None = None,
        runs: int | None = None,
        among: np.ndarray | None = None,
    ) -> list[np.ndarray]:
        """Deal the learning images into at most `count` masks, of all of them or of a `share` each.

        With `runs`, each class is cut into so many runs of neighbours, which often share a day or
        a camera. With a mask `among`, only units that have one of its images are dealt. No fold
        takes the last images of a class.
        """
        own, numbers = self.learning, np.full(len(self.units), -1)
        if among is not None:
            own = own & np.isin(self.units, self.units[own & among])
        if not own.any():
            return []
        places = _spread(self.units[own], self.strata[own], runs, np.random.default_rng(self.seed))
        numbers[own] = places / (share or 1 / count)
        folds = (self._sparing(numbers == fold) for fold in range(count))
        return [fold for fold in folds if fold.any()]

    def _sparing(self, fold: np.ndarray) -> np.ndarray:
        starved = np.bincount(self.strata, self.learning & ~fold)[self.strata] == 0
        return fold & ~np.isin(self.units, self.units[starved & self.learning])

    def shuffled(self, folds: list[np.ndarray]) -> list[np.ndarray]:
        """Give each fold as many units of each class as it has, drawn at random from all folds."""
        rows = np.flatnonzero(np.any(folds, axis=0))
        _, firsts, units = np.unique(self.units[rows], return_index=True, return_inverse=True)
        homes, numbers = _homes(units, self.strata[rows]), np.full(len(self.units), -1)
        at_random = np.lexsort((np.random.default_rng(self.seed).random(len(homes)), homes))
        dealt = np.empty_like(homes)
        dealt[at_random] = np.argmax(folds, axis=0)[rows[firsts]][np.argsort(homes, kind="stable")]
        numbers[rows] = dealt[units]
        return [numbers == fold for fold in np.unique(dealt)]

    def pick(self, count: int) -> np.ndarray:
        """Pick `count` learning images at random, favouring rare classes a little."""
        learning = np.flatnonzero(self.learning)
        own = self.strata[learning]
        sizes = np.bincount(own)
        order = np.lexsort((np.random.default_rng(0).random(len(own)), own))
        ranks = np.arange(len(own)) - (np.cumsum(sizes) - sizes)[own[order]]
        # Every class gives its first few; after those, classes give in proportion.
        turns = (ranks - _FEWEST_OF_A_CLASS) / np.where(
            ranks < _FEWEST_OF_A_CLASS, 1, sizes[own[order]]
        )
        return np.sort(learning[order[np.argsort(turns, kind="stable")[:count]]])
