"""A bank: atoms that share a scale and a code, and the encoding of images into their cells."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import ClassVar, Self

import numpy as np

from patchpool.features.encoder_kernel import encode_lanes, scratch_sizes
from patchpool.features.geometry import cell_spans
from patchpool.features.simd import LANES, TILE_ROWS, aligned, padded
from patchpool.features.symmetry import SYMMETRIES, orbits
from patchpool.features.winograd import EVEN_TAPS, PATCH, POINTS, STRIP, split_taps, tile_filters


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
    def _code_operands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernel's `limits` for each orbit, its `norm_tiles` and its `norm_spans`."""

    @cached_property
    def operands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The filters and limits, in the form that the kernel takes."""
        filters = self.filters()[:, ::2].reshape(-1, *self.atoms.shape[1:])
        limits, norm_tiles, spans = self._code_operands()
        limits = np.ascontiguousarray(limits.repeat(self.members, axis=0), np.float32)
        return tile_filters(split_taps(filters)), limits, norm_tiles, spans

    def maps(self, pixels: np.ndarray) -> np.ndarray:
        """Code every patch of images at this bank's level: (maps, rows, columns, n), unpooled."""
        rows, columns = (side + 2 * self.margin - PATCH + 1 for side in pixels.shape[1:3])
        maxima = Coding(self, pixels, (rows, columns), block=1).run()[::2]
        return maxima[:, : rows * columns * len(pixels)].reshape(-1, rows, columns, len(pixels))


@dataclass(frozen=True, eq=False, kw_only=True)
class ThresholdBank(Bank):
    """Atoms are filters, and a response r gives two maps: max(0, r − upper) and max(0, lower − r).

    `limits` is (orbits, 2) float32: the upper, then the lower.
    """

    signs = 2
    limits: np.ndarray

    def keep(self, kept: np.ndarray) -> Self:
        return replace(self, atoms=self.atoms[kept], limits=self.limits[kept])

    def _code_operands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        no_tiles = np.empty((0, POINTS, PATCH * self.atoms.shape[3], TILE_ROWS), np.float32)
        return self.limits, no_tiles, np.empty((0, 2), np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class TriangleBank(Bank):
    """The paper's code: atoms are centroids, and each answers by how much nearer it is than most.

    `whitening` is the symmetric float32 matrix that takes a flattened patch to the atoms' space.
    """

    signs = 1
    whitening: np.ndarray

    def _as_filters(self, atoms: np.ndarray) -> np.ndarray:
        return -2 * atoms @ self.whitening

    def _code_operands(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The atoms' squared lengths, and tiles whose squared responses add up to the patch's.

        The tiles are a triangular factor, so each needs only a span of the taps: half on average.
        A mirror-symmetric whitening never mixes even taps with odd, which halves that again.
        """
        bands = self.atoms.shape[3]
        depth, split = PATCH * bands, EVEN_TAPS * bands
        taps = split_taps((self.whitening @ self.centring()).reshape(-1, *self.atoms.shape[1:]))
        tiles, spans = [], []
        for start, stop in [(0, depth)] if self.members == 1 else [(0, split), (split, depth)]:
            triangle = np.linalg.qr(taps[:, start:stop].reshape(len(taps), -1)).R
            factor = np.zeros((len(triangle), depth, PATCH))
            factor[:, start:stop] = triangle.reshape(len(triangle), -1, PATCH)
            tiles.append(tile_filters(factor))
            spans += [(start + row // PATCH, stop) for row in range(0, len(triangle), TILE_ROWS)]
        lengths = np.square(self.atoms).sum(axis=(1, 2, 3))[:, None].repeat(2, axis=1)
        return lengths, np.concatenate(tiles), np.array(spans, np.int64)


_NO_BLOCKS = np.empty((0, 1, 1, 1, LANES), np.float32)


class Coding:
    """One bank's pass over float32 images (n, H, W, bands) that are already at its level.

    Attributes
    ----------
    pooled : (2·maps, lanes) float32
        Each map's maxima, then its sums, which may be left out unless `with_sums`. Lane
        `cell·n + i` is a cell of image i; the lanes after the last of those are padding.
    lanes : int
        How many lanes are not padding.
    cell : (height, width)
        The codes in each cell.
    """

    def __init__(
        self,
        bank: Bank,
        pixels: np.ndarray,
        grid: tuple[int, int],
        with_sums: bool = True,
        block: int | None = None,
    ) -> None:
        count, height, width, bands = pixels.shape
        if bands != bank.atoms.shape[3]:
            raise ValueError(f"The atoms have {bank.atoms.shape[3]} bands, the images {bands}")
        rows, columns, cell_height, cell_width, ends = _lay_out(
            height, width, bands, bank.margin, grid, block or bank.block, bank.map_count
        )
        self.bank, self.lanes, self.cell = bank, count * len(rows), (cell_height, cell_width)
        self.pooled = aligned((2 * bank.map_count, padded(self.lanes) + LANES))
        flat = np.ascontiguousarray(pixels, np.float32).reshape(count, -1)
        contrast = bank.normalised, float(bank.variance_floor)
        code = isinstance(bank, TriangleBank), *contrast, bank.members > 1, with_sums
        geometry, scratch = (rows, columns, *self.cell, bands), aligned((int(ends[-1]),))
        self._arguments = flat, *geometry, *bank.operands, *code, scratch, ends, self.pooled

    def run(
        self, start: int = 0, blocks: np.ndarray = _NO_BLOCKS, first_map: int = 0
    ) -> np.ndarray:
        """Encode every lane or, from `start`, those that `blocks` has room for. Return `pooled`."""
        stop = start + len(blocks) * LANES if len(blocks) else self.lanes
        encode_lanes(*self._arguments, start, stop, blocks, first_map)
        return self.pooled


@lru_cache(maxsize=64)
def _lay_out(
    height: int, width: int, bands: int, margin: int, grid: tuple[int, int], block: int, maps: int
) -> tuple[np.ndarray, np.ndarray, int, int, np.ndarray]:
    """Give each cell's row and column offsets in an image, its size, and the scratch's parts."""
    tops, cell_height = cell_spans(height, margin, grid[0], block)
    lefts, cell_width = cell_spans(width, margin, grid[1], block)
    rows = tops[:, None] - margin + np.arange(padded(cell_height, STRIP) + PATCH - 1)
    columns = lefts[:, None] - margin + np.arange(cell_width + PATCH - 1)
    rows = rows.clip(0, height - 1) * width * bands
    columns = columns.clip(0, width - 1)[:, :, None] * bands + np.arange(bands)
    columns = np.tile(columns.reshape(grid[1], -1), (grid[0], 1))
    ends = np.cumsum(scratch_sizes(cell_height, cell_width, bands, maps))
    return rows.repeat(grid[1], axis=0), columns, cell_height, cell_width, ends
