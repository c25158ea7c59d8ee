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
from patchpool.jit import kernel, subroutine
from patchpool.simd import LANES, advance, fma, larger, load, pointer, root, splat, store

_COLUMN_SIZE = TILE * LANES
_TILE_SIZE = TILE * _COLUMN_SIZE
# A tile's scratch holds a group's products, then three values for each patch, then the inputs.
_GAIN = GROUP * PRODUCTS_SIZE
_NORM = _GAIN + _TILE_SIZE
_DISTANCE_SUM = _NORM + _TILE_SIZE
_INPUTS = _DISTANCE_SUM + _TILE_SIZE


def scratch_sizes(cell_width: int, bands: int, maps: int, triangle: bool) -> list[int]:
    """Floats needed for eight rows of pixels, one tile, the distances and the pools."""
    return [
        POINTS * window_length(cell_width) * bands * LANES,
        _INPUTS + max(POINTS**2 * bands * LANES, CONTRAST_SCRATCH),
        triangle * maps * _TILE_SIZE,
        maps * 2 * LANES,
    ]


@subroutine
def _pool_column(pool: Any, codes: Any, rows: int, column: int, blocks: Any) -> Any:
    """Rectify a column's codes, and add them to `pool`. Store the blocks that they complete.

    `pool` is the maximum, the sum of the stored blocks, and the sums of the rest's two halves.
    """
    (peak, total, top, bottom), (out, side, across, down), zero = pool, blocks, splat(0)
    c0, c1 = larger(codes[0], zero), larger(codes[1], zero)
    c2, c3 = larger(codes[2], zero), larger(codes[3], zero)
    if rows < TILE:
        c1, c2, c3 = c1 if rows > 1 else zero, c2 if rows > 2 else zero, zero
    peak = larger(peak, larger(larger(c0, c1), larger(c2, c3)))
    top, bottom = top + (c0 + c1), bottom + (c2 + c3)
    if side == 1:
        for row, code in enumerate((c0, c1, c2, c3)):
            if row < rows:
                store(out, column * across + row * down, code)
    elif side == 2 and column & 1:
        store(out, (column >> 1) * across, top)
        if rows > 2:
            store(out, (column >> 1) * across + down, bottom)
        total, top, bottom = total + (top + bottom), zero, zero
    return peak, total, top, bottom


@subroutine
def _pool_tile(pool: Any, blocks: Any, pooled: Any) -> None:
    """Add a whole tile's `pool` to a map's maximum and sum."""
    total = pool[1] + (pool[2] + pool[3])
    if blocks[1] == TILE:
        store(blocks[0], 0, total)
    store(pooled, 0, larger(pool[0], load(pooled, 0)))
    store(pooled, LANES, total + load(pooled, LANES))


@subroutine
def _for_map(blocks: Any, index: int) -> Any:
    return advance(blocks[0], index * LANES), blocks[1], blocks[2], blocks[3]


@subroutine
def _pool_thresholds(
    products: Any, limits: Any, shape: Any, tile: Any, blocks: Any, pooled: Any
) -> None:
    """Pool one filter's two maps: how far it is above its upper limit, and below its lower."""
    upper, lower, zero = splat(limits[0]), splat(limits[1]), splat(0)
    above = below = (zero, zero, zero, zero)
    for x in range(shape[1]):
        r0, r1, r2, r3 = restore_column(products, x)
        g0, g1, g2, g3 = load_four(advance(tile, _GAIN + x * _COLUMN_SIZE), LANES, zero)
        r0, r1, r2, r3 = r0 * g0, r1 * g1, r2 * g2, r3 * g3
        codes = r0 - upper, r1 - upper, r2 - upper, r3 - upper
        above = _pool_column(above, codes, shape[0], x, blocks)
        codes = lower - r0, lower - r1, lower - r2, lower - r3
        below = _pool_column(below, codes, shape[0], x, _for_map(blocks, 1))
    _pool_tile(above, blocks, pooled)
    _pool_tile(below, _for_map(blocks, 1), advance(pooled, 2 * LANES))


@subroutine
def _add_to_norms(products: Any, shape: Any, tile: Any) -> None:
    """Add the square of one whitened coordinate to each patch's squared length."""
    for x in range(shape[1]):
        for row, response in enumerate(restore_column(products, x)):
            own = advance(tile, x * _COLUMN_SIZE + row * LANES)
            scaled = response * load(own, _GAIN)
            store(own, _NORM, fma(scaled, scaled, load(own, _NORM)))


@subroutine
def _measure_distances(products: Any, length: Any, shape: Any, tile: Any, out: Any) -> None:
    """Store each patch's distance to an atom of this squared `length`, and add it to its sum."""
    for x in range(shape[1]):
        for row, response in enumerate(restore_column(products, x)):
            if row < TILE - 1 or shape[0] == TILE:  # Roots are slow, and 7 rows are common.
                at = x * _COLUMN_SIZE + row * LANES
                squared = fma(response, load(tile, _GAIN + at), load(tile, _NORM + at)) + length
                distance = root(larger(squared, splat(0)))
                store(out, at, distance)
                store(tile, _DISTANCE_SUM + at, load(tile, _DISTANCE_SUM + at) + distance)


@subroutine
def _pool_triangles(
    count: int, shape: Any, tile: Any, distances: Any, blocks: Any, pooled: Any
) -> None:
    """Pool how much nearer each atom is than the mean atom."""
    means, zero, last = advance(tile, _DISTANCE_SUM), splat(0), (shape[0] - 1) * LANES
    for at in range(0, _TILE_SIZE, LANES):
        store(means, at, load(means, at) * splat(1 / count))
    for index in range(count):
        pool, own_blocks = (zero, zero, zero, zero), _for_map(blocks, index)
        for x in range(shape[1]):
            m0, m1, m2, m3 = load_four(advance(means, x * _COLUMN_SIZE), LANES, zero)
            own = advance(distances, index * _TILE_SIZE + x * _COLUMN_SIZE)
            codes = m0 - load(own, 0), m1 - load(own, LANES), m2 - load(own, 2 * LANES)
            pool = _pool_column(pool, (*codes, m3 - load(own, last)), shape[0], x, own_blocks)
        _pool_tile(pool, own_blocks, advance(pooled, index * 2 * LANES))


@subroutine
def _code_tile(
    weights: Any,
    limits: Any,
    norm_filters: int,
    shape: Any,
    tile: Any,
    distances: Any,
    blocks: Any,
    pooled: Any,
) -> None:
    """Apply every filter to a tile's transformed window, and pool the codes."""
    count, bands = len(limits), weights.shape[3]
    for at in range(_NORM, _INPUTS, LANES):
        store(tile, at, splat(0))
    for group in range(len(weights)):
        own = advance(pointer(weights), group * POINTS**2 * bands * GROUP)
        multiply_group(own, advance(tile, _INPUTS), bands, shape[0], tile)
        first = group * GROUP - norm_filters
        for index in range(first, min(first + GROUP, count)):
            products = advance(tile, (index - first) * PRODUCTS_SIZE)
            own = advance(pointer(limits), 2 * index)
            if index < 0:
                _add_to_norms(products, shape, tile)
            elif norm_filters:
                out = advance(distances, index * _TILE_SIZE)
                _measure_distances(products, splat(own[0]), shape, tile, out)
            else:
                out = advance(pooled, index * 4 * LANES)
                _pool_thresholds(products, own, shape, tile, _for_map(blocks, 2 * index), out)
    if norm_filters:
        _pool_triangles(count, shape, tile, distances, blocks, pooled)


@kernel
def encode_lanes(
    pixels: np.ndarray,
    cell_rows: np.ndarray,
    cell_columns: np.ndarray,
    run: tuple[int, int],
    cell: tuple[int, int],
    weights: np.ndarray,
    limits: np.ndarray,
    norm_filters: int,
    variance_floor: float,
    scratch: np.ndarray,
    scratch_starts: tuple[int, ...],
    out: np.ndarray,
    start: int,
    stop: int,
    blocks: np.ndarray,
    first_map: int,
) -> None:
    """Encode cells into `out`, of shape (2·maps, lanes): each map's maxima, then its sums.

    Lane `cell·n + i` is a cell of image i of n. Each row ends with a spare vector, set to zero.
    `cell_rows` and `cell_columns` hold the offsets in an image of the pixels that each cell sees,
    and `run` is as `gather_row` takes it. Patches are normalised if `variance_floor` is not zero.

    For the triangle code, the first `norm_filters` of the `weights` whiten a patch, and
    `limits[:, 0]` holds the atoms' squared lengths. With none, the code is the excess over each
    filter's upper and lower limit, as two maps.

    Only lanes `start` to `stop` are encoded. Unless `blocks` is empty, it is (vectors of lanes,
    rows, columns, maps, LANES), and gets each cell's sums over square blocks from `first_map` on.
    """
    upper, tile = pointer(scratch), advance(pointer(scratch), scratch_starts[0])
    distances, pooled = advance(upper, scratch_starts[1]), advance(upper, scratch_starts[2])
    count, bands, lanes = len(pixels), weights.shape[3], len(pixels) * len(cell_rows)
    row_stride = cell_columns.shape[1] * LANES
    lower, inputs = advance(upper, TILE * row_stride), advance(tile, _INPUTS)
    work = np.empty((3, LANES), np.int64)
    cells, images, starts = work[0], work[1], work[2]
    for at in range(_GAIN, _NORM, LANES):
        store(tile, at, splat(1))
    for at in range(0, _GAIN, LANES):  # A skipped point must not leave NaN or subnormals.
        store(tile, at, splat(0))
    side = cell[1] // blocks.shape[2] if len(blocks) else 0
    across = blocks.shape[3] * LANES
    down, shift = blocks.shape[2] * across, side >> 1  # Dividing by 1, 2 or 4 is that shift.
    for first_lane in range(start, min(stop, lanes), LANES):
        first_block = (first_lane - start) // LANES * blocks.shape[1] * down + first_map * LANES
        for lane in range(LANES):
            cells[lane], images[lane] = divmod(min(first_lane + lane, lanes - 1), count)
        for row in range(len(out)):
            store(pooled, row * LANES, splat(0))
        for top in range(-TILE, cell[0], TILE):
            upper, lower = lower, upper
            for y in range(TILE):
                for lane in range(LANES):
                    row = cell_rows[cells[lane], top + TILE + y]
                    starts[lane] = images[lane] * pixels.shape[1] + row
                line = advance(lower, y * row_stride)
                gather_row(pointer(pixels), pointer(starts), cell_columns, cells, run, line)
            for left in range(0, cell[1] if top >= 0 else 0, TILE):
                at = left * bands * LANES
                # Normalised patches ignore brightness, and removing it early keeps float32 precise.
                anchor = load(lower, at + TILE * bands * LANES) if variance_floor else splat(0)
                window = advance(upper, at), advance(lower, at), row_stride, bands, anchor
                if variance_floor:
                    measure_contrast(window, variance_floor, inputs, advance(tile, _GAIN))
                transform_window(window, inputs)
                block = first_block + (top >> shift) * down + (left >> shift) * across
                own_blocks = advance(pointer(blocks), block), side, across, down
                shape = min(TILE, cell[0] - top), min(TILE, cell[1] - left)
                _code_tile(
                    weights, limits, norm_filters, shape, tile, distances, own_blocks, pooled
                )
        for row in range(len(out)):
            store(pointer(out), row * out.shape[1] + first_lane, load(pooled, row * LANES))
    if stop >= lanes:
        for row in range(len(out)):
            store(pointer(out), (row + 1) * out.shape[1] - LANES, splat(0))
