"""Where the cells lie in an image, which rectangles of them are pooled, and their symmetries.

The flips and turns that a model can ignore act alike on atoms, cells and images.
"""

from functools import cache, lru_cache

import numpy as np

from patchpool.features.pooling_kernels import average_windows
from patchpool.features.winograd import PATCH

MAX_GRID = 8
MAX_LEVEL = 6
BLOCK_SIDES = (4, 2, 1)  # Those that divide the encoder's tile.

# Orbit sizes. Members come in mirror pairs: 2i + 1 is member 2i flipped left to right.
SYMMETRIES = {"none": 1, "mirror": 2, "right-angles": 8}

# The Hadamard transform of an orbit's values splits them into parts that flips and turns never
# mix: the group's irreducible representations. A part has one copy, or two that a quarter turn
# exchanges, and each copy lists its coefficients with their signs.
PARTS = {
    "none": [[[(0, 1)]]],
    "mirror": [[[(0, 1)]], [[(1, 1)]]],
    "right-angles": [
        *([[(coefficient, 1)]] for coefficient in (0, 3, 4, 7)),
        [[(2, 1), (6, 1)], [(1, 1), (5, -1)]],
    ],
}


def shrunk_length(length: int, level: int) -> int:
    """Length of an image's side after `level` halvings."""
    return max(length >> level, 1)


def halving_window(length: int) -> int:
    """Pixels averaged, two apart, to halve a side. Odd sides take three, to stay symmetric."""
    return min(2 + length % 2, length)


def halve(pixels: np.ndarray) -> np.ndarray:
    """Halve the height and width of (n, H, W, bands) float32 images."""
    count, height, width, bands = pixels.shape
    halved = np.empty((count, shrunk_length(height, 1), shrunk_length(width, 1), bands), np.float32)
    pixels = np.ascontiguousarray(pixels, np.float32)
    average_windows(pixels, halving_window(height), halving_window(width), halved)
    return halved


def image_levels(pixels: np.ndarray, band_axes: np.ndarray | None, last: int) -> list[np.ndarray]:
    """Reduce the bands of float32 images by any `band_axes`, and halve them up to level `last`."""
    levels = [pixels if band_axes is None else pixels @ band_axes]
    while len(levels) <= last:
        levels.append(halve(levels[-1]))
    return levels


def cell_spans(length: int, margin: int, grid: int, block: int = 1) -> tuple[np.ndarray, int]:
    """Cut one side of a response map into `grid` cells; return their starts and common size.

    `length` is the image's side, which is extended by `margin` at both ends. Cells overlap a
    little where the map does not divide evenly into cells of whole blocks, and always lie
    symmetrically.
    """
    positions = length + 2 * margin - PATCH + 1
    size = -(-positions // (grid * block)) * block
    size += (positions - size) % 2 * (grid % 2)
    # Rounded towards the middle, so that mirroring the first half leaves no gap there.
    starts = -(-np.arange(grid) * (positions - size) // max(grid - 1, 1))
    starts = np.minimum(starts, (positions - size) // 2)
    half = grid // 2
    starts[grid - half :] = positions - size - starts[:half][::-1]
    return starts, size


@lru_cache(maxsize=64)
def holding_cells(length: int, margin: int, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Give a cell that holds each position along a side of a map, and its place in that cell."""
    starts, size = cell_spans(length, margin, grid)
    positions = np.arange(starts[-1] + size)
    cells = np.searchsorted(starts, positions, side="right") - 1
    return cells, positions - starts[cells]


def block_fits(lengths: tuple[int, ...], margin: int, grid: int, block: int) -> bool:
    """Whether cells of whole blocks can lie symmetrically within maps of images of this size."""
    sizes = [cell_spans(length, margin, grid, block)[1] for length in lengths]
    return all(
        size % block == 0 and size <= length + 2 * margin - PATCH + 1
        for size, length in zip(sizes, lengths, strict=True)
    )


def region_masks(boxes: np.ndarray, grid: int, symmetry: str) -> np.ndarray:
    """The cells that each member of an orbit pools for each box: (boxes, members, grid, grid)."""
    inside = (boxes[:, :2, None] <= np.arange(grid)) & (np.arange(grid) < boxes[:, 2:, None])
    return orbits(inside[:, 0, :, None] & inside[:, 1, None, :], symmetry)


def region_shares(boxes: np.ndarray, grid: int, symmetry: str) -> np.ndarray:
    """Each cell's share in a box together with its flips and turns: (boxes, cells)."""
    counts = region_masks(boxes, grid, symmetry).sum(axis=1).reshape(len(boxes), grid * grid)
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def rectangles(grid: int) -> np.ndarray:
    """List every rectangle of cells as (top, left, bottom, right), ends excluded.

    Smaller ones come first, and the single cells, in reading order, before all.
    """
    spans = [(start, stop) for start in range(grid) for stop in range(start + 1, grid + 1)]
    boxes = [(top, left, bottom, right) for top, bottom in spans for left, right in spans]
    boxes.sort(key=lambda box: ((box[2] - box[0]) * (box[3] - box[1]), box))
    return np.array(boxes, np.int64)


def areas(boxes: np.ndarray) -> np.ndarray:
    """Count the cells in each rectangle."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def squares(grid: int, side: int, step: int | None = None) -> np.ndarray:
    """List the squares of `side` cells that lie `step` apart; by default they do not overlap."""
    starts = range(0, grid - side + 1, step or side)
    return np.array([(y, x, y + side, x + side) for y in starts for x in starts], np.int64)


def pyramid(grid: int) -> np.ndarray:
    """List the whole image, its quarters, their quarters and so on, down to the cells."""
    sides = {grid >> level for level in range(grid.bit_length()) if grid % (1 << level) == 0}
    return np.concatenate([squares(grid, side) for side in sorted(sides | {1}, reverse=True)])


def transform(array: np.ndarray, member: int, axes: tuple[int, int] = (1, 2)) -> np.ndarray:
    """View `array` turned or flipped, on its (row, column) `axes`, as an orbit's `member`."""
    if member & 4:
        array = array.swapaxes(*axes)
    if member & 2:
        array = np.flip(array, axes[0])
    return np.flip(array, axes[1]) if member & 1 else array


def orbits(atoms: np.ndarray, symmetry: str) -> np.ndarray:
    """Expand atoms (n, 5, 5, bands) into their orbits, (n, members, 5, 5, bands)."""
    return np.stack([transform(atoms, member) for member in range(SYMMETRIES[symmetry])], axis=1)


def permutations(shape: tuple[int, ...], symmetry: str) -> np.ndarray:
    """Give each member as an index: `a.ravel()[result[m]]` is `a` transformed as member m."""
    indices = np.arange(np.prod(shape)).reshape(1, *shape)
    return orbits(indices, symmetry).reshape(SYMMETRIES[symmetry], -1)
