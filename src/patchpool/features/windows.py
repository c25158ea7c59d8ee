"""The pixels that the encoder sees: rows of sixteen cells, one in each lane, and their contrast."""

from typing import Any

from patchpool.features.winograd import PATCH, POINTS, TILE, load_four, store_four
from patchpool.jit import subroutine
from patchpool.simd import (
    LANES,
    advance,
    fma,
    lane_integers,
    larger,
    load,
    padded,
    pointer,
    prefetch,
    root,
    splat,
    store,
    transpose,
)

_LINE = POINTS * LANES
CONTRAST_SCRATCH = 2 * POINTS * _LINE


def window_length(cell_length: int) -> int:
    """Count the pixels that a cell's tiles see along one side."""
    return padded(cell_length, TILE) + PATCH - 1


@subroutine
def gather_row(pixels: Any, layout: Any, images: Any, cells: Any, y: int, out: Any) -> None:
    """Copy row `y` of each lane's cell to `out`, which has room for whole squares of vectors.

    `images` holds the offset of each lane's image, and `cells` its row of the `layout`'s tables.
    """
    rows, columns, runs = layout
    width, origins, starts = columns.shape[1], lane_integers(), lane_integers()
    last = pixels.size - (width + LANES - 1) // LANES * LANES
    # Read straight on, past the image's edges if need be, but never outside the array.
    for lane in range(LANES):
        starts[lane] = images[lane] + rows[cells[lane], y]
        origins[lane] = max(min(starts[lane] + runs[cells[lane], 0], last), 0)
    for x in range(0, width if last >= 0 else 0, LANES):
        transpose(advance(pointer(pixels), x), origins, advance(out, x * LANES), LANES)
    for lane in range(LANES):
        cell, row = cells[lane], advance(pointer(pixels), starts[lane])
        first, stop, own = runs[cell, 1], runs[cell, 2], advance(pointer(columns), cell * width)
        if not 0 <= starts[lane] + runs[cell, 0] <= last:
            first = stop
        ahead = images[lane] + rows[cell, min(y + TILE, rows.shape[1] - 1)] + runs[cell, 0]
        for x in range(0, width + LANES, LANES):
            prefetch(pointer(pixels), ahead + x)
        for x in range(first):
            out[x * LANES + lane] = row[own[x]]
        for x in range(stop, width):
            out[x * LANES + lane] = row[own[x]]


@subroutine
def _sum_fives(values: Any, stride: int) -> None:
    """Replace the first four of eight vectors by the sums of five, from each of them on."""
    v0, v1, v2, v3 = load_four(values, stride, splat(0))
    v4, v5, v6, v7 = load_four(advance(values, TILE * stride), stride, splat(0))
    early, late = (v1 + v2) + (v3 + v4), (v3 + v4) + (v5 + v6)
    store_four(values, 0, stride, (early + v0, early + v5, late + v2, late + v7))


@subroutine
def measure_contrast(window: Any, floor: float, sums: Any, gains: Any) -> None:
    """Store 1/sqrt(variance + floor) of each patch of a tile, column by column.

    `window` is as `transform_window` takes it, and `sums` is scratch.
    """
    upper, lower, row_stride, bands, anchor = window
    squares, share = advance(sums, POINTS * _LINE), splat(1 / (PATCH * PATCH * bands))
    for y in range(POINTS):
        row = advance(upper if y < TILE else lower, y % TILE * row_stride)
        for x in range(POINTS):
            total = square = splat(0)
            for band in range(bands):
                value = load(row, (x * bands + band) * LANES) - anchor
                total, square = total + value, fma(value, value, square)
            store(sums, y * _LINE + x * LANES, total)
            store(squares, y * _LINE + x * LANES, square)
    for y in range(2 * POINTS):
        _sum_fives(advance(sums, y * _LINE), LANES)
    for x in range(TILE):
        _sum_fives(advance(sums, x * LANES), _LINE)
        _sum_fives(advance(squares, x * LANES), _LINE)
        for y in range(TILE):
            mean = load(sums, y * _LINE + x * LANES) * share
            variance = larger(load(squares, y * _LINE + x * LANES) * share - mean * mean, splat(0))
            store(gains, (x * TILE + y) * LANES, splat(1) / root(variance + splat(floor)))
