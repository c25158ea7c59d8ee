"""The pixels that the encoder sees: rows of sixteen cells, one in each lane, and their contrast."""

from typing import Any

from patchpool.features.winograd import PATCH, POINTS, TILE, load_four
from patchpool.jit import subroutine
from patchpool.simd import (
    LANES,
    advance,
    fma,
    larger,
    load,
    padded,
    pointer,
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
def gather_row(pixels: Any, starts: Any, columns: Any, cells: Any, run: Any, out: Any) -> None:
    """Copy one row of each lane's cell to `out`. This changes `starts`.

    `starts` says where each lane's row of pixels begins, and `columns[cells[lane]]` which of its
    values to take. Within the `run` of those, they lie side by side in every cell.
    """
    (first, stop), width = run, columns.shape[1]
    for lane in range(LANES):
        row, own = advance(pixels, starts[lane]), advance(pointer(columns), cells[lane] * width)
        for x in range(first):
            out[x * LANES + lane] = row[own[x]]
        for x in range(stop, width):
            out[x * LANES + lane] = row[own[x]]
        starts[lane] += own[first] - first
    for x in range(first, stop, LANES):
        left = min(x, stop - LANES)
        transpose(advance(pixels, left), starts, advance(out, left * LANES), LANES)


@subroutine
def _sum_fives(values: Any, stride: int) -> None:
    """Replace the first four of eight vectors by the sums of five, from each of them on."""
    v0, v1, v2, v3 = load_four(values, stride, splat(0))
    v4, v5, v6, v7 = load_four(advance(values, TILE * stride), stride, splat(0))
    early, late = (v1 + v2) + (v3 + v4), (v3 + v4) + (v5 + v6)
    for index, total in enumerate((early + v0, early + v5, late + v2, late + v7)):
        store(values, index * stride, total)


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
