"""A bank: atoms that share a scale and a code, and the encoding of images into their cells."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from patchpool.features.covariance_kernels import NO_PROJECTION, Projection
from patchpool.features.encoder_kernel import encode_lanes, scratch_sizes
from patchpool.features.geometry import SYMMETRIES, cell_spans, holding_cells, orbits
from patchpool.features.windows import window_length
from patchpool.features.winograd import GROUP, PATCH, TILE, transform_filters
from patchpool.simd import LANES, aligned, padded

_USUAL_BANDS = (1, 3)  # The kernel is compiled for each of these counts, and once for all others.


@dataclass(frozen=True, eq=False, kw_only=True)
class Bank(ABC):
    """Atoms, one for each orbit, with everything needed to code a patch against them.

    Attributes
    ----------
    atoms : (orbits, 5, 5, bands) float32
    normalised : bool
        Whether each patch first loses its mean and its contrast.
    variance_floor : float
        Added to a patch's variance in normalising it, so that a flat patch's noise stays small.
    level : int
        How many times the image is halved first.
    margin : int
        How many times the image's edge pixels are repeated outwards.
    block : int
        The side of the blocks that a `Covariance` averages codes over. Cells hold whole blocks.
    """

    signs: ClassVar[int]  # Maps from each filter.
    atoms: np.ndarray
    symmetry: str = "none"
    normalised: bool = True
    variance_floor: float = 10.0
    level: int = 0
    margin: int = 0
    block: int = 1

    @property
    def members(self) -> int:
        """Filters in each orbit."""
        return SYMMETRIES[self.symmetry]

    @property
    def map_count(self) -> int:
        """Maps from all the orbits, which count through orbits, members and signs."""
        return len(self.atoms) * self.members * self.signs

    def keep(self, kept: np.ndarray) -> Self:
        """Return the bank with only the orbits `kept`."""
        return replace(self, atoms=self.atoms[kept])

    def centring(self) -> np.ndarray:
        """The matrix that removes a flattened patch's mean if the bank is normalised."""
        size = self.atoms[0].size
        return np.eye(size) - self.normalised / size

    def filters(self) -> np.ndarray:
        """Filters on raw patches, (orbits, members, 5, 5, bands), in float64."""
        flat = self._as_filters(self.atoms.reshape(len(self.atoms), -1).astype(np.float64))
        return orbits((flat @ self.centring()).reshape(self.atoms.shape), self.symmetry)

    def _as_filters(self, atoms: np.ndarray) -> np.ndarray:
        return atoms

    @abstractmethod
    def _code_operands(self) -> tuple[np.ndarray, np.ndarray]:
        """The kernel's `limits` for each orbit, and any filters that whiten a flattened patch."""

    @property
    def _normalised_filters(self) -> int:
        """How many of the filters, from the first, see normalised patches."""
        return self.normalised * len(self.atoms) * self.members

    @cached_property
    def operands(self) -> tuple[Any, ...]:
        """The kernel's arguments from `weights` to `few_bands`."""
        (limits, whitening), bands = self._code_operands(), self.atoms.shape[3]
        filters = self.filters().reshape(-1, *self.atoms.shape[1:])
        sums = filters.sum(axis=(1, 2, 3))
        sums[: self._normalised_filters] = 0
        if self.members > 1 and not len(whitening):
            weights = transform_filters(filters[::2], group=1)
        else:
            every = np.vstack([whitening.reshape(-1, *filters.shape[1:]), filters])
            weights = transform_filters(every, GROUP)
        return (
            weights,
            self.members,
            np.c_[limits.repeat(self.members, axis=0), sums].astype(np.float32, order="C"),
            len(whitening) or None,
            int(self._normalised_filters),
            float(self.variance_floor),
            (0,) * (bands if bands in _USUAL_BANDS else 0),
        )

    def maps(self, pixels: np.ndarray) -> np.ndarray:
        """Code every patch of images at this bank's level: (maps, rows, columns, n), unpooled."""
        rows, columns = (side + 2 * self.margin - PATCH + 1 for side in pixels.shape[1:3])
        grid = padded(rows, TILE) // TILE, padded(columns, TILE) // TILE
        coding = Coding(self, pixels, grid, block=1)
        codes = aligned((padded(coding.lanes) // LANES, *coding.cell, self.map_count, LANES))
        coding.run(blocks=codes)
        codes = codes.transpose(3, 1, 2, 0, 4).reshape(self.map_count, *coding.cell, -1)
        codes = codes[..., : coding.lanes].reshape(*codes.shape[:3], *grid, len(pixels))
        (down, row), (across, column) = (
            holding_cells(side, self.margin, cells)
            for side, cells in zip(pixels.shape[1:3], grid, strict=True)
        )
        return codes[:, row[:, None], column, down[:, None], across]


@dataclass(frozen=True, eq=False, kw_only=True)
class ThresholdBank(Bank):
    """Atoms are filters, and a response r gives two maps: max(0, r − upper) and max(0, lower − r).

    `limits` is (orbits, 2) float32: the upper, then the lower.
    """

    signs = 2
    limits: np.ndarray

    def keep(self, kept: np.ndarray) -> Self:
        return replace(self, atoms=self.atoms[kept], limits=self.limits[kept])

    def _code_operands(self) -> tuple[np.ndarray, np.ndarray]:
        return self.limits, np.empty(0)


@dataclass(frozen=True, eq=False, kw_only=True)
class _BankPair(ThresholdBank):
    """A normalised bank's atoms and then a raw one's, coded from one reading of the pixels."""

    halves: tuple[ThresholdBank, ThresholdBank]

    @property
    def _normalised_filters(self) -> int:
        return self.halves[0]._normalised_filters

    def filters(self) -> np.ndarray:
        return np.concatenate([half.filters() for half in self.halves])


def paired(banks: Sequence[Bank]) -> list[Bank]:
    """Give banks with the same maps in the same order, but fewer where two can share a pass."""
    joined, geometry = list(banks[:1]), attrgetter("symmetry", "level", "margin", "block")
    for last, bank in pairwise(banks):
        if (
            isinstance(last, ThresholdBank)
            and isinstance(bank, ThresholdBank)
            and (last.normalised, bank.normalised) == (True, False)
            and geometry(last) == geometry(bank)
        ):
            settings = {field.name: getattr(last, field.name) for field in fields(last)}
            settings["atoms"] = np.concatenate([last.atoms, bank.atoms])
            settings["limits"] = np.concatenate([last.limits, bank.limits])
            joined[-1] = _BankPair(**settings, halves=(last, bank))
        else:
            joined.append(bank)
    return joined


@dataclass(frozen=True, eq=False, kw_only=True)
class TriangleBank(Bank):
    """The paper's code: atoms are centroids, and each answers by how much nearer it is than most.

    `whitening` is the symmetric float32 matrix that takes a flattened patch to the atoms' space.
    """

    signs = 1
    whitening: np.ndarray

    def _as_filters(self, atoms: np.ndarray) -> np.ndarray:
        return -2 * atoms @ self.whitening

    def _code_operands(self) -> tuple[np.ndarray, np.ndarray]:
        lengths = np.square(self.atoms).sum(axis=(1, 2, 3))[:, None].repeat(2, axis=1)
        return lengths, self.whitening @ self.centring()


_NO_BLOCKS = np.empty((0, 1, 1, 1, LANES), np.float32)


class Coding:
    """One bank's pass over float32 images (n, H, W, bands) that are already at its level.

    Attributes
    ----------
    pooled : (2·maps, lanes) float32
        Each map's maxima, then its sums. Lane `cell·n + i` is a cell of image i; the lanes after
        the last of those are padding.
    lanes : int
        How many lanes are not padding.
    cell : (height, width)
        The codes in each cell.
    """

    def __init__(
        self, bank: Bank, pixels: np.ndarray, grid: tuple[int, int], block: int | None = None
    ) -> None:
        count, height, width, bands = pixels.shape
        if bands != bank.atoms.shape[3]:
            raise ValueError(f"The atoms have {bank.atoms.shape[3]} bands, the images {bands}")
        layout = _lay_out(height, width, bands, bank.margin, grid, block or bank.block)
        self.bank, self.lanes, self.cell = bank, count * len(layout.rows), layout.cell
        self.pooled = aligned((2 * bank.map_count, padded(self.lanes) + LANES))
        flat = np.ascontiguousarray(pixels, np.float32).reshape(count, -1)
        sizes = scratch_sizes(self.cell[1], bands, bank.map_count, isinstance(bank, TriangleBank))
        scratch = aligned((sum(sizes),)), tuple(accumulate(sizes))
        self._inputs: tuple[Any, ...] = (flat, *layout, *bank.operands, *scratch)

    def run(
        self,
        lanes: range | None = None,
        blocks: np.ndarray = _NO_BLOCKS,
        first_map: int = 0,
        rooted: bool = False,
        projection: Projection = NO_PROJECTION,
    ) -> np.ndarray:
        """Encode all the lanes, or some whole vectors of them, as `encode_lanes` says."""
        start, stop = (0, self.lanes) if lanes is None else (lanes.start, lanes.stop)
        outputs = self.pooled, start, stop, blocks, first_map, rooted, tuple(projection)
        encode_lanes(*self._inputs, *outputs)  # type: ignore[call-arg]
        return self.pooled


class _Layout(NamedTuple):
    """Where the cells' pixels lie in an image, as `encode_lanes` takes it."""

    rows: np.ndarray
    columns: np.ndarray
    runs: np.ndarray
    cell: tuple[int, int]


@lru_cache(maxsize=64)
def _lay_out(
    height: int, width: int, bands: int, margin: int, grid: tuple[int, int], block: int
) -> _Layout:
    tops, cell_height = cell_spans(height, margin, grid[0], block)
    lefts, cell_width = cell_spans(width, margin, grid[1], block)
    rows = tops[:, None] - margin + np.arange(window_length(cell_height))
    columns = lefts[:, None] - margin + np.arange(window_length(cell_width))
    before, within = (columns < 0).sum(axis=1), (columns < width).sum(axis=1)
    runs = np.tile(np.c_[columns[:, 0], before, within] * bands, (grid[0], 1))
    rows = rows.clip(0, height - 1) * width * bands
    columns = columns.clip(0, width - 1)[:, :, None] * bands + np.arange(bands)
    columns = np.tile(columns.reshape(grid[1], -1), (grid[0], 1))
    return _Layout(rows.repeat(grid[1], axis=0), columns, runs, (cell_height, cell_width))
