"""Second-order pooling: from sums over blocks to each cell's moments, and from those to roots.

Cells lie along the vector lanes, as they do in the encoder.
"""

from typing import Any, NamedTuple

import numpy as np

from patchpool.jit import subroutine, vector_kernel
from patchpool.simd import (
    LANES,
    TILE_ROWS,
    advance,
    fma,
    larger,
    load,
    multiply_narrow,
    multiply_pair,
    pointer,
    splat,
    store,
)

SQUARE = 3  # Products are summed in squares of this side, which the registers can hold.
RUN = 16  # Blocks that are projected before their products are summed.
CHANNEL_STRIDE = (RUN + 1) * LANES  # Odd, so that channels spread over the cache's sets.
PAIR = 2  # Blocks that share each load of a projection's weights.
ROOT_STEPS = 8  # Even, since they are taken two at a time.
ROOT_MATRICES = 7  # That `_newton_schulz` needs room for.
ENTRY_COLUMNS = 7  # Of the `entries` that `take_roots` reads.
_ROOT_TWO = 2**0.5
# A covariance is divided by its trace plus these. The first keeps the noise of a flat image small.
# The second is a share of the uncentred trace, so that rounding cannot make the iteration diverge.
TRACE_FLOOR, ROUNDING_FLOOR = 0.01, 1e-3


class Projection(NamedTuple):
    """How a level's blocks become channels, and where each cell's sums of them go."""

    centre: np.ndarray
    slots: np.ndarray  # Where each Hadamard coefficient is put, so that a part's lie together.
    weights: np.ndarray
    tiles: np.ndarray  # (first weight, first coefficient, depth) for each TILE_ROWS channels.
    squares: np.ndarray  # (left channel, right channel, first row of the moments, copy).
    scratch: np.ndarray
    moments: np.ndarray  # (rows, lanes): the channels, then their products, summed over copies.


NO_PROJECTION = Projection(
    centre=np.empty(0, np.float32),
    slots=np.empty(0, np.int64),
    weights=np.empty(0, np.float32),
    tiles=np.empty((0, 3), np.int64),
    squares=np.empty((0, 4), np.int64),
    scratch=np.empty(0, np.float32),
    moments=np.empty((0, 0), np.float32),
)


@subroutine
def _split_orbit(sums: Any, members: int, centre: Any, slots: Any, stride: int, out: Any) -> None:
    """Store coefficient c of the Hadamard transform of one orbit's rooted sums at `slots[c]`."""
    step = 2 * LANES  # The two signs' maps alternate.
    a = load(sums, 0)
    if members == 1:
        store(out, 0, a - centre)
        return
    b = load(sums, step)
    a, b = a + b, a - b
    if members == 8:
        c, d, e = load(sums, 2 * step), load(sums, 3 * step), load(sums, 4 * step)
        f, g, h = load(sums, 5 * step), load(sums, 6 * step), load(sums, 7 * step)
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
def _store_sums(out: Any, stride: int, adds: bool, a: Any, b: Any, c: Any) -> None:
    if adds:
        a, b, c = a + load(out, 0), b + load(out, stride), c + load(out, 2 * stride)
    store(out, 0, a)
    store(out, stride, b)
    store(out, 2 * stride, c)


@subroutine
def _sum_channels(channels: Any, count: int, out: Any, stride: int, adds: bool) -> None:
    """Sum three channels over `count` blocks."""
    a = b = c = splat(0)
    for at in range(0, count * LANES, LANES):
        a, b = a + load(channels, at), b + load(channels, at + CHANNEL_STRIDE)
        c = c + load(channels, at + 2 * CHANNEL_STRIDE)
    _store_sums(out, stride, adds, a, b, c)


@subroutine
def _sum_square(left: Any, right: Any, count: int, out: Any, stride: int, adds: bool) -> None:
    """Sum the nine products of three channels with three others, over `count` blocks."""
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = s8 = splat(0)
    for at in range(0, count * LANES, LANES):
        a, b = load(right, at), load(right, at + CHANNEL_STRIDE)
        c, x = load(right, at + 2 * CHANNEL_STRIDE), load(left, at)
        s0, s1, s2 = fma(x, a, s0), fma(x, b, s1), fma(x, c, s2)
        x = load(left, at + CHANNEL_STRIDE)
        s3, s4, s5 = fma(x, a, s3), fma(x, b, s4), fma(x, c, s5)
        x = load(left, at + 2 * CHANNEL_STRIDE)
        s6, s7, s8 = fma(x, a, s6), fma(x, b, s7), fma(x, c, s8)
    _store_sums(out, stride, adds, s0, s1, s2)
    _store_sums(advance(out, 3 * stride), stride, adds, s3, s4, s5)
    _store_sums(advance(out, 6 * stride), stride, adds, s6, s7, s8)


@subroutine
def sum_moments(blocks: Any, count: int, projection: Any, lane: int, adds: bool) -> None:
    """Project `count` rooted blocks, and sum the channels and their products.

    The sums go to the `projection`'s moments from `lane` on. If it `adds`, they join those there.
    """
    centre, slots, weights, tiles, squares, scratch, moments = projection
    members, maps, stride = len(slots), len(slots) * len(centre), moments.shape[1]
    coefficients, sums = pointer(scratch), advance(pointer(moments), lane)
    projected = advance(coefficients, maps * PAIR * LANES)
    for first in range(0, count, RUN):
        run, later = min(RUN, count - first), adds or first > 0
        for block in range(0, run, PAIR):
            for half in range(PAIR):
                at = min(first + block + half, count - 1) * maps
                for index in range(len(centre)):
                    _split_orbit(
                        advance(blocks, (at + (index >> 1) * 2 * members + (index & 1)) * LANES),
                        members,
                        splat(centre[index]),
                        pointer(slots),
                        len(centre) * PAIR * LANES,
                        advance(coefficients, (index * PAIR + half) * LANES),
                    )
            for tile in range(len(tiles)):
                multiply_pair(
                    advance(pointer(weights), tiles[tile, 0]),
                    (1, TILE_ROWS),
                    advance(coefficients, tiles[tile, 1] * PAIR * LANES),
                    PAIR * LANES,
                    tiles[tile, 2],
                    advance(projected, tile * TILE_ROWS * CHANNEL_STRIDE + block * LANES),
                    CHANNEL_STRIDE,
                )
        for channel in range(0, len(tiles) * TILE_ROWS, SQUARE):
            own = advance(projected, channel * CHANNEL_STRIDE)
            _sum_channels(own, run, advance(sums, channel * stride), stride, later)
        for square in range(len(squares)):
            left = advance(projected, squares[square, 0] * CHANNEL_STRIDE)
            right = advance(projected, squares[square, 1] * CHANNEL_STRIDE)
            own = advance(sums, squares[square, 2] * stride)
            _sum_square(left, right, run, own, stride, later or squares[square, 3] > 0)


@subroutine
def _multiply(left: Any, right: Any, rank: int, stride: int, out: Any) -> None:
    for column in range(0, stride, 2 * LANES):
        columns = advance(right, column)
        for row in range(0, rank, TILE_ROWS):
            rows, at = advance(left, row * stride), advance(out, row * stride + column)
            if column + LANES < stride:
                multiply_pair(rows, (stride, 1), columns, stride, rank, at, stride)
            else:
                multiply_narrow(rows, (stride, 1, 0), columns, (stride, 0), (rank, 1), at, stride)


@subroutine
def _mix(a: float, first: Any, b: float, second: Any, size: int, out: Any) -> None:
    for at in range(0, size, LANES):
        store(out, at, fma(splat(a), load(first, at), splat(b) * load(second, at)))


@subroutine
def _newton_schulz(identity: Any, size: int, rank: int, stride: int) -> Any:
    """Approach the root of the matrix after `identity`, with room for five more. Return where.

    A step multiplies y and z by t = (3 − z·y)/2. Two steps multiply them by t²·(t² − 1.5t) + 1.5t,
    which takes five products in place of six.
    """
    y, z, t = advance(identity, size), advance(identity, 2 * size), advance(identity, 3 * size)
    square, spare, factor = advance(t, size), advance(t, 2 * size), advance(t, 3 * size)
    for step in range(0, ROOT_STEPS, 2):
        if step:
            _multiply(z, y, rank, stride, t)
        _mix(1.5, identity, -0.5, t if step else y, size, t)  # z starts as the identity.
        _multiply(t, t, rank, stride, square)
        _mix(1.0, square, -1.5, t, size, spare)
        _multiply(square, spare, rank, stride, factor)
        _mix(1.0, factor, 1.5, t, size, factor)
        _multiply(y, factor, rank, stride, spare)
        y, spare = spare, y
        if not step:
            z, factor = factor, z
        elif step < ROOT_STEPS - 2:
            _multiply(factor, z, rank, stride, spare)
            z, spare = spare, z
    return y


@vector_kernel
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
    the offsets of (i, j) and (j, i) in a matrix whose rows are whole vectors, then the products'
    row of `moments`, then the rows of channels i and j in each of two copies. The last row of
    `moments` is zero, and stands for an absent copy. A row of `parts` is (first entry, rank).
    """
    rows, width = moments.shape
    means, table = pointer(scratch), pointer(entries)
    values = advance(means, rows * LANES)
    identity = advance(values, len(entries) * LANES)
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
            for at in range(0, size, LANES):
                store(identity, at, splat(0))
            for index in range(rank):
                identity[index * (stride + 1)] = 1
            matrix, own = advance(identity, size), range(first, first + rank * (rank + 1) // 2)
            for image in range(count):
                for at in range(0, size, LANES):
                    store(matrix, at, splat(0))
                for entry in own:
                    place, mirror = table[entry * ENTRY_COLUMNS], table[entry * ENTRY_COLUMNS + 1]
                    matrix[place] = matrix[mirror] = values[entry * LANES + image]
                result = _newton_schulz(identity, size, rank, stride)
                for entry in own:
                    values[entry * LANES + image] = result[table[entry * ENTRY_COLUMNS]]
        for entry in range(len(entries)):
            # Off the diagonal, an entry stands for its mirror too.
            weight = splat(1.0 if entries[entry, 0] == entries[entry, 1] else _ROOT_TWO)
            at = (first_row + region * len(entries) + entry) * cells.shape[2] + first_image
            value = larger(fma(load(values, entry * LANES), weight, splat(1)), splat(0))
            store(pointer(cells), at, value)
