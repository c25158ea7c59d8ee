"""Resizing bytes and making them grey: Pillow's results exactly, several times as fast."""

from functools import lru_cache
from typing import Any

import numpy as np

from patchpool.jit import kernel, subroutine
from patchpool.simd import advance, aligned, pointer, transpose_matrix

WEIGHT_BITS = 22  # Of a filter's fixed-point weights.
_HALF = 1 << WEIGHT_BITS - 1
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow and JPEG
_RED, _GREEN, _BLUE = (round(weight * 2**16) for weight in LUMA_WEIGHTS)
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
    return spans, (weights * 2**WEIGHT_BITS + 0.5).astype(np.int32)


@subroutine
def _resize_down(source: Any, line: int, taps: Any, sums: np.ndarray, out: Any) -> None:
    """Resize lines of `line` bytes to another number of lines."""
    spans, weights = taps
    for y in range(len(spans)):
        first, target = advance(source, spans[y, 0] * line), advance(out, y * line)
        for at in range(line):
            sums[at] = _HALF
        for tap in range(spans[y, 1] - spans[y, 0]):
            own, weight = advance(first, tap * line), np.uint32(weights[y, tap])
            for at in range(line):
                sums[at] += np.uint32(own[at]) * weight
        for at in range(line):
            target[at] = sums[at] >> WEIGHT_BITS


@kernel
def resize_bytes(
    images: np.ndarray,
    across: tuple[np.ndarray, np.ndarray],
    down: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
    narrow: np.ndarray,
    turned: np.ndarray,
) -> None:
    """Resize (n, H, W·bands) into `out`, by `triangle_taps`: the width first, then the height.

    `narrow` and `turned` are scratch, from `resize_scratch`.
    """
    (count, height, line), short = images.shape, out.shape[2]
    bands, strip = short // len(across[0]), turned.shape[1]
    wide, resized = pointer(turned), advance(pointer(turned), line * strip)
    sums = np.empty(max(short, bands * strip), np.uint32)
    for image in range(count):
        for top in range(0, height, strip):
            rows = min(strip, height - top)
            source = advance(pointer(images), (image * height + top) * line)
            transpose_matrix(source, line, rows, line, wide, strip)
            _resize_down(wide, bands * strip, across, sums, resized)
            transpose_matrix(
                resized, strip, short, rows, advance(pointer(narrow), top * short), short
            )
        _resize_down(pointer(narrow), short, down, sums, pointer(out[image]))


def resize_scratch(height: int, line: int, short: int) -> tuple[np.ndarray, np.ndarray]:
    """Make room for resizing `height` lines of `line` bytes to lines of `short`."""
    turned = aligned((line + short, min(height, _STRIP)), np.uint8)
    return np.empty((height, short), np.uint8), turned


@kernel
def grey_bytes(colours: np.ndarray, out: np.ndarray) -> None:
    """Weigh each three of the flat `colours` by `LUMA_WEIGHTS`, in 16-bit fixed point."""
    for at in range(len(out)):
        red, green = np.uint32(colours[3 * at]), np.uint32(colours[3 * at + 1])
        blue = np.uint32(colours[3 * at + 2])
        out[at] = np.uint32(_RED * red + _GREEN * green + _BLUE * blue + 0x8000) >> 16
