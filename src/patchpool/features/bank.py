"""A bank: atoms that share a scale and a code, and the encoding of images into their cells."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import ClassVar, NamedTuple, Self

import numpy as np

from patchpool.features.encoder_kernel import encode_lanes, scratch_sizes
from patchpool.features.geometry import SYMMETRIES, cell_spans, holding_cells, orbits
from patchpool.features.windows import window_length
from patchpool.features.winograd import PATCH, TILE, transform_filters
from patchpool.simd import LANES, aligned, padded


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

    @cached_property
    def operands(self) -> tuple[np.ndarray, np.ndarray, int, float]:
        """The kernel's `weights`, `limits`, `norm_filters` and `variance_floor`."""
        limits, whitening = self._code_operands()
        filters = np.concatenate([whitening, self.filters()], axis=None)
        return (
            transform_filters(filters.reshape(-1, *self.atoms.shape[1:])),
            np.ascontiguousarray(limits.repeat(self.members, axis=0), np.float32),
            len(whitening),
            float(self.normalised * self.variance_floor),
        )

    def maps(self, pixels: np.ndarray) -> np.ndarray:
        """Code every patch of images at this bank's level: (maps, rows, columns, n), unpooled."""
        rows, columns = (side + 2 * self.margin - PATCH + 1 for side in pixels.shape[1:3])
        grid = padded(rows, TILE) // TILE, padded(columns, TILE) // TILE
        coding = Coding(self, pixels, grid, block=1)
        codes = aligned((padded(coding.lanes) // LANES, *coding.cell, self.map_count, LANES))
        coding.run(0, codes)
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
        self._arguments = flat, *layout, *bank.operands, *scratch, self.pooled

    def run(
        self, start: int = 0, blocks: np.ndarray = _NO_BLOCKS, first_map: int = 0
    ) -> np.ndarray:
        """Encode every lane or, from `start`, those that `blocks` has room for. Return `pooled`."""
        stop = start + len(blocks) * LANES if len(blocks) else self.lanes
        encode_lanes(*self._arguments, start, stop, blocks, first_map)
        return self.pooled


class _Layout(NamedTuple):
    """Where the cells' pixels lie in an image, as `encode_lanes` takes it."""

    rows: np.ndarray
    columns: np.ndarray
    run: tuple[int, int]
    cell: tuple[int, int]


@lru_cache(maxsize=64)
def _lay_out(
    height: int, width: int, bands: int, margin: int, grid: tuple[int, int], block: int
) -> _Layout:
    tops, cell_height = cell_spans(height, margin, grid[0], block)
    lefts, cell_width = cell_spans(width, margin, grid[1], block)
    rows = tops[:, None] - margin + np.arange(window_length(cell_height))
    columns = lefts[:, None] - margin + np.arange(window_length(cell_width))
    inside = np.flatnonzero(((columns >= 0) & (columns < width)).all(axis=0).repeat(bands))
    run = (int(inside[0]), int(inside[-1]) + 1) if len(inside) >= LANES else (0, 0)
    rows = rows.clip(0, height - 1) * width * bands
    columns = columns.clip(0, width - 1)[:, :, None] * bands + np.arange(bands)
    columns = np.tile(columns.reshape(grid[1], -1), (grid[0], 1))
    return _Layout(rows.repeat(grid[1], axis=0), columns, run, (cell_height, cell_width))
