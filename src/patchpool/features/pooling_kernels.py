"""From pooled maps to cells, and from cells to regions. Images lie along the vector lanes.

Cells are stored as (planes, cells, images), in float32 or packed into 16 bits. A *source* is the
run of planes that features are pooled from: (first plane, planes, kind).
"""

from typing import Any

import numpy as np

from patchpool.features.simd import LANES, advance, fma, larger, load, pointer, root, splat, store
from patchpool.jit import kernel, subroutine

MAX, MEAN = 0, 1


@kernel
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


@kernel
def pool_regions(
    cells: np.ndarray, features: np.ndarray, grid: int, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Pool features, each (first plane, planes, kind, top, left, bottom, right), into `out`.

    A feature is the mean of its region's value over the planes. `scratch` holds two rows.
    """
    width, stride = out.shape[1], cells.shape[2]
    merged, total = pointer(scratch), advance(pointer(scratch), width)
    for index in range(len(features)):
        first, planes, kind = features[index, 0], features[index, 1], features[index, 2]
        top, left = features[index, 3], features[index, 4]
        bottom, right = features[index, 5], features[index, 6]
        area, share = (bottom - top) * (right - left), splat(1 / planes)
        row = advance(pointer(out), index * width)
        for plane in range(first, first + planes):
            for y in range(top, bottom):
                for x in range(left, right):
                    cell = advance(pointer(cells), ((plane * grid + y) * grid + x) * stride)
                    is_first = y == top and x == left
                    for lane in range(0, width, LANES):
                        so_far = splat(0) if is_first else load(merged, lane)
                        store(merged, lane, merge(kind, so_far, load(cell, lane)))
            for lane in range(0, width, LANES):
                so_far = splat(0) if plane == first else load(total, lane)
                store(total, lane, fma(finish(kind, load(merged, lane), area), share, so_far))
        for lane in range(0, width, LANES):
            store(row, lane, load(total, lane))
