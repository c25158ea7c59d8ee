"""Held-out and validation images, cut so that copies and groups never fall on both sides."""

from dataclasses import dataclass

import numpy as np

_HOLDOUT_SHARE = 0.2
_THRESHOLD_HOLDOUT_SHARE = 0.3
_MOST_HELD_OUT = 3000
_FEWEST_OF_A_CLASS = 30
_LONG_RUNS, _SHORT_RUNS = 10, 50
_LONGEST_RUN = 1000
FOLDS = 5


def spread_units(
    units: np.ndarray, strata: np.ndarray, runs: int, rng: np.random.Generator
) -> np.ndarray:
    """Place each image in (0, 1), so that any stretch holds whole units and a share of each class.

    Each class is cut, in the order given, into `runs` that are then shuffled. Neighbouring files
    often share a day, a camera or a subject, and settings should be chosen to work on others.
    A unit with several classes is placed among those of its rarest.
    """
    _, units = np.unique(units, return_inverse=True)
    sizes, rarity = np.bincount(units), np.bincount(strata)[strata]
    by_rarity = np.lexsort((strata, rarity))
    homes = strata[by_rarity[np.unique(units[by_rarity], return_index=True)[1]]]
    totals = np.bincount(homes, sizes)
    before = np.cumsum(totals) - totals

    def line_up(*keys: np.ndarray) -> np.ndarray:
        order, places = np.lexsort((*keys, homes)), np.empty(len(sizes))
        middles = np.cumsum(sizes[order]) - sizes[order] / 2
        places[order] = (middles - before[homes[order]]) / totals[homes[order]]
        return places

    given = line_up(np.unique(units, return_index=True)[1])
    return line_up(given, rng.permutation(runs)[(given * runs).astype(int)])[units]


def _sparing(
    held_out: np.ndarray, units: np.ndarray, strata: np.ndarray, usable: np.ndarray
) -> np.ndarray:
    """Give back the units of any class that would have no images left to be learned from."""
    starved = np.bincount(strata, usable & ~held_out)[strata] == 0
    return held_out & ~np.isin(units, units[starved & usable])


@dataclass(frozen=True, eq=False)
class Split:
    """Which images are held out, and which may be learned from, with their places in (0, 1).

    Images with one number in `units` are copies, or share a group. If `crossed`, none is held out,
    because the estimate will come from cross-validation.
    """

    places: np.ndarray
    held_out: np.ndarray
    learning: np.ndarray
    units: np.ndarray
    crossed: bool = False
    verified: np.ndarray | None = None

    @classmethod
    def make(
        cls,
        units: np.ndarray,
        strata: np.ndarray,
        usable: np.ndarray,
        share: float | None,
        for_threshold: bool,
        rng: np.random.Generator,
    ) -> "Split":
        """Hold out `share` of the `usable` images, or by default enough for a fair estimate."""
        if share is None and for_threshold:
            share = _THRESHOLD_HOLDOUT_SHARE
        elif share is None:
            share = min(_HOLDOUT_SHARE, _MOST_HELD_OUT / np.count_nonzero(usable))
        places = np.ones(len(units))
        # Short runs where a gap would cost most: a threshold's held-out images are never learned
        # from, and a regression set may be sorted by its target.
        runs = _SHORT_RUNS if for_threshold or not strata.any() else _LONG_RUNS
        runs = max(runs, int(np.count_nonzero(usable)) // _LONGEST_RUN)
        places[usable] = spread_units(units[usable], strata[usable], runs, rng)
        held_out = _sparing(places < share, units, strata, usable)
        return cls(places, held_out, usable & ~held_out, units)

    def take(self, indices: np.ndarray) -> "Split":
        """Select images."""
        parts = self.places, self.held_out, self.learning, self.units
        return Split(*(part[indices] for part in parts))

    def holding_out(self, fold: np.ndarray) -> "Split":
        """Hold out the learning images of a mask."""
        return Split(self.places, fold, self.learning & ~fold, self.units)

    def cross_folds(
        self, strata: np.ndarray, count: int, runs: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Deal the learning images into about `count` masks, cutting each class into `runs`."""
        numbers, own = np.full(len(strata), -1), self.learning
        numbers[own] = spread_units(self.units[own], strata[own], runs, rng) * count
        folds = (_sparing(numbers == fold, self.units, strata, own) for fold in range(count))
        if self.verified is not None:
            folds = (fold & self.verified for fold in folds)
        return [fold for fold in folds if fold.any()]

    def pick(self, count: int, strata: np.ndarray) -> np.ndarray:
        """Pick `count` learning images from all over (0, 1), favouring rare classes a little."""
        learning = np.flatnonzero(self.learning)
        own = strata[learning]
        sizes = np.bincount(own)
        order = np.lexsort((np.random.default_rng(0).random(len(own)), own))
        ranks = np.arange(len(own)) - (np.cumsum(sizes) - sizes)[own[order]]
        # Every class gives its first few; after those, classes give in proportion.
        turns = (ranks - _FEWEST_OF_A_CLASS) / np.where(
            ranks < _FEWEST_OF_A_CLASS, 1, sizes[own[order]]
        )
        return np.sort(learning[order[np.argsort(turns, kind="stable")[:count]]])

    def folds(self, most_images: int | None = None) -> list[np.ndarray]:
        """Mask the learning images of each validation fold that is neither empty nor all."""
        places = self.places[self.learning]
        width = min(1 / FOLDS, (most_images or len(places)) / len(places))
        edges = np.quantile(places, width * np.arange(1, FOLDS + 1).clip(max=1 / width - 1e-9))
        numbers = np.searchsorted(edges - 1e-12, self.places).clip(max=FOLDS - (width * FOLDS >= 1))
        masks = [self.learning & (numbers == fold) for fold in range(FOLDS)]
        return [mask for mask in masks if 0 < np.count_nonzero(mask) < len(places)]
