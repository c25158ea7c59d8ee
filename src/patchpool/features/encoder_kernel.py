"""The fused encoder: pixels in, pooled cells out, with no response map in between.

Each vector lane works on one cell of one image, so every step is the same in all lanes and a
single image still fills them. The kernel takes a tile of 4×4 patches at a time: it multiplies by
every filter, codes the responses, and adds the codes to the cell's maximum and sum.

A tile's `shape` is its rows and columns that lie within the cell. `blocks` is the address of its
first block, their side (0 for none), and the distances to the next block across and down.
"""

from typing import Any

import numpy as np

from patchpool.features.windows import CONTRAST_SCRATCH, gather_row, measure_contrast, window_length
from patchpool.features.winograd import (
    GROUP,
    POINTS,
    PRODUCTS_SIZE,
    TILE,
    load_four,
    multiply_group,
    restore_column,
    transform_window,
)
from patchpool.jit import subroutine, vector_kernel
from patchpool.simd import (
    LANES,
    advance,
    fma,
    lane_integers,
    larger_rectified,
    load,
    padded,
    pointer,
    rectified,
    root,
    splat,
    store,
)

_COLUMN_SIZE = TILE * LANES
_TILE_SIZE = TILE * _COLUMN_SIZE
# A tile's scratch holds a group's products, then four values for each patch, then the inputs.
_MASK = GROUP * PRODUCTS_SIZE  # 1, or outside the cell NaN, which gives a code of zero.
_GAIN = _MASK + _TILE_SIZE  # The mask, over the patch's contrast.
_NORM = _GAIN + _TILE_SIZE
_DISTANCE_SUM = _NORM + _TILE_SIZE
_INPUTS = _DISTANCE_SUM + _TILE_SIZE


def scratch_sizes(cell_width: int, bands: int, maps: int, triangle: bool) -> list[int]:
    """Floats needed for eight rows of pixels, one tile, the distances and the pools."""
    return [
        POINTS * padded(window_length(cell_width) * bands) * LANES,
        _INPUTS + max(POINTS**2 * bands * LANES, CONTRAST_SCRATCH),
        triangle * maps * _TILE_SIZE,
        maps * 2 * LANES,
    ]


@subroutine
def _store_block(blocks: Any, x: int, y: int, total: Any) -> None:
    out, _, across, down, rooted = blocks
    store(out, x * across + y * down, root(total) if rooted else total)


@subroutine
def _store_column(blocks: Any, x: int, rows: int, codes: Any) -> None:
    _store_block(blocks, x, 0, codes[0])
    if rows > 1:
        _store_block(blocks, x, 1, codes[1])
    if rows > 2:
        _store_block(blocks, x, 2, codes[2])
    if rows > 3:
        _store_block(blocks, x, 3, codes[3])


@subroutine
def _pool_columns(pool: Any, left: Any, right: Any, x: int, shape: Any, blocks: Any) -> Any:
    """Rectify the codes of columns `x` and `x + 1`, and add them to a maximum and a sum.

    Store any blocks that are smaller than a tile.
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
        _store_column(blocks, x, shape[0], (a0, a1, a2, a3))
        if x + 1 < shape[1]:
            _store_column(blocks, x + 1, shape[0], (b0, b1, b2, b3))
    return peak, total + (top + bottom)


@subroutine
def _pool_tile(pool: Any, blocks: Any, pooled: Any) -> None:
    """Add a whole tile's `pool` to a map's maximum and sum."""
    if blocks[1] == TILE:
        _store_block(blocks, 0, 0, pool[1])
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
    products: Any, limits: Any, anchor: Any, gains: Any, shape: Any, blocks: Any, pooled: Any
) -> None:
    """Pool one filter's two maps. Its response to the `anchor` moves its limits."""
    missing, second = anchor * splat(limits[2]), _for_map(blocks, 1)
    upper, lower = splat(limits[0]) - missing, splat(limits[1]) - missing
    above = below = (splat(0), splat(0))
    for x in range(0, shape[1], 2):
        left = _excesses(products, x, gains, upper, lower)
        right = _excesses(products, x + 1, gains, upper, lower)
        above = _pool_columns(above, left[0], right[0], x, shape, blocks)
        below = _pool_columns(below, left[1], right[1], x, shape, second)
    _pool_tile(above, blocks, pooled)
    _pool_tile(below, second, advance(pooled, 2 * LANES))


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
    means = advance(tile, _DISTANCE_SUM)
    for at in range(0, _TILE_SIZE, LANES):
        store(means, at, load(means, at) * load(tile, _MASK + at) * splat(1 / count))
    for index in range(count):
        pool, own_blocks = (splat(0), splat(0)), _for_map(blocks, index)
        own = advance(distances, index * _TILE_SIZE)
        for x in range(0, shape[1], 2):
            left, right = _nearness(means, own, x, shape), _nearness(means, own, x + 1, shape)
            pool = _pool_columns(pool, left, right, x, shape, own_blocks)
        _pool_tile(pool, own_blocks, advance(pooled, index * 2 * LANES))


@subroutine
def _mask_tile(shape: Any, tile: Any) -> None:
    for x in range(TILE):
        for y in range(TILE):
            at = x * _COLUMN_SIZE + y * LANES
            mask = splat(1.0 if y < shape[0] and x < shape[1] else np.nan)
            store(tile, _MASK + at, mask)
            store(tile, _GAIN + at, load(tile, _GAIN + at) * mask)


@subroutine
def _code_tile(
    filters: Any, norm_filters: Any, anchor: Any, shape: Any, tile: Any, outputs: Any
) -> None:
    """Apply every filter to a tile's transformed window, and pool the codes."""
    (weights, limits, normalised, bands, few), (distances, blocks, pooled) = filters, outputs
    count, skipped = len(limits), 0
    if norm_filters is not None:
        skipped = norm_filters
        for at in range(_NORM, _INPUTS, LANES):
            store(tile, at, splat(0))
    for group in range(len(weights)):
        own = advance(pointer(weights), group * POINTS * POINTS * bands * GROUP)
        multiply_group(own, advance(tile, _INPUTS), bands, shape[0], few, tile)
        first = group * GROUP - skipped
        for index in range(first, min(first + GROUP, count)):
            products = advance(tile, (index - first) * PRODUCTS_SIZE)
            own = advance(pointer(limits), 3 * index)
            gains = advance(tile, _GAIN if normalised and index < normalised else _MASK)
            if norm_filters is None:
                out, own_blocks = advance(pooled, index * 4 * LANES), _for_map(blocks, 2 * index)
                _pool_thresholds(products, own, anchor, gains, shape, own_blocks, out)
            elif index < 0:
                _add_to_norms(products, gains, shape, tile)
            else:
                out = advance(distances, index * _TILE_SIZE)
                _measure_distances(products, splat(own[0]), gains, shape, tile, out)
    if norm_filters is not None:
        _pool_triangles(count, shape, tile, distances, blocks, pooled)


@vector_kernel
def encode_lanes(
    pixels: np.ndarray,
    cell_rows: np.ndarray,
    cell_columns: np.ndarray,
    runs: np.ndarray,
    cell: tuple[int, int],
    weights: np.ndarray,
    limits: np.ndarray,
    norm_filters: int | None,
    normalised: int,
    variance_floor: float,
    few_bands: tuple[int, ...],
    scratch: np.ndarray,
    scratch_starts: tuple[int, ...],
    out: np.ndarray,
    start: int,
    stop: int,
    blocks: np.ndarray,
    first_map: int,
    rooted: bool,
) -> None:
    """Encode cells into `out`, of shape (2·maps, lanes): each map's maxima, then its sums.

    Lane `cell·n + i` is a cell of image i of n. Each row ends with a spare vector, set to zero.
    `cell_rows` and `cell_columns` hold the offsets in an image of the pixels that each cell sees.
    A cell's row of `runs` is the offset of its first column, were there no edges to repeat, then
    the first and the last + 1 of its columns that lie within them.

    A row of `limits` is a filter's upper limit, its lower, and the sum of its weights. The code is
    the excess over each limit, as two maps. The first `normalised` filters see normalised patches.
    For the triangle code, the first `norm_filters` of the `weights` whiten a patch, and
    `limits[:, 0]` holds the atoms' squared lengths.

    The kernel is compiled for one code, and for `len(few_bands)` bands unless that is zero.

    Only lanes `start` to `stop` are encoded. Unless `blocks` is empty, it is (vectors of lanes,
    rows, columns, maps, LANES), and gets each cell's sums over square blocks from `first_map` on.
    If `rooted`, it gets their roots, which take no time beside the products.
    """
    upper, tile = pointer(scratch), advance(pointer(scratch), scratch_starts[0])
    distances, pooled = advance(upper, scratch_starts[1]), advance(upper, scratch_starts[2])
    count, lanes, row_stride = len(pixels), len(pixels) * len(runs), scratch_starts[0] // POINTS
    lower, inputs = advance(upper, TILE * row_stride), advance(tile, _INPUTS)
    bands = len(few_bands) or weights.shape[3]
    filters = weights, limits, normalised, bands, len(few_bands) > 0
    cells, images, layout = lane_integers(), lane_integers(), (cell_rows, cell_columns, runs)
    for at in range(0, _NORM, LANES):  # A skipped point must not leave subnormals.
        store(tile, at, splat(0))
    side = cell[1] // blocks.shape[2] if len(blocks) else 0
    across = blocks.shape[3] * LANES
    down, shift = blocks.shape[2] * across, side >> 1  # Dividing by 1, 2 or 4 is that shift.
    for first_lane in range(start, min(stop, lanes), LANES):
        first_block = (first_lane - start) // LANES * blocks.shape[1] * down + first_map * LANES
        for lane in range(LANES):
            cells[lane], image = divmod(min(first_lane + lane, lanes - 1), count)
            images[lane] = image * pixels.shape[1]
        for row in range(len(out)):
            store(pooled, row * LANES, splat(0))
        for top in range(-TILE, cell[0], TILE):
            upper, lower = lower, upper
            for y in range(TILE):
                line = advance(lower, y * row_stride)
                gather_row(pixels, layout, images, cells, top + TILE + y, line)
            for left in range(0, cell[1] if top >= 0 else 0, TILE):
                at, shape = (
                    left * bands * LANES,
                    (min(TILE, cell[0] - top), min(TILE, cell[1] - left)),
                )
                # Normalised patches ignore brightness, and removing it early keeps float32 precise.
                anchor = load(lower, at + TILE * bands * LANES) if normalised else splat(0)
                window = advance(upper, at), advance(lower, at), row_stride, bands, anchor
                if normalised:
                    measure_contrast(window, variance_floor, inputs, advance(tile, _GAIN))
                _mask_tile(shape, tile)
                transform_window(window, inputs)
                block = first_block + (top >> shift) * down + (left >> shift) * across
                outputs = (
                    distances,
                    (advance(pointer(blocks), block), side, across, down, rooted),
                    pooled,
                )
                _code_tile(filters, norm_filters, anchor, shape, tile, outputs)
        for row in range(len(out)):
            store(pointer(out), row * out.shape[1] + first_lane, load(pooled, row * LANES))
    if stop >= lanes:
        for row in range(len(out)):
            store(pointer(out), (row + 1) * out.shape[1] - LANES, splat(0))
