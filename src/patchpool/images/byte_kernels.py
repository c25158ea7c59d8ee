"""Resizing bytes and making them grey: Pillow's results exactly, several times as fast."""

from functools import lru_cache

import numpy as np

from patchpool.jit import kernel, subroutine

_BITS = 22  # Of a filter's fixed-point weights.
_STRIP = 64  # Rows that are turned on their side together, so that a resize across is vectorised.


def read_only(pixels: np.ndarray) -> np.ndarray:
    """View pixels in the one form that the kernels are compiled for."""
    view = np.ascontiguousarray(pixels).view()
    view.flags.writeable = False
    return view


@lru_cache(maxsize=256)
def triangle_taps(length: int, resized: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each resized pixel's first and last + 1 source pixels, and its fixed-point weights."""
    scale = length / resized
    reach, centres = max(scale, 1), (np.arange(resized) + 0.5) * scale
    spans = (centres[:, None] + [-reach, reach] + 0.5).astype(np.int64).clip(0, length)
    sources = spans[:, :1] + np.arange(np.ptp(spans, axis=1).max())
    weights = (1 - np.abs((sources - centres[:, None] + 0.5) * (1 / reach))).clip(0)
    weights *= sources < spans[:, 1:]
    weights /= np.cumsum(weights, axis=1)[:, -1:]
    return spans, (weights * 2**_BITS + 0.5).astype(np.int32)


@subroutine
def _blend(rows: np.ndarray, first: int, step: int, weights: np.ndarray, sums: np.ndarray) -> None:
    """Store the rounded, weighted sum of every `step`th row from `first`."""
    sums[:] = 1 << _BITS - 1
    for tap in range(len(weights)):
        row, weight = rows[first + tap * step], weights[tap]
        for at in range(len(sums)):
            sums[at] += np.int32(row[at]) * weight
    for at in range(len(sums)):
        sums[at] = min(sums[at] >> _BITS, 255)


@kernel
def resize_bytes(
    images: np.ndarray,
    across: tuple[np.ndarray, np.ndarray],
    down: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Resize (n, H, W·bands) into `out`, by `triangle_taps`: the width first, then the height."""
    count, height, line = images.shape
    bands = out.shape[2] // len(across[0])
    turned, narrow = np.zeros((line, _STRIP), np.uint8), np.empty((height, out.shape[2]), np.uint8)
    column, row = np.empty(_STRIP, np.int32), np.empty(out.shape[2], np.int32)
    for image in range(count):
        for top in range(0, height, _STRIP):
            rows = min(_STRIP, height - top)
            for start in range(0, line, _STRIP):
                for y in range(rows):
                    source, target = (
                        images[image, top + y, start : start + _STRIP],
                        turned[start:, y],
                    )
                    for at in range(len(source)):
                        target[at] = source[at]
            for x in range(len(across[0])):
                first, stop = across[0][x]
                for band in range(bands):
                    _blend(
                        turned, first * bands + band, bands, across[1][x, : stop - first], column
                    )
                    target = narrow[top:, x * bands + band]
                    for y in range(rows):
                        target[y] = column[y]
        for y in range(out.shape[1]):
            first, stop = down[0][y]
            _blend(narrow, first, 1, down[1][y, : stop - first], row)
            for at in range(len(row)):
                out[image, y, at] = row[at]


@kernel
def grey_bytes(colours: np.ndarray, out: np.ndarray) -> None:
    """Weigh each three of the flat `colours` by ITU-R 601, in 16-bit fixed point."""
    for at in range(len(out)):
        red, green, blue = (
            np.uint32(colours[3 * at]),
            np.uint32(colours[3 * at + 1]),
            np.uint32(colours[3 * at + 2]),
        )
        out[at] = np.uint32(19595 * red + 38470 * green + 7471 * blue + 0x8000) >> 16
