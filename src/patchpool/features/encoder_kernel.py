"""The fused encoder: pixels in, pooled cells out, with no response map in between.

Each vector lane works on one cell of one image, so every step is the same in all lanes and a
single image still fills them. The kernel takes four rows of one column at a time: it multiplies
by every filter, codes the responses, and adds the codes to the cell's maximum and sum.
"""

from typing import Any

import numpy as np

from patchpool.features.simd import (
    LANES,
    TILE_ROWS,
    advance,
    fma,
    larger,
    load,
    multiply_tile,
    pointer,
    root,
    splat,
    store,
)
from patchpool.features.winograd import (
    EVEN_TAPS,
    PATCH,
    POINTS,
    STRIP,
    restore_rows,
    transform_rows,
)
from patchpool.jit import kernel, subroutine

_STRIP_SIZE = STRIP * LANES
_PRODUCTS_SIZE = POINTS * LANES
# Layout of the per-position scratch: two tiles of products, then three values a row.
_ODD_PRODUCTS = TILE_ROWS * _PRODUCTS_SIZE
_GAIN = 2 * _ODD_PRODUCTS
_NORM = _GAIN + _STRIP_SIZE
_DISTANCE_SUM = _NORM + _STRIP_SIZE
_INPUTS = _DISTANCE_SUM + _STRIP_SIZE


def scratch_sizes(cell_height: int, cell_width: int, bands: int, maps: int) -> list[int]:
    """Floats needed for the window, its transform, one position, the distances and the pools."""
    row = (cell_width + PATCH - 1) * bands * LANES
    return [
        (cell_height + POINTS) * row,
        POINTS * row,
        _INPUTS + POINTS * PATCH * bands * LANES,
        maps * _STRIP_SIZE,
        maps * 2 * LANES,
    ]


@subroutine
def _gather(
    image: Any, rows: Any, height: int, columns: Any, width: int, centred: bool, window: Any
) -> None:
    """Copy one cell's pixels into one lane, given the offsets of its rows and columns."""
    # Normalised patches ignore brightness, and removing it early keeps float32 precise.
    anchor = image[rows[PATCH // 2] + columns[width // 2]] if centred else np.float32(0)
    for y in range(height):
        row = advance(image, rows[y])
        for x in range(width):
            window[(y * width + x) * LANES] = row[columns[x]] - anchor


@subroutine
def _measure_contrast(corner: Any, row_stride: int, bands: int, floor: float, gains: Any) -> None:
    """Store 1/sqrt(variance + floor) for the four patches below `corner`."""
    share = splat(1 / (PATCH * PATCH * bands))
    zero = splat(0)
    sum1 = sum2 = sum3 = sum4 = square1 = square2 = square3 = square4 = zero
    for y in range(POINTS):
        total = square = zero
        for tap in range(PATCH * bands):
            value = load(corner, y * row_stride + tap * LANES)
            total = total + value
            square = fma(value, value, square)
        if y >= PATCH - 1:
            mean = (total + sum4) * share
            variance = larger((square + square4) * share - mean * mean, zero)
            store(gains, (y - PATCH + 1) * LANES, splat(1) / root(variance + splat(floor)))
        # sumN holds the last N rows.
        sum4, sum3, sum2, sum1 = sum3 + total, sum2 + total, sum1 + total, total
        square4, square3 = square3 + square, square2 + square
        square2, square1 = square1 + square, square


@subroutine
def _split_taps(transformed: Any, row_stride: int, bands: int, inputs: Any) -> None:
    """Form the even and odd parts of five neighbouring columns, at each point."""
    tap = bands * LANES
    for point in range(POINTS):
        for band in range(bands):
            source = advance(transformed, point * row_stride + band * LANES)
            out = advance(inputs, point * PATCH * tap + band * LANES)
            far_left, far_right = load(source, 0), load(source, 4 * tap)
            left, right = load(source, tap), load(source, 3 * tap)
            store(out, 0, far_left + far_right)
            store(out, tap, left + right)
            store(out, 2 * tap, load(source, 2 * tap))
            store(out, 3 * tap, far_left - far_right)
            store(out, 4 * tap, left - right)


@subroutine
def _multiply(
    tile: Any, inputs: Any, depth: int, start: int, stop: int, rows: int, products: Any
) -> None:
    """Multiply a tile of filters by taps `start` to `stop` of the inputs, at each point."""
    for point in range(POINTS - (rows < STRIP)):  # Only the last row needs the last point.
        first = point * depth + start
        multiply_tile(
            advance(tile, first * TILE_ROWS),
            advance(inputs, first * LANES),
            LANES,
            stop - start,
            advance(products, point * LANES),
            _PRODUCTS_SIZE,
        )


@subroutine
def _measure_norms(
    tiles: Any, spans: Any, count: int, depth: int, rows: int, position: Any
) -> None:
    """Store the squared length of each whitened patch, from a triangular factor's responses."""
    n0 = n1 = n2 = n3 = splat(0)
    inputs = advance(position, _INPUTS)
    for index in range(count):
        tile = advance(tiles, index * POINTS * depth * TILE_ROWS)
        _multiply(tile, inputs, depth, spans[2 * index], spans[2 * index + 1], rows, position)
        for row in range(TILE_ROWS):
            r0, r1, r2, r3 = restore_rows(advance(position, row * _PRODUCTS_SIZE))
            n0, n1, n2, n3 = fma(r0, r0, n0), fma(r1, r1, n1), fma(r2, r2, n2), fma(r3, r3, n3)
    for row, norm in enumerate((n0, n1, n2, n3)):
        gain = load(position, _GAIN + row * LANES)
        store(position, _NORM + row * LANES, norm * gain * gain)
        store(position, _DISTANCE_SUM + row * LANES, splat(0))


@subroutine
def _distance(response: Any, atom_norm: Any, position: Any, offset: int, out: Any) -> None:
    squared = fma(response, load(position, _GAIN + offset), load(position, _NORM + offset))
    distance = root(larger(squared + atom_norm, splat(0)))
    store(out, offset, distance)
    store(position, _DISTANCE_SUM + offset, load(position, _DISTANCE_SUM + offset) + distance)


@subroutine
def _pool(c0: Any, c1: Any, c2: Any, c3: Any, rows: int, pooled: Any) -> None:
    """Rectify the first `rows` codes, and add them to a map's maximum and sum."""
    zero = splat(0)
    peak = total = larger(c0, zero)
    if rows > 1:
        c1 = larger(c1, zero)
        peak, total = larger(peak, c1), total + c1
        if rows > 2:
            c2 = larger(c2, zero)
            peak, total = larger(peak, c2), total + c2
            if rows > 3:
                c3 = larger(c3, zero)
                peak, total = larger(peak, c3), total + c3
    store(pooled, 0, larger(peak, load(pooled, 0)))
    store(pooled, LANES, total + load(pooled, LANES))


@subroutine
def _add_block(value: Any, fresh: bool, out: Any, offset: int) -> None:
    store(out, offset, value if fresh else value + load(out, offset))


@subroutine
def _pool_blocks(c0: Any, c1: Any, c2: Any, c3: Any, rows: int, blocks: Any, offset: int) -> None:
    """Rectify the first `rows` codes, and add them to the sums of their blocks.

    `blocks` is (the first one's address, their side, the distance to the next one down, and
    whether this column is their first).
    """
    out, side, below, fresh = blocks
    zero = splat(0)
    c0, c1, c2, c3 = larger(c0, zero), larger(c1, zero), larger(c2, zero), larger(c3, zero)
    if side == STRIP:
        _add_block((c0 + c1) + (c2 + c3), fresh, out, offset)
    elif side == 2:
        _add_block(c0 + c1, fresh, out, offset)
        if rows > 2:
            _add_block(c2 + c3, fresh, out, offset + below)
    elif side == 1:
        store(out, offset, c0)
        if rows > 1:
            store(out, offset + below, c1)
        if rows > 2:
            store(out, offset + 2 * below, c2)
        if rows > 3:
            store(out, offset + 3 * below, c3)


@subroutine
def _code_position(
    tiles: Any,
    limits: Any,
    count: int,
    paired: bool,
    triangle: bool,
    bands: int,
    rows: int,
    position: Any,
    distances: Any,
    pooled: Any,
    blocks: Any,
) -> None:
    """Apply `count` filters, or mirror pairs of them, to four rows, and pool their codes."""
    depth = PATCH * bands
    sides = 2 if paired else 1
    split = EVEN_TAPS * bands if paired else depth
    inputs = advance(position, _INPUTS)
    for first in range(0, count, TILE_ROWS):
        tile = advance(tiles, first * POINTS * depth)
        for side in range(sides):
            start, stop = (split, depth) if side else (0, split)
            _multiply(
                tile, inputs, depth, start, stop, rows, advance(position, side * _ODD_PRODUCTS)
            )
        for row in range(min(TILE_ROWS, count - first)):
            products = advance(position, row * _PRODUCTS_SIZE)
            e0, e1, e2, e3 = restore_rows(products)
            o0 = o1 = o2 = o3 = splat(0)
            if paired:
                o0, o1, o2, o3 = restore_rows(advance(products, _ODD_PRODUCTS))
            for side in range(sides):
                index, sign = (first + row) * sides + side, splat(1 - 2 * side)
                r0, r1 = fma(sign, o0, e0), fma(sign, o1, e1)
                r2, r3 = fma(sign, o2, e2), fma(sign, o3, e3)
                upper, lower = splat(limits[2 * index]), splat(limits[2 * index + 1])
                if triangle:
                    out = advance(distances, index * _STRIP_SIZE)
                    _distance(r0, upper, position, 0, out)
                    _distance(r1, upper, position, LANES, out)
                    _distance(r2, upper, position, 2 * LANES, out)
                    if rows > 3:
                        _distance(r3, upper, position, 3 * LANES, out)
                else:
                    r0, r1 = r0 * load(position, _GAIN), r1 * load(position, _GAIN + LANES)
                    r2 = r2 * load(position, _GAIN + 2 * LANES)
                    r3 = r3 * load(position, _GAIN + 3 * LANES)
                    out = advance(pooled, index * 4 * LANES)
                    c0, c1, c2, c3 = r0 - upper, r1 - upper, r2 - upper, r3 - upper
                    _pool(c0, c1, c2, c3, rows, out)
                    _pool_blocks(c0, c1, c2, c3, rows, blocks, 2 * index * LANES)
                    c0, c1, c2, c3 = lower - r0, lower - r1, lower - r2, lower - r3
                    _pool(c0, c1, c2, c3, rows, advance(out, 2 * LANES))
                    _pool_blocks(c0, c1, c2, c3, rows, blocks, (2 * index + 1) * LANES)


@subroutine
def _pool_triangles(
    count: int, rows: int, with_sums: bool, position: Any, distances: Any, pooled: Any
) -> None:
    """Pool how much nearer each atom is than the mean atom."""
    share = splat(1 / count)
    sums = advance(position, _DISTANCE_SUM)
    # Rows past the cell's edge repeat the first, which changes no maximum.
    at1, at2, at3 = LANES * (rows > 1), 2 * LANES * (rows > 2), 3 * LANES * (rows > 3)
    m0, m1 = load(sums, 0) * share, load(sums, at1) * share
    m2, m3 = load(sums, at2) * share, load(sums, at3) * share
    for index in range(count):
        own = advance(distances, index * _STRIP_SIZE)
        c0, c1 = m0 - load(own, 0), m1 - load(own, at1)
        c2, c3 = m2 - load(own, at2), m3 - load(own, at3)
        out = advance(pooled, index * 2 * LANES)
        if with_sums:
            _pool(c0, c1, c2, c3, rows, out)
        else:
            store(out, 0, larger(larger(larger(c0, c1), larger(c2, c3)), load(out, 0)))


@kernel
def encode_lanes(
    pixels: np.ndarray,
    cell_rows: np.ndarray,
    cell_columns: np.ndarray,
    cell_height: int,
    cell_width: int,
    bands: int,
    tiles: np.ndarray,
    limits: np.ndarray,
    norm_tiles: np.ndarray,
    norm_spans: np.ndarray,
    triangle: bool,
    normalised: bool,
    variance_floor: float,
    paired: bool,
    with_sums: bool,
    scratch: np.ndarray,
    scratch_starts: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
    blocks: np.ndarray,
    first_map: int,
) -> None:
    """Encode cells into `out`, of shape (2·maps, lanes): each map's maxima, then its sums.

    Lane `cell·n + i` is a cell of image i of n. Each row ends with a spare vector, set to zero.
    `cell_rows` and `cell_columns` hold the offsets in an image of the pixels that each cell sees.
    The `triangle` code needs `norm_tiles`, and `limits[:, 0]` holds the atoms' squared
    lengths. The other code is the excess over each filter's upper and lower limit, as two maps.

    Only lanes `start` to `stop` are encoded. Unless `blocks` is empty, it is (vectors of lanes,
    rows, columns, maps, LANES), and gets each cell's sums over square blocks from `first_map` on.
    """
    window, transformed = pointer(scratch), advance(pointer(scratch), scratch_starts[0])
    position, distances = advance(window, scratch_starts[1]), advance(window, scratch_starts[2])
    cells, seen_rows, seen_columns = len(cell_rows), cell_rows.shape[1], cell_columns.shape[1]
    row_stride = seen_columns * LANES
    pooled, count = advance(window, scratch_starts[3]), len(pixels)
    for row in range(STRIP):
        store(position, _GAIN + row * LANES, splat(1))
    for offset in range(0, _GAIN, LANES):  # A skipped point must not leave NaN or subnormals.
        store(position, offset, splat(0))
    side = cell_width // blocks.shape[2] if len(blocks) else 0
    across = blocks.shape[3] * LANES
    below = blocks.shape[2] * across
    for first_lane in range(start, min(stop, count * cells), LANES):
        first_block = (first_lane - start) // LANES * blocks.shape[1] * below + first_map * LANES
        for lane in range(LANES):
            index = min(first_lane + lane, count * cells - 1)
            _gather(
                advance(pointer(pixels), index % count * pixels.shape[1]),
                advance(pointer(cell_rows), index // count * seen_rows),
                seen_rows,
                advance(pointer(cell_columns), index // count * seen_columns),
                seen_columns,
                normalised,
                advance(window, lane),
            )
        for row in range(len(out)):
            store(pooled, row * LANES, splat(0))
        for top in range(0, cell_height, STRIP):
            strip = advance(window, top * row_stride)
            rows = min(STRIP, cell_height - top)
            for offset in range(0, row_stride, LANES):
                transform_rows(advance(strip, offset), advance(transformed, offset), row_stride)
            for x in range(cell_width):
                left = x * bands * LANES
                if normalised:
                    gains = advance(position, _GAIN)
                    _measure_contrast(advance(strip, left), row_stride, bands, variance_floor, gains)
                inputs = advance(position, _INPUTS)
                _split_taps(advance(transformed, left), row_stride, bands, inputs)
                if triangle:
                    spans, depth = pointer(norm_spans), PATCH * bands
                    _measure_norms(
                        pointer(norm_tiles), spans, len(norm_tiles), depth, rows, position
                    )
                block = first_block + top // max(side, 1) * below + x // max(side, 1) * across
                _code_position(
                    pointer(tiles),
                    pointer(limits),
                    len(limits) // 2 if paired else len(limits),
                    paired,
                    triangle,
                    bands,
                    rows,
                    position,
                    distances,
                    pooled,
                    (advance(pointer(blocks), block), side, below, x % max(side, 1) == 0),
                )
                if triangle:
                    _pool_triangles(len(limits), rows, with_sums, position, distances, pooled)
        for row in range(len(out)):
            store(pointer(out), row * out.shape[1] + first_lane, load(pooled, row * LANES))
    if stop >= count * cells:
        for row in range(len(out)):
            store(pointer(out), (row + 1) * out.shape[1] - LANES, splat(0))
