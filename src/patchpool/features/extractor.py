"""Images to cells, and cells to features, for a set of banks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchpool.features.bank import Bank, Coding, TriangleBank, paired
from patchpool.features.covariance import Covariance
from patchpool.features.geometry import image_levels, permutations, rectangles, region_shares
from patchpool.features.pooling_kernels import COVARIANCE, MAX, MEAN, collect_cells, pool_regions
from patchpool.simd import LANES, aligned, padded

KINDS = {"max": MAX, "mean": MEAN, "covariance": COVARIANCE}


class Sources(NamedTuple):
    """What each source is, as parallel arrays.

    A source is an orbit, a sign and a kind. After those come the covariances' entries in each of
    their regions. For one of these, `bank` is the covariance's index, `atom` is the entry's index
    among its features, and `orbit` is −1.
    """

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

    `kinds` lists which of those two the cells are kept for. `band_axes` (bands, fewer), if there
    are any, reduce an image of many bands before it is coded.
    """

    banks: tuple[Bank, ...]
    grid: int = 4
    kinds: tuple[str, ...] = ("max",)
    covariances: tuple[Covariance, ...] = ()
    band_axes: np.ndarray | None = None

    @cached_property
    def orbit_sizes(self) -> np.ndarray:
        """Filters in each orbit."""
        return np.concatenate([np.full(len(bank.atoms), bank.members) for bank in self.banks])

    @property
    def atoms(self) -> int:
        """Filters in all the banks."""
        return int(self.orbit_sizes.sum())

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
        tables = [np.stack([banks, atom, orbit, sign, kind, np.cumsum(planes) - planes, planes])]
        first = planes.sum()
        for index, covariance in enumerate(self.covariances):
            entry = np.arange(covariance.size)
            plane = first + entry // self.grid**2
            tables.append(np.stack(np.broadcast_arrays(index, entry, -1, 0, COVARIANCE, plane, 1)))
            first = plane[-1] + 1
        return Sources(*np.hstack(tables))

    def every_region(self) -> Features:
        """List every source but the covariances' entries, over every rectangle."""
        return Features.product(np.flatnonzero(self.sources.orbit >= 0), rectangles(self.grid))

    def entries(self, index: int) -> Features:
        """List all the features of one covariance."""
        own = (self.sources.kind == COVARIANCE) & (self.sources.bank == index)
        covariance = self.covariances[index]
        return Features(np.flatnonzero(own), covariance.boxes.repeat(len(covariance.pairs), axis=0))

    @cached_property
    def orbit_levels(self) -> np.ndarray:
        """The level of each orbit."""
        return np.concatenate([np.full(len(bank.atoms), bank.level) for bank in self.banks])

    def used_orbits(self, features: Features) -> np.ndarray:
        """Mark the orbits that `features` need. A covariance needs all those of its level."""
        sources = self.sources
        orbits = sources.orbit[features.sources]
        covariances = np.unique(sources.bank[features.sources[orbits < 0]])
        used = np.isin(self.orbit_levels, [self.covariances[index].level for index in covariances])
        used[orbits[orbits >= 0]] = True
        return used

    def by_atom(self, features: Features, amounts: np.ndarray) -> np.ndarray:
        """Add up an amount for each feature by orbit and sign: (orbits, 2).

        An entry's amount is shared among the atoms that its two channels are made of.
        """
        sources, totals = self.sources, np.zeros((len(self.orbit_sizes), 2))
        by_source = np.bincount(features.sources, amounts, len(sources.kind))
        first = sources.orbit >= 0
        np.add.at(totals, (sources.orbit[first], sources.sign[first]), by_source[first])
        for index, covariance in enumerate(self.covariances):
            own = by_source[self.entries(index).sources].reshape(len(covariance.boxes), -1)
            totals[self.orbit_levels == covariance.level] += covariance.by_atom(own.sum(axis=0))
        return totals

    def locate(self, orbit: int) -> tuple[int, int]:
        """Give an orbit's bank, and its place among that bank's atoms."""
        source = int(np.argmax(self.sources.orbit == orbit))
        return int(self.sources.bank[source]), int(self.sources.atom[source])

    def levels(self, pixels: np.ndarray) -> list[np.ndarray]:
        """Give float32 images as each level's banks see them."""
        return image_levels(pixels, self.band_axes, self.orbit_levels.max())

    @property
    def source_table(self) -> np.ndarray:
        """Each source as the kernels take it: (first plane, planes, kind)."""
        return np.stack([self.sources.first_plane, self.sources.planes, self.sources.kind], axis=1)

    @property
    def plane_count(self) -> int:
        """Planes of cells that each image gives."""
        return int(self.sources.first_plane[-1] + self.sources.planes[-1])

    @cached_property
    def _paired_banks(self) -> list[Bank]:
        return paired(self.banks)

    @cached_property
    def _collection_plans(self) -> list[tuple[np.ndarray, np.ndarray, int]]:
        plans = []
        sources, atom = self.sources, self.sources.orbit
        for bank in self._paired_banks:
            own = np.flatnonzero((atom >= 0) & (atom < len(bank.atoms)))
            source = own.repeat(sources.planes[own])
            first = int(sources.first_plane[own[0]])
            member = first + np.arange(len(source)) - sources.first_plane[source]
            kind = sources.kind[source]
            maps = (atom[source] * bank.members + member) * bank.signs
            rows = 2 * (maps + sources.sign[source]) + kind
            planes = np.stack([rows, member, np.where(kind == MAX, 1, bank.members), kind], axis=1)
            moved = permutations((self.grid, self.grid), bank.symmetry)
            plans.append((planes, np.argsort(moved, axis=1), first))
            atom = atom - len(bank.atoms)
        return plans

    @cached_property
    def _covariance_plans(self) -> list[tuple[Covariance, np.ndarray, int]]:
        plans = []
        for index, each in enumerate(self.covariances):
            first_row = int(self.sources.first_plane[self.entries(index).sources[0]]) * self.grid**2
            plans.append((each, region_shares(each.boxes, self.grid, each.symmetry), first_row))
        return plans

    def codings(self, levels: list[np.ndarray], level: int | None = None) -> list[Coding]:
        """Prepare the banks' passes over the images' `levels`, or only those of one `level`."""
        banks = (bank for bank in self._paired_banks if level in (None, bank.level))
        return [Coding(bank, levels[bank.level], (self.grid, self.grid)) for bank in banks]

    def cells(self, pixels: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Encode float32 images (n, H, W, bands) as (planes, grid², n padded to whole vectors).

        With `dtype=np.uint16` the cells are packed. The padding is finite but meaningless.
        """
        cells = aligned((self.plane_count, self.grid**2, padded(len(pixels))), dtype)
        for covariance, _, first_row in self._covariance_plans:  # Its last plane may not be full.
            cells[(first_row + covariance.size - 1) // self.grid**2] = 0
        plans, already_run = self._collection_plans, {each.level for each in self.covariances}
        for start in range(0, len(pixels), LANES):
            count = len(batch := pixels[start : start + LANES])
            codings = self.codings(self.levels(batch))
            for covariance, shares, first_row in self._covariance_plans:
                own = [each for each in codings if each.bank.level == covariance.level]
                covariance.pool(own, shares, cells, first_row, start)
            for coding, (planes, orders, first) in zip(codings, plans, strict=True):
                pooled = coding.pooled if coding.bank.level in already_run else coding.run()
                stride, positions = 2 * coding.bank.signs, coding.cell[0] * coding.cell[1]
                collect_cells(pooled, count, planes, orders, stride, positions, cells, first, start)
        return cells

    def plan(self, features: Features) -> np.ndarray:
        """Describe features as the rows that `pool` takes."""
        table, boxes = self.source_table[features.sources], features.boxes.astype(np.int64)
        entries = table[:, 2] == COVARIANCE
        cell = self.sources.atom[features.sources[entries]] % self.grid**2
        boxes[entries] = np.c_[divmod(cell, self.grid) * 2] + [0, 0, 1, 1]
        return np.hstack([table, boxes])

    def keeping(self, used: np.ndarray) -> "Extractor":
        """Keep the orbits of a mask, and no covariance."""
        masks = np.split(used, np.cumsum([len(bank.atoms) for bank in self.banks])[:-1])
        banks = (bank.keep(own) for bank, own in zip(self.banks, masks, strict=True) if own.any())
        return replace(self, banks=tuple(banks), covariances=())

    def pruned(self, features: Features) -> tuple["Extractor", Features]:
        """Drop the orbits and regions that `features` do not use, and renumber the features."""
        sources, used = self.sources, self.used_orbits(features)
        if isinstance(self.banks[0], TriangleBank) and self.orbit_sizes[used].sum() == 1:
            # A lone atom's triangle code is always zero, so the atom least like it stays too.
            atoms = self.banks[0].atoms
            used[np.square(atoms - atoms[used]).sum(axis=(1, 2, 3)).argmax()] = True
        kept, covariances = used[sources.orbit], []
        for index, covariance in enumerate(self.covariances):
            own = self.entries(index).sources.reshape(len(covariance.boxes), -1)
            regions = np.isin(own, features.sources).sum(axis=1) > 0
            kept[own] = regions[:, None]
            if regions.any():
                covariances.append(replace(covariance, boxes=covariance.boxes[regions]))
        renumbered = Features((np.cumsum(kept) - 1)[features.sources], features.boxes)
        return replace(self.keeping(used), covariances=tuple(covariances)), renumbered


def pool(cells: np.ndarray, plan: np.ndarray, limit: int | None = None) -> np.ndarray:
    """Pool cells into (features, images), of the cells' own type, for about `limit` images."""
    _, cell_count, width = cells.shape
    width = min(width, padded(limit or width))
    out = aligned((len(plan), width), cells.dtype.type)
    pool_regions(cells, plan, round(cell_count**0.5), out)
    return out
