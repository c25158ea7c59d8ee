"""From pooled maps to cells, and from cells to regions. Images lie along the vector lanes.

Cells are stored as (planes, cells, images), in float32 or packed into 16 bits. A *source* is the
run of planes that features are pooled from: (first plane, planes, kind).
"""

from typing import Any

import numpy as np

from patchpool.jit import subroutine, vector_kernel
from patchpool.simd import (
    LANES,
    advance,
    fma,
    larger,
    load,
    pointer,
    root,
    splat,
    store,
    transpose_matrix,
)

MAX, MEAN, COVARIANCE = 0, 1, 2  # A covariance's entry is one cell, and so is its own maximum.


@vector_kernel
def collect_cells(
    pooled: np.ndarray,
    count: int,
    planes: np.ndarray,
    cell_orders: np.ndarray,
    map_stride: int,
    positions: int,
    cells: np.ndarray,
    first_plane: int,
    first_image: int,
) -> None:
    """Write one vector of images' cells, undoing each orbit member's flip or turn.

    A row of `planes` is (row of `pooled`, first member, members averaged, kind).
    """
    source, out = pointer(pooled), advance(pointer(cells), first_image)
    _, cell_count, width = cells.shape
    for plane in range(len(planes)):
        row, member, members = planes[plane, 0], planes[plane, 1], planes[plane, 2]
        share = splat(1 / (members * positions) if planes[plane, 3] == MEAN else 1)
        for cell in range(cell_count):
            total = splat(0)
            for step in range(members):
                start = (row + step * map_stride) * pooled.shape[1]
                total = total + load(source, start + cell_orders[member + step, cell] * count)
            store(out, ((first_plane + plane) * cell_count + cell) * width, total * share)


@subroutine
def merge(kind: int, left: Any, right: Any) -> Any:
    """Pool two disjoint regions: the larger maximum, or the sum of the sums."""
    return left + right if kind == MEAN else larger(left, right)


@subroutine
def finish(kind: int, merged: Any, area: int) -> Any:
    """Turn a merged region into its value. Means are rooted, which evens out their spread."""
    return root(merged * splat(1 / area)) if kind == MEAN else merged


@vector_kernel
def pool_regions(cells: np.ndarray, features: np.ndarray, grid: int, out: np.ndarray) -> None:
    """Pool features, each (first plane, planes, kind, top, left, bottom, right), into `out`.

    A feature is the mean of its region's value over the planes.
    """
    width, stride = out.shape[1], cells.shape[2]
    for index in range(len(features)):
        first, planes, kind = features[index, 0], features[index, 1], features[index, 2]
        top, left = features[index, 3], features[index, 4]
        columns = features[index, 6] - left
        area, share = (features[index, 5] - top) * columns, splat(1 / planes)
        corner = advance(pointer(cells), ((first * grid + top) * grid + left) * stride)
        for lane in range(0, width, LANES):
            total = splat(0)
            for plane in range(planes):
                # One flat loop: nested ones this short spend their time on mispredicted branches.
                merged, cell, column = splat(0), plane * grid * grid, 0
                for _ in range(area):
                    merged = merge(kind, merged, load(corner, cell * stride + lane))
                    wraps = column == columns - 1
                    cell, column = cell + 1 + wraps * (grid - columns), (column + 1) * (not wraps)
                total = fma(finish(kind, merged, area), share, total)
            store(pointer(out), index * width + lane, total)


@vector_kernel
def lanes_to_rows(features: np.ndarray, out: np.ndarray) -> None:
    """Transpose (features, LANES) into `out`, of shape (LANES, features)."""
    transpose_matrix(pointer(features), LANES, len(features), LANES, pointer(out), len(features))


@subroutine
def _sum_row(first: Any, step: int, count: int) -> Any:
    return first[0] + first[step] + first[2 * step] if count > 2 else first[0] + first[step]


@vector_kernel
def average_windows(pixels: np.ndarray, rows: int, columns: int, out: np.ndarray) -> None:
    """Fill `out` with the means of windows that lie two apart in images (n, H, W, bands).

    A window has up to three `rows` and `columns`. A single one is counted twice.
    """
    count, height, width, bands = out.shape
    line, share = pixels.shape[2] * bands, np.float32(1 / (max(rows, 2) * max(columns, 2)))
    down, across, target = line * (rows > 1), bands * (columns > 1), pointer(out)
    for image in range(count):
        for y in range(height):
            source = advance(pointer(pixels), (image * pixels.shape[1] + 2 * y) * line)
            for band in range(bands):
                for at in range(band, width * bands, bands):
                    corner = advance(source, 2 * at - band)
                    total = _sum_row(corner, across, columns)
                    total += _sum_row(advance(corner, down), across, columns)
                    if rows > 2:
                        total += _sum_row(advance(corner, 2 * down), across, columns)
                    target[at] = total * share
            target = advance(target, width * bands)
