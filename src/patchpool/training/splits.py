"""Held-out and validation images, cut so that copies and groups never fall on both sides."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_HOLDOUT_SHARE = 0.2
_THRESHOLD_HOLDOUT_SHARE = 0.3
_MOST_HELD_OUT = 3000
_FEWEST_OF_A_CLASS = 30
_LONG_RUNS, _SHORT_RUNS = 10, 50
_LONGEST_RUN = 1000
FOLDS = 5


def find_units(fingerprints: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Number the sets of images that are joined by being identical or by sharing a group."""
    copies = np.unique(fingerprints, return_inverse=True)[1]
    if groups is None:
        return copies
    count = len(copies)
    group_nodes = count + np.unique(groups.astype(str), return_inverse=True)[1]
    links = coo_array((np.ones(count, bool), (copies, group_nodes)), shape=(2 * count, 2 * count))
    return np.unique(connected_components(links, directed=False)[1][copies], return_inverse=True)[1]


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


@dataclass(frozen=True, eq=False)
class Split:
    """Which images are held out, and which may be learned from, with their places in (0, 1)."""

    places: np.ndarray
    held_out: np.ndarray
    learning: np.ndarray
    units: np.ndarray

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
        held_out = places < share
        # A class must keep some images to be learned from.
        starved = np.bincount(strata, usable & ~held_out)[strata] == 0
        held_out &= ~np.isin(units, units[starved & usable])
        return cls(places, held_out, usable & ~held_out, units)

    def take(self, indices: np.ndarray) -> "Split":
        """Select images."""
        return Split(*(part[indices] for part in vars(self).values()))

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
