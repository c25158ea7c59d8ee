"""Second-order pooling: from sums over blocks to each cell's moments, and from those to roots.

Cells lie along the vector lanes, as they do in the encoder.
"""

from typing import Any

import numpy as np

from patchpool.jit import kernel, subroutine
from patchpool.simd import (
    LANES,
    TILE_ROWS,
    advance,
    fma,
    larger,
    load,
    multiply_strided,
    multiply_tile,
    pointer,
    root,
    splat,
    store,
)

SQUARE = 3  # Products are summed in squares of this side, which the registers can hold.
RUN = 16  # Blocks that are projected before their products are summed.
CHANNEL_STRIDE = (RUN + 1) * LANES  # Odd, so that channels spread over the cache's sets.
ROOT_STEPS = 8
# A covariance is divided by its trace plus these. The first keeps the noise of a flat image small.
# The second is a share of the uncentred trace, so that rounding cannot make the iteration diverge.
TRACE_FLOOR, ROUNDING_FLOOR = 0.01, 1e-3


@subroutine
def _split_orbit(sums: Any, members: int, centre: Any, slots: Any, stride: int, out: Any) -> None:
    """Root one orbit's sums, and store coefficient c of their Hadamard transform at `slots[c]`."""
    step = 2 * LANES  # The two signs' maps alternate.
    a = root(load(sums, 0))
    if members == 1:
        store(out, 0, a - centre)
        return
    b = root(load(sums, step))
    a, b = a + b, a - b
    if members == 8:
        c, d, e = root(load(sums, 2 * step)), root(load(sums, 3 * step)), root(load(sums, 4 * step))
        f, g, h = root(load(sums, 5 * step)), root(load(sums, 6 * step)), root(load(sums, 7 * step))
        c, d, e, f, g, h = c + d, c - d, e + f, e - f, g + h, g - h
        a, b, c, d, e, f, g, h = a + c, b + d, a - c, b - d, e + g, f + h, e - g, f - h
        a, b, c, d, e, f, g, h = a + e, b + f, c + g, d + h, a - e, b - f, c - g, d - h
        store(out, slots[2] * stride, c)
        store(out, slots[3] * stride, d)
        store(out, slots[4] * stride, e)
        store(out, slots[5] * stride, f)
        store(out, slots[6] * stride, g)
        store(out, slots[7] * stride, h)
    store(out, 0, a - centre)
    store(out, slots[1] * stride, b)


@subroutine
def _add_square(left: Any, right: Any, count: int, out: Any) -> None:
    """Add the products of three channels with three others, over `count` blocks, to nine sums."""
    s0, s1, s2 = load(out, 0), load(out, LANES), load(out, 2 * LANES)
    s3, s4, s5 = load(out, 3 * LANES), load(out, 4 * LANES), load(out, 5 * LANES)
    s6, s7, s8 = load(out, 6 * LANES), load(out, 7 * LANES), load(out, 8 * LANES)
    for at in range(0, count * LANES, LANES):
        a, b = load(right, at), load(right, at + CHANNEL_STRIDE)
        c, x = load(right, at + 2 * CHANNEL_STRIDE), load(left, at)
        s0, s1, s2 = fma(x, a, s0), fma(x, b, s1), fma(x, c, s2)
        x = load(left, at + CHANNEL_STRIDE)
        s3, s4, s5 = fma(x, a, s3), fma(x, b, s4), fma(x, c, s5)
        x = load(left, at + 2 * CHANNEL_STRIDE)
        s6, s7, s8 = fma(x, a, s6), fma(x, b, s7), fma(x, c, s8)
    for index, total in enumerate((s0, s1, s2, s3, s4, s5, s6, s7, s8)):
        store(out, index * LANES, total)


@kernel
def sum_moments(
    blocks: np.ndarray,
    centre: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    tiles: np.ndarray,
    squares: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
    start: int,
) -> None:
    """Project the encoder's `blocks`, and sum the channels and their products over each cell.

    A row of `tiles` is (first weight, first coefficient, depth), and gives TILE_ROWS channels. A
    row of `squares` is (left channel, right channel, first row of `out`). `out` is (rows, lanes),
    starts with the channels' own sums, and is written from lane `start` on.
    """
    groups, rows, columns, maps, _ = blocks.shape
    count, members, channels = rows * columns, len(slots), len(tiles) * TILE_ROWS
    coefficients = pointer(scratch)
    projected = advance(coefficients, maps * LANES)
    sums = advance(projected, channels * CHANNEL_STRIDE)
    for group in range(groups):
        for row in range(len(out)):
            store(sums, row * LANES, splat(0))
        for first in range(0, count, RUN):
            run = min(RUN, count - first)
            for block in range(run):
                source = advance(pointer(blocks), (group * count + first + block) * maps * LANES)
                for index in range(len(centre)):
                    _split_orbit(
                        advance(source, (index // 2 * 2 * members + index % 2) * LANES),
                        members,
                        splat(centre[index]),
                        pointer(slots),
                        len(centre) * LANES,
                        advance(coefficients, index * LANES),
                    )
                for tile in range(len(tiles)):
                    multiply_tile(
                        advance(pointer(weights), tiles[tile, 0]),
                        advance(coefficients, tiles[tile, 1] * LANES),
                        LANES,
                        tiles[tile, 2],
                        advance(projected, tile * TILE_ROWS * CHANNEL_STRIDE + block * LANES),
                        CHANNEL_STRIDE,
                    )
            for channel in range(channels):
                total = load(sums, channel * LANES)
                for block in range(run):
                    total = total + load(projected, channel * CHANNEL_STRIDE + block * LANES)
                store(sums, channel * LANES, total)
            for square in range(len(squares)):
                left = advance(projected, squares[square, 0] * CHANNEL_STRIDE)
                right = advance(projected, squares[square, 1] * CHANNEL_STRIDE)
                _add_square(left, right, run, advance(sums, squares[square, 2] * LANES))
        for row in range(len(out)):
            at = row * out.shape[1] + start + group * LANES
            store(pointer(out), at, load(sums, row * LANES))


@subroutine
def _multiply(left: Any, right: Any, rank: int, stride: int, out: Any) -> None:
    for row in range(0, rank, TILE_ROWS):
        rows = advance(left, row * stride)
        for column in range(0, stride, LANES):
            at = advance(out, row * stride + column)
            multiply_strided(rows, (stride, 1), advance(right, column), stride, rank, at, stride)


@subroutine
def _newton_schulz(y: Any, size: int, rank: int, stride: int) -> Any:
    """Approach the root of the matrix at `y`, with room for three more after it. Return where."""
    z, factor, spare = advance(y, size), advance(y, 2 * size), advance(y, 3 * size)
    for step in range(ROOT_STEPS):
        if step:
            _multiply(z, y, rank, stride, factor)
        product, target = (factor, factor) if step else (y, z)  # z starts as the identity.
        for at in range(0, size, LANES):
            store(target, at, load(product, at) * splat(-0.5))
        for index in range(rank):
            target[index * (stride + 1)] += np.float32(1.5)
        _multiply(y, target, rank, stride, spare)
        y, spare = spare, y
        if 0 < step < ROOT_STEPS - 1:
            _multiply(factor, z, rank, stride, spare)
            z, spare = spare, z
    return y


@kernel
def take_roots(
    moments: np.ndarray,
    count: int,
    shares: np.ndarray,
    entries: np.ndarray,
    parts: np.ndarray,
    scratch: np.ndarray,
    cells: np.ndarray,
    first_row: int,
    first_image: int,
) -> None:
    """Write 1 + each entry of each region's root into the rows of `cells`, for `count` images.

    `shares` (regions, cells) turn the cells' sums into a region's means. A row of `entries` is
    (i, j, its products' row of `moments`, then the rows of channels i and j in each of two
    copies). The last row of `moments` is zero, and stands for a copy that is absent. A row of
    `parts` is (first entry, rank).
    """
    rows, width = moments.shape
    means = pointer(scratch)
    values = advance(means, rows * LANES)
    matrices = advance(values, len(entries) * LANES)
    for region in range(len(shares)):
        for row in range(rows):
            total = splat(0)
            for cell in range(shares.shape[1]):
                sums = load(pointer(moments), row * width + cell * count)
                total = fma(sums, splat(shares[region, cell]), total)
            store(means, row * LANES, total)
        trace = splat(TRACE_FLOOR)
        for entry in range(len(entries)):
            value = product = load(means, entries[entry, 2] * LANES)
            for copy in (3, 5):
                left, right = entries[entry, copy] * LANES, entries[entry, copy + 1] * LANES
                value = value - load(means, left) * load(means, right)
            store(values, entry * LANES, value)
            if entries[entry, 0] == entries[entry, 1]:
                trace = fma(product, splat(ROUNDING_FLOOR), trace + value)
        scale = splat(1) / trace
        for entry in range(len(entries)):
            store(values, entry * LANES, load(values, entry * LANES) * scale)
        for part in range(len(parts)):
            first, rank = parts[part, 0], parts[part, 1]
            stride = -(-rank // LANES) * LANES
            size = -(-rank // TILE_ROWS) * TILE_ROWS * stride
            for image in range(count):
                for at in range(0, size, LANES):
                    store(matrices, at, splat(0))
                for entry in range(first, first + rank * (rank + 1) // 2):
                    i, j, own = entries[entry, 0], entries[entry, 1], values[entry * LANES + image]
                    matrices[i * stride + j] = matrices[j * stride + i] = own
                result = _newton_schulz(matrices, size, rank, stride)
                for entry in range(first, first + rank * (rank + 1) // 2):
                    i, j = entries[entry, 0], entries[entry, 1]
                    weight = np.float32(1 if i == j else 2**0.5)  # It stands for its mirror too.
                    values[entry * LANES + image] = weight * result[i * stride + j]
        for entry in range(len(entries)):
            at = (first_row + region * len(entries) + entry) * cells.shape[2] + first_image
            value = larger(load(values, entry * LANES) + splat(1), splat(0))
            store(pointer(cells), at, value)
