"""Second-order pooling: how the maps of one level vary together, as the root of a covariance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from patchpool.features.bank import Coding
from patchpool.features.covariance_kernels import (
    CHANNEL_STRIDE,
    ENTRY_COLUMNS,
    PAIR,
    ROOT_MATRICES,
    RUN,
    SQUARE,
    Projection,
    take_roots,
)
from patchpool.features.geometry import PARTS, SYMMETRIES
from patchpool.features.winograd import TILE
from patchpool.simd import LANES, TILE_ROWS, aligned, padded

_BLOCK_BYTES = 2**19  # Blocks are used while they are still in the processor's cache.


def block_sums(codings: Sequence[Coding]) -> Iterator[tuple[int, np.ndarray]]:
    """Run one level's codings together. Yield a first lane, and the blocks from there on.

    The blocks are (vectors of lanes, rows, columns, maps, LANES), and are overwritten each time.
    """
    first, maps = codings[0], [coding.bank.map_count for coding in codings]
    shape = (*(side // first.bank.block for side in first.cell), sum(maps), LANES)
    vectors = padded(first.lanes) // LANES
    step = min(max(_BLOCK_BYTES // (4 * shape[0] * shape[1] * shape[2] * LANES), 1), vectors)
    blocks = aligned((step, *shape))
    for start in range(0, vectors, step):
        own = blocks[: vectors - start]
        for index, coding in enumerate(codings):
            coding.run(range(start * LANES, (start + len(own)) * LANES), own, sum(maps[:index]))
        yield start * LANES, own


def _sum_moments(codings: Sequence[Coding], projection: Projection) -> None:
    """Run one level's codings. The last to fill in its maps of some blocks also projects them."""
    *others, last = codings
    side, maps = last.bank.block, [coding.bank.map_count for coding in codings]
    rows, columns = (length // side for length in last.cell)
    # Alone, as is usual, it takes all the lanes in one call, and a few rows of blocks at a time.
    step = LANES if others else last.lanes
    rows = rows if others else min(rows, padded(-(-RUN // columns), TILE // side))
    blocks = aligned((1, rows, columns, sum(maps), LANES))
    for start in range(0, last.lanes, step):
        lanes = range(start, start + step)
        for index, coding in enumerate(others):
            coding.run(lanes, blocks, sum(maps[:index]), rooted=True)
        last.run(lanes, blocks, sum(maps[:-1]), rooted=True, projection=projection)


def hadamard_copies(roots: np.ndarray, centre: np.ndarray, symmetry: str) -> list[np.ndarray]:
    """Split rooted sums (n, maps) into each part's coefficients: (copies, n, width·orbit maps)."""
    members = SYMMETRIES[symmetry]
    signs = (-1.0) ** np.bitwise_count(np.arange(members)[:, None] & np.arange(members))
    by_member = roots.reshape(len(roots), -1, members, 2).transpose(2, 0, 1, 3)
    spectrum = np.tensordot(signs.astype(roots.dtype), by_member, 1)
    spectrum = spectrum.reshape(members, len(roots), -1)
    spectrum[0] -= centre
    return [
        np.stack([np.hstack([sign * spectrum[at] for at, sign in copy]) for copy in part])
        for part in PARTS[symmetry]
    ]


@dataclass(frozen=True, eq=False)
class Covariance:
    """Pools all the banks of one level, which have threshold codes and one size of block.

    Each block's sums are rooted, split into the symmetry's parts, and projected on that part's
    axes. The channels' covariance over a region, with its flips and turns, is divided by its
    trace. The features are 1 + the entries of its square root, which lie from 0 to 2. Channels of
    different parts do not covary, so each part has a small matrix of its own.

    Attributes
    ----------
    centre : (orbits·2,) float32
        Subtracted from each orbit's total, for each sign. It only keeps float32 precise.
    axes : (rows, sum of ranks) float32
        Each part's axes side by side. A part uses as many rows as it has coefficients.
    ranks : tuple of int
        The channels of each part.
    boxes : (regions, 4) integers
    """

    level: int
    symmetry: str
    ranks: tuple[int, ...]
    centre: np.ndarray
    axes: np.ndarray
    boxes: np.ndarray

    @cached_property
    def pairs(self) -> np.ndarray:
        """List a region's entries as rows of (part, i, j), with j at most i."""
        pairs = (np.tril_indices(rank) for rank in self.ranks)
        return np.vstack([np.c_[np.full_like(i, part), i, j] for part, (i, j) in enumerate(pairs)])

    @property
    def size(self) -> int:
        """Features from all the regions."""
        return len(self.boxes) * len(self.pairs)

    def part_axes(self) -> list[np.ndarray]:
        """Each part's own axes: (coefficients, rank)."""
        split = np.hsplit(self.axes, np.cumsum(self.ranks)[:-1])
        widths = (len(part[0]) * len(self.centre) for part in PARTS[self.symmetry])
        return [axes[:width] for axes, width in zip(split, widths, strict=True)]

    def map_axes(self) -> list[np.ndarray]:
        """Each part's axes as they act on a block's rooted sums: (copies, maps, rank)."""
        maps = len(self.centre) * SYMMETRIES[self.symmetry]
        copies = hadamard_copies(np.eye(maps, dtype=np.float32), 0 * self.centre, self.symmetry)
        return [each @ axes for each, axes in zip(copies, self.part_axes(), strict=True)]

    def by_atom(self, amounts: np.ndarray) -> np.ndarray:
        """Share an amount for each of a region's entries among the level's (orbits, signs)."""
        part, *channels = self.pairs.T
        firsts, count = np.cumsum([0, *self.ranks])[part], sum(self.ranks)
        by_channel = sum(np.bincount(firsts + each, amounts / 2, count) for each in channels)
        loadings = np.square(self.axes).reshape(-1, len(self.centre), count).sum(axis=0)
        return (loadings / (loadings.sum(axis=0) + 1e-30) @ by_channel).reshape(-1, 2)

    @cached_property
    def _tables(self) -> tuple[Any, ...]:
        """The kernels' `slots`, `weights`, `tiles`, `squares`, `entries`, `parts` and `rows`."""
        order = [at for part in PARTS[self.symmetry] for copy in part for at, _ in copy]
        parts = list(zip(PARTS[self.symmetry], self.part_axes(), strict=True))
        row = sum(len(part) * padded(axes.shape[1], TILE_ROWS) for part, axes in parts)
        weights, tiles, squares, entries = [np.empty(0)], list[tuple[int, ...]](), [], []
        for part, axes in parts:
            depth, rank = axes.shape
            across, down = SQUARE * np.array(np.tril_indices(-(-rank // SQUARE)))
            i, j = np.tril_indices(rank)
            square = i // SQUARE * (i // SQUARE + 1) // 2 + j // SQUARE
            product = row + (square * SQUARE + i % SQUARE) * SQUARE + j % SQUARE
            columns = [i * padded(rank) + j, j * padded(rank) + i, product]
            for second, copy in enumerate(part):
                channel, first = len(tiles) * TILE_ROWS, order.index(copy[0][0]) * len(self.centre)
                signed = axes * np.repeat([sign for _, sign in copy], len(self.centre))[:, None]
                signed = np.pad(signed, [(0, 0), (0, -rank % TILE_ROWS)])
                for tile in range(0, rank, TILE_ROWS):
                    tiles.append((sum(map(len, weights)), first, depth))
                    weights.append(signed[:, tile : tile + TILE_ROWS].ravel())
                rows = row + SQUARE**2 * np.arange(len(across))
                squares.append(
                    np.c_[channel + across, channel + down, rows, np.full_like(rows, second)]
                )
                columns += [channel + i, channel + j]
            entries.append(
                np.column_stack(columns + [np.full(len(i), -1)] * (ENTRY_COLUMNS - len(columns)))
            )
            row += SQUARE**2 * len(across)
        firsts, table = np.cumsum([0, *map(len, entries)])[:-1], np.vstack(entries)
        return (
            np.argsort(order),
            np.concatenate(weights, dtype=np.float32),
            np.array(tiles, np.int64),
            np.vstack(squares),
            np.where(table < 0, row, table),
            np.c_[firsts, self.ranks],
            row + 1,
        )

    def pool(
        self,
        codings: Sequence[Coding],
        shares: np.ndarray,
        cells: np.ndarray,
        first_row: int,
        first_image: int,
    ) -> None:
        """Run the codings of at most one vector of images, and write the features into `cells`.

        `shares` are the boxes' `region_shares`. Features fill consecutive cells from `first_row`.
        """
        slots, weights, tiles, squares, entries, parts, rows = self._tables
        lanes, (height, width), side = codings[0].lanes, codings[0].cell, codings[0].bank.block
        moments = aligned((rows, padded(lanes) + LANES))
        moments[:, -LANES:] = moments[-1] = 0
        projecting = (
            len(slots) * len(self.centre) * PAIR * LANES + len(tiles) * TILE_ROWS * CHANNEL_STRIDE
        )
        matrix = padded(max(self.ranks), TILE_ROWS) * padded(max(self.ranks))
        scratch = aligned(
            (max(projecting, (rows + len(entries)) * LANES + ROOT_MATRICES * matrix),)
        )
        centre = self.centre.astype(np.float32)
        _sum_moments(codings, Projection(centre, slots, weights, tiles, squares, scratch, moments))
        count, shares = lanes // shares.shape[1], shares * np.float32(side**2 / (height * width))
        take_roots(moments, count, shares, entries, parts, scratch, cells, first_row, first_image)
