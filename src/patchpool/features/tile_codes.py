"""Coding a tile of 4×4 patches with every filter, and pooling the codes.

A tile's `shape` is its rows and columns that lie within the cell. `blocks` is the address of its
first block, their side (0 for none), the distances to the next block across and down, and whether
to store their roots.
"""

from typing import Any

import numpy as np

from patchpool.features.winograd import (
    GROUP,
    POINTS,
    PRODUCTS_SIZE,
    TILE,
    load_four,
    multiply_group,
    multiply_mirrored,
    restore_column,
    store_four,
)
from patchpool.jit import subroutine
from patchpool.simd import (
    LANES,
    advance,
    fma,
    larger_rectified,
    load,
    pointer,
    rectified,
    root,
    splat,
    store,
)

_COLUMN_SIZE = TILE * LANES
TILE_SIZE = TILE * _COLUMN_SIZE
# A tile's scratch holds a group's products, then four values for each patch, then the inputs.
_MASK = GROUP * PRODUCTS_SIZE  # 1, or outside the cell NaN, which gives a code of zero.
GAIN = _MASK + TILE_SIZE  # The mask, over the patch's contrast.
_NORM = GAIN + TILE_SIZE
_DISTANCE_SUM = _NORM + TILE_SIZE
_KEPT = _NORM  # Two maps' codes, once the norms are used, or if there are none.
INPUTS = _DISTANCE_SUM + TILE_SIZE


@subroutine
def _store_block(blocks: Any, x: int, y: int, total: Any) -> None:
    out, _, across, down, rooted = blocks
    store(out, x * across + y * down, root(total) if rooted else total)


@subroutine
def _pool_columns(
    pool: Any, left: Any, right: Any, x: int, shape: Any, blocks: Any, kept: Any
) -> Any:
    """Rectify the codes of columns `x` and `x + 1`, and add them to a maximum and a sum.

    Store any blocks of 2×2. Blocks of one code wait in `kept` for `_pool_tile`.
    """
    (peak, total), side = pool, blocks[1]
    a0, a1, a2, a3 = rectified(left[0]), rectified(left[1]), rectified(left[2]), rectified(left[3])
    b0, b1 = rectified(right[0]), rectified(right[1])
    b2, b3 = rectified(right[2]), rectified(right[3])
    top, bottom = (a0 + a1) + (b0 + b1), (a2 + a3) + (b2 + b3)
    peak = larger_rectified(larger_rectified(larger_rectified(peak, a0), a1), a2)
    peak = larger_rectified(larger_rectified(larger_rectified(peak, a3), b0), b1)
    peak = larger_rectified(larger_rectified(peak, b2), b3)
    if side == 2:
        _store_block(blocks, x >> 1, 0, top)
        if shape[0] > 2:
            _store_block(blocks, x >> 1, 1, bottom)
    elif side == 1:
        store_four(kept, x * _COLUMN_SIZE, LANES, (a0, a1, a2, a3))
        store_four(kept, (x + 1) * _COLUMN_SIZE, LANES, (b0, b1, b2, b3))
    return peak, total + (top + bottom)


@subroutine
def _pool_tile(pool: Any, shape: Any, blocks: Any, kept: Any, pooled: Any) -> None:
    """Add a whole tile's `pool` to a map's maximum and sum."""
    if blocks[1] == TILE:
        _store_block(blocks, 0, 0, pool[1])
    elif blocks[1] == 1:
        for x in range(shape[1]):
            for y in range(shape[0]):
                _store_block(blocks, x, y, load(kept, x * _COLUMN_SIZE + y * LANES))
    store(pooled, 0, larger_rectified(pool[0], load(pooled, 0)))
    store(pooled, LANES, pool[1] + load(pooled, LANES))


@subroutine
def _for_map(blocks: Any, index: int) -> Any:
    return advance(blocks[0], index * LANES), blocks[1], blocks[2], blocks[3], blocks[4]


@subroutine
def _excesses(products: Any, x: int, gains: Any, upper: Any, lower: Any) -> Any:
    """How far a column's responses are above `upper`, and how far below `lower`."""
    r0, r1, r2, r3 = restore_column(products, x)
    g0, g1, g2, g3 = load_four(advance(gains, x * _COLUMN_SIZE), LANES, splat(0))
    less, zero = splat(0) - upper, splat(0)
    above = fma(r0, g0, less), fma(r1, g1, less), fma(r2, g2, less), fma(r3, g3, less)
    r0, r1, r2, r3 = zero - r0, zero - r1, zero - r2, zero - r3
    return above, (fma(r0, g0, lower), fma(r1, g1, lower), fma(r2, g2, lower), fma(r3, g3, lower))


@subroutine
def _pool_thresholds(
    products: Any,
    limits: Any,
    anchor: Any,
    gains: Any,
    shape: Any,
    blocks: Any,
    kept: Any,
    pooled: Any,
) -> None:
    """Pool one filter's two maps. Its response to the `anchor` moves its limits."""
    missing, second = anchor * splat(limits[2]), _for_map(blocks, 1)
    upper, lower = splat(limits[0]) - missing, splat(limits[1]) - missing
    above = below = (splat(0), splat(0))
    for x in range(0, shape[1], 2):
        left = _excesses(products, x, gains, upper, lower)
        right = _excesses(products, x + 1, gains, upper, lower)
        above = _pool_columns(above, left[0], right[0], x, shape, blocks, kept)
        below = _pool_columns(below, left[1], right[1], x, shape, second, advance(kept, TILE_SIZE))
    _pool_tile(above, shape, blocks, kept, pooled)
    _pool_tile(below, shape, second, advance(kept, TILE_SIZE), advance(pooled, 2 * LANES))


@subroutine
def _add_to_norms(products: Any, gains: Any, shape: Any, tile: Any) -> None:
    """Add the square of one whitened coordinate to each patch's squared length."""
    for x in range(shape[1]):
        for row, response in enumerate(restore_column(products, x)):
            at = x * _COLUMN_SIZE + row * LANES
            scaled = response * load(gains, at)
            store(tile, _NORM + at, fma(scaled, scaled, load(tile, _NORM + at)))


@subroutine
def _measure_distances(
    products: Any, length: Any, gains: Any, shape: Any, tile: Any, out: Any
) -> None:
    """Store each patch's distance to an atom of this squared `length`, and add it to its sum."""
    for x in range(shape[1]):
        for row, response in enumerate(restore_column(products, x)):
            if row < TILE - 1 or shape[0] == TILE:  # Roots are slow, and 7 rows are common.
                at = x * _COLUMN_SIZE + row * LANES
                squared = fma(response, load(gains, at), load(tile, _NORM + at)) + length
                distance = root(rectified(squared))
                store(out, at, distance)
                store(tile, _DISTANCE_SUM + at, load(tile, _DISTANCE_SUM + at) + distance)


@subroutine
def _nearness(means: Any, distances: Any, x: int, shape: Any) -> Any:
    """How much nearer an atom is than the mean atom, down one column."""
    m0, m1, m2, m3 = load_four(advance(means, x * _COLUMN_SIZE), LANES, splat(0))
    own = advance(distances, min(x, shape[1] - 1) * _COLUMN_SIZE)  # The rest was never written.
    d2, d3 = load(own, 2 * LANES), load(own, (shape[0] - 1) * LANES)
    return m0 - load(own, 0), m1 - load(own, LANES), m2 - d2, m3 - d3


@subroutine
def _pool_triangles(
    count: int, shape: Any, tile: Any, distances: Any, blocks: Any, pooled: Any
) -> None:
    """Pool each atom's triangle code."""
    means, kept = advance(tile, _DISTANCE_SUM), advance(tile, _KEPT)
    for at in range(0, TILE_SIZE, LANES):
        store(means, at, load(means, at) * load(tile, _MASK + at) * splat(1 / count))
    for index in range(count):
        pool, own_blocks = (splat(0), splat(0)), _for_map(blocks, index)
        own = advance(distances, index * TILE_SIZE)
        for x in range(0, shape[1], 2):
            left, right = _nearness(means, own, x, shape), _nearness(means, own, x + 1, shape)
            pool = _pool_columns(pool, left, right, x, shape, own_blocks, kept)
        _pool_tile(pool, shape, own_blocks, kept, advance(pooled, index * 2 * LANES))


@subroutine
def mask_tile(shape: Any, tile: Any) -> None:
    """Mark the patches that lie outside the cell, so that coding need not test for them."""
    for x in range(TILE):
        for y in range(TILE):
            at = x * _COLUMN_SIZE + y * LANES
            mask = splat(1.0 if y < shape[0] and x < shape[1] else np.nan)
            store(tile, _MASK + at, mask)
            store(tile, GAIN + at, load(tile, GAIN + at) * mask)


@subroutine
def code_tile(
    filters: Any, norm_filters: Any, anchor: Any, shape: Any, tile: Any, outputs: Any
) -> None:
    """Apply every filter to a tile's transformed window, and pool the codes."""
    weights, members, limits, normalised, bands, few = filters
    count, (distances, blocks, pooled) = len(limits), outputs
    first, inputs = 0, advance(tile, INPUTS)
    mirrored = norm_filters is None and members > 1
    if norm_filters is not None:
        first = -norm_filters
        for at in range(_NORM, INPUTS, LANES):
            store(tile, at, splat(0))
    for group in range(len(weights)):
        own = advance(pointer(weights), group * POINTS * POINTS * bands * weights.shape[4])
        if mirrored:
            flipped = first & (members - 1) & 2 > 0  # As `geometry.transform` numbers members.
            multiply_mirrored(own, inputs, bands, shape[0], flipped, tile)
        else:
            multiply_group(own, inputs, bands, few, shape[0], tile)
        stop = min(first + (2 if mirrored else GROUP), count)
        for index in range(first, stop):
            products = advance(tile, (index - first) * PRODUCTS_SIZE)
            own = advance(pointer(limits), 3 * index)
            gains = advance(tile, GAIN if normalised and index < normalised else _MASK)
            if norm_filters is None:
                out, own_blocks = advance(pooled, index * 4 * LANES), _for_map(blocks, 2 * index)
                _pool_thresholds(
                    products, own, anchor, gains, shape, own_blocks, advance(tile, _KEPT), out
                )
            elif index < 0:
                _add_to_norms(products, gains, shape, tile)
            else:
                out = advance(distances, index * TILE_SIZE)
                _measure_distances(products, splat(own[0]), gains, shape, tile, out)
        first = stop
    if norm_filters is not None:
        _pool_triangles(count, shape, tile, distances, blocks, pooled)
