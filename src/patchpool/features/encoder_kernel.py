"""The fused encoder: pixels in, pooled cells out, with no response map in between.

Each vector lane works on one cell of one image, so every step is the same in all lanes and a
single image still fills them. The kernel takes a tile of 4×4 patches at a time: it multiplies by
every filter, codes the responses, and adds the codes to the cell's maximum and sum. It can
also sum the moments of a covariance, while their blocks are still in the cache.
"""

import numpy as np

from patchpool.features.covariance_kernels import sum_moments
from patchpool.features.tile_codes import GAIN, INPUTS, TILE_SIZE, code_tile, mask_tile
from patchpool.features.windows import CONTRAST_SCRATCH, gather_row, measure_contrast, window_length
from patchpool.features.winograd import (
    POINTS,
    TILE,
    transform_window,
)
from patchpool.jit import vector_kernel
from patchpool.simd import (
    LANES,
    advance,
    lane_integers,
    load,
    padded,
    pointer,
    splat,
    store,
)


def scratch_sizes(cell_width: int, bands: int, maps: int, triangle: bool) -> list[int]:
    """Floats needed for eight rows of pixels, one tile, the distances and the pools."""
    return [
        POINTS * padded(window_length(cell_width) * bands) * LANES,
        INPUTS + max(POINTS**2 * bands * LANES, CONTRAST_SCRATCH),
        triangle * maps * TILE_SIZE,
        maps * 2 * LANES,
    ]


@vector_kernel
def encode_lanes(
    pixels: np.ndarray,
    cell_rows: np.ndarray,
    cell_columns: np.ndarray,
    runs: np.ndarray,
    cell: tuple[int, int],
    weights: np.ndarray,
    members: int,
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
    projection: tuple[np.ndarray, ...],
) -> None:
    """Encode cells into `out`, of shape (2·maps, lanes): each map's maxima, then its sums.

    Lane `cell·n + i` is a cell of image i of n. Each row ends with a spare vector, set to zero.
    `cell_rows` and `cell_columns` hold the offsets in an image of the pixels that each cell sees.
    A cell's row of `runs` is the offset of its first column, were there no edges to repeat, then
    the first and the last + 1 of its columns that lie within them.

    A row of `limits` is a filter's upper limit, its lower, and the sum of its weights. The code is
    the excess over each limit, as two maps. The first `normalised` filters see normalised patches.
    For the triangle code, the first `norm_filters` of the `weights` whiten a patch, and
    `limits[:, 0]` holds the atoms' squared lengths. For the threshold code it is None, and with
    several `members` to an orbit, `weights` holds only the first filter of each mirror pair.

    The kernel is compiled for one code, and for `len(few_bands)` bands unless that is zero.

    Only lanes `start` to `stop` are encoded. Unless `blocks` is empty, it is (vectors of lanes,
    rows, columns, maps, LANES), and gets each cell's sums over square blocks from `first_map` on.
    If `rooted`, it gets their roots, which take no time beside the products.

    With a `Projection`, the blocks' moments are summed whenever their rows are full or a cell ends,
    so `blocks` needs room for only one vector, and for a whole number of tiles' rows.
    """
    upper, tile = pointer(scratch), advance(pointer(scratch), scratch_starts[0])
    distances, pooled = advance(upper, scratch_starts[1]), advance(upper, scratch_starts[2])
    count, lanes, row_stride = len(pixels), len(pixels) * len(runs), scratch_starts[0] // POINTS
    lower, inputs = advance(upper, TILE * row_stride), advance(tile, INPUTS)
    bands = len(few_bands) or weights.shape[3]
    filters = weights, members, limits, normalised, bands, len(few_bands) > 0
    cells, images, layout = lane_integers(), lane_integers(), (cell_rows, cell_columns, runs)
    for at in range(0, INPUTS, LANES):  # A skipped point must not leave subnormals.
        store(tile, at, splat(0))
    side = cell[1] // blocks.shape[2] if len(blocks) else 0
    across = blocks.shape[3] * LANES
    down, shift = blocks.shape[2] * across, side >> 1  # Dividing by 1, 2 or 4 is that shift.
    held_rows = blocks.shape[1] * side or cell[0]
    for first_lane in range(start, min(stop, lanes), LANES):
        vector = 0 if len(blocks) < 2 else (first_lane - start) // LANES
        first_block = vector * blocks.shape[1] * down + first_map * LANES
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
            if top < 0:
                continue
            rows, held = min(TILE, cell[0] - top), top % held_rows
            for left in range(0, cell[1], TILE):
                at, shape = left * bands * LANES, (rows, min(TILE, cell[1] - left))
                # Normalised patches ignore brightness, and removing it early keeps float32 precise.
                anchor = load(lower, at + TILE * bands * LANES) if normalised else splat(0)
                window = advance(upper, at), advance(lower, at), row_stride, bands, anchor
                if normalised:
                    measure_contrast(window, variance_floor, inputs, advance(tile, GAIN))
                mask_tile(shape, tile)
                transform_window(window, inputs)
                block = first_block + (held >> shift) * down + (left >> shift) * across
                own_blocks = advance(pointer(blocks), block), side, across, down, rooted
                outputs = distances, own_blocks, pooled
                code_tile(filters, norm_filters, anchor, shape, tile, outputs)
            due = len(projection[0]) > 0 and (held + rows == held_rows or top + rows == cell[0])
            if norm_filters is None and due:  # The triangle code has none, and need not compile it.
                filled = ((held + rows) >> shift) * blocks.shape[2]
                sum_moments(pointer(blocks), filled, projection, first_lane, top > held)
        for row in range(len(out)):
            store(pointer(out), row * out.shape[1] + first_lane, load(pooled, row * LANES))
    if stop >= lanes:
        for row in range(len(out)):
            store(pointer(out), (row + 1) * out.shape[1] - LANES, splat(0))
