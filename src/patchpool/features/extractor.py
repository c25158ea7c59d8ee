"""Images to cells, and cells to features, for a set of banks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchpool.features.bank import Bank, TriangleBank
from patchpool.features.geometry import halve
from patchpool.features.pooling_kernels import MAX, MEAN, collect_cells, pool_regions
from patchpool.features.simd import LANES, aligned, padded
from patchpool.features.symmetry import permutations

KINDS = {"max": MAX, "mean": MEAN}


class Sources(NamedTuple):
    """What each source is, as parallel arrays. A source is an orbit, a sign and a kind."""

    bank: np.ndarray
    atom: np.ndarray  # The orbit's index in its bank.
    orbit: np.ndarray  # Its index among all banks' orbits.
    sign: np.ndarray  # 0 for the triangle code or the upper limit, 1 for the lower.
    kind: np.ndarray
    first_plane: np.ndarray
    planes: np.ndarray


@dataclass(frozen=True, eq=False)
class Features:
    """Chosen features: each is a source, pooled over a rectangle of cells."""

    sources: np.ndarray  # (features,)
    boxes: np.ndarray  # (features, 4): top, left, bottom, right, ends excluded

    def __len__(self) -> int:
        return len(self.sources)

    @classmethod
    def product(cls, sources: np.ndarray, boxes: np.ndarray) -> "Features":
        """Pool each of `sources` over each of `boxes`."""
        return cls(sources.repeat(len(boxes)), np.tile(boxes, (len(sources), 1)))

    def __add__(self, other: "Features") -> "Features":
        return Features(np.r_[self.sources, other.sources], np.r_[self.boxes, other.boxes])

    def take(self, indices: np.ndarray | slice) -> "Features":
        """Select some of the features."""
        return Features(self.sources[indices], self.boxes[indices])


NO_FEATURES = Features(np.empty(0, np.int64), np.empty((0, 4), np.int64))


@dataclass(frozen=True, eq=False)
class Extractor:
    """Banks whose maps are pooled on one grid of cells.

    With a symmetry, member m of an orbit is pooled over the region transformed as m. A "max"
    feature is the mean of the members' maxima, and a "mean" feature the square root of the mean
    of their means, so neither changes when the image is transformed.
    """

    banks: tuple[Bank, ...]
    grid: int = 4
    kinds: tuple[str, ...] = ("max",)

    @cached_property
    def orbit_sizes(self) -> np.ndarray:
        """Filters in each orbit."""
        return np.concatenate([np.full(len(bank.atoms), bank.members) for bank in self.banks])

    @cached_property
    def sources(self) -> Sources:
        """List the sources: by bank, then orbit, sign and kind."""
        parts, first_orbit = [], 0
        for index, bank in enumerate(self.banks):
            shape = (len(bank.atoms), bank.signs, len(self.kinds))
            atom, sign, slot = np.indices(shape).reshape(3, -1)
            kind = np.array([KINDS[name] for name in self.kinds])[slot]
            parts.append([np.full_like(atom, index), atom, first_orbit + atom, sign, kind])
            first_orbit += len(bank.atoms)
        banks, atom, orbit, sign, kind = np.concatenate(parts, axis=1).astype(np.int64)
        # Members' means can be averaged cell by cell, but their maxima must be kept apart.
        planes = np.where(kind == MAX, self.orbit_sizes[orbit], 1).astype(np.int64)
        return Sources(banks, atom, orbit, sign, kind, np.cumsum(planes) - planes, planes)

    @property
    def source_table(self) -> np.ndarray:
        """Each source as the kernels take it: (first plane, planes, kind)."""
        return np.stack([self.sources.first_plane, self.sources.planes, self.sources.kind], axis=1)

    @property
    def plane_count(self) -> int:
        """Planes of cells that each image gives."""
        return int(self.sources.first_plane[-1] + self.sources.planes[-1])

    @cached_property
    def _collection_plans(self) -> list[tuple[np.ndarray, np.ndarray, int]]:
        plans = []
        sources = self.sources
        for index, bank in enumerate(self.banks):
            own = np.flatnonzero(sources.bank == index)
            source = own.repeat(sources.planes[own])
            first = int(sources.first_plane[own[0]])
            member = first + np.arange(len(source)) - sources.first_plane[source]
            kind = sources.kind[source]
            maps = (sources.atom[source] * bank.members + member) * bank.signs
            rows = 2 * (maps + sources.sign[source]) + kind
            planes = np.stack([rows, member, np.where(kind == MAX, 1, bank.members), kind], axis=1)
            moved = permutations((self.grid, self.grid), bank.symmetry)
            plans.append((planes, np.argsort(moved, axis=1), first))
        return plans

    def cells(self, pixels: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Encode float32 images (n, H, W, bands) as (planes, grid², n padded to whole vectors).

        With `dtype=np.uint16` the cells are packed. The padding is finite but meaningless.
        """
        cells = aligned((self.plane_count, self.grid**2, padded(len(pixels))), dtype)
        for start in range(0, len(pixels), LANES):
            levels = [pixels[start : start + LANES]]
            for bank, (planes, orders, first) in zip(
                self.banks, self._collection_plans, strict=True
            ):
                while len(levels) <= bank.level:
                    levels.append(halve(levels[-1]))
                pooled, positions = bank.pool_maps(
                    levels[bank.level], (self.grid, self.grid), "mean" in self.kinds
                )
                count, stride = len(levels[0]), 2 * bank.signs
                collect_cells(pooled, count, planes, orders, stride, positions, cells, first, start)
        return cells

    def plan(self, features: Features) -> np.ndarray:
        """Describe features as the rows that `pool` takes."""
        return np.hstack([self.source_table[features.sources], features.boxes.astype(np.int64)])

    def pruned(self, features: Features) -> tuple["Extractor", Features]:
        """Drop the orbits that `features` do not use, and renumber the features to match."""
        sources = self.sources
        kept = np.isin(sources.orbit, used := np.unique(sources.orbit[features.sources]))
        if isinstance(self.banks[0], TriangleBank) and self.orbit_sizes[used].sum() == 1:
            # A lone atom's triangle code is always zero, so the atom least like it stays too.
            atoms = self.banks[0].atoms
            kept |= sources.orbit == np.square(atoms - atoms[used]).sum(axis=(1, 2, 3)).argmax()
        banks = tuple(
            bank.keep(atoms)
            for index, bank in enumerate(self.banks)
            if len(atoms := np.unique(sources.atom[kept & (sources.bank == index)]))
        )
        renumbered = np.cumsum(kept) - 1
        return replace(self, banks=banks), Features(renumbered[features.sources], features.boxes)


def pool(cells: np.ndarray, plan: np.ndarray, limit: int | None = None) -> np.ndarray:
    """Pool cells into (features, images), of the cells' own type, for about `limit` images."""
    _, cell_count, width = cells.shape
    width = min(width, padded(limit or width))
    out = aligned((len(plan), width), cells.dtype.type)
    pool_regions(cells, plan, round(cell_count**0.5), out)
    return out
