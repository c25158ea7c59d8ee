"""The inner loop of grafting, over one shard whose images lie along the vector lanes."""

import numpy as np

from patchpool.features.pooling_kernels import finish, merge
from patchpool.jit import kernel
from patchpool.simd import LANES, TILE_ROWS, advance, fma, load, pointer, splat, store
from patchpool.training.head.kernels import dot_tile


@kernel
def scan_candidates(
    cells: np.ndarray,
    sources: np.ndarray,
    merges: np.ndarray,
    regions: np.ndarray,
    squared: bool,
    residuals: np.ndarray,
    table: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Correlate every region of every source with the residuals, storing no candidate.

    `table` starts with a plane's cells, and each row of `merges` appends the union of two of its
    entries. A row of `regions` is (entry, area). `sources` rows are (first plane, planes, kind).
    `out` is (sources·regions + TILE_ROWS, outputs), and `scratch` has a row for each region.
    """
    _, cell_count, cell_stride = cells.shape
    outputs, width = residuals.shape
    entries, rows, stride = pointer(table), pointer(scratch), scratch.shape[1]
    for source in range(len(sources)):
        first, planes, kind = sources[source, 0], sources[source, 1], sources[source, 2]
        share = splat(1 / planes)
        for lane in range(0, width, LANES):
            for plane in range(planes):
                packed = advance(pointer(cells), (first + plane) * cell_count * cell_stride + lane)
                for cell in range(cell_count):
                    store(entries, cell * LANES, load(packed, cell * cell_stride))
                for step in range(len(merges)):
                    left = load(entries, merges[step, 0] * LANES)
                    right = load(entries, merges[step, 1] * LANES)
                    store(entries, (cell_count + step) * LANES, merge(kind, left, right))
                for region in range(len(regions)):
                    merged = load(entries, regions[region, 0] * LANES)
                    at = region * stride + lane
                    so_far = load(rows, at) if plane else splat(0)
                    value = fma(finish(kind, merged, regions[region, 1]), share, so_far)
                    store(rows, at, value * value if squared and plane == planes - 1 else value)
        for region in range(0, len(regions), TILE_ROWS):
            products = advance(pointer(out), (source * len(regions) + region) * outputs)
            tile = advance(rows, region * stride)
            dot_tile(tile, stride, pointer(residuals), outputs, width, products)
