"""Resizing bytes and making them grey: Pillow's results exactly, several times as fast."""

from functools import lru_cache
from typing import Any

import numpy as np

from patchpool.jit import kernel, subroutine, vector_kernel
from patchpool.simd import (
    BYTE_RUN,
    LANES,
    advance,
    aligned,
    pointer,
    prefetch,
    transpose_matrix,
    weigh_bytes,
)

WEIGHT_BITS = 22  # Of a filter's fixed-point weights.
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R 601, as in Pillow and JPEG
_RED, _GREEN, _BLUE = (round(weight * 2**16) for weight in LUMA_WEIGHTS)
_STRIP = 64  # Rows that are turned on their side together, so that a resize across is vectorised.
_CACHE_LINE = 64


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
def _resize_down(source: Any, line: int, taps: Any, out: Any, ahead: Any, lines: int) -> None:
    """Resize lines of `line` bytes to another number of lines. This overruns both by BYTE_RUN.

    Meanwhile, so many cache `lines` are fetched from `ahead` for each line that is written.
    """
    spans, weights = taps
    for y in range(len(spans)):
        first, count = advance(source, spans[y, 0] * line), spans[y, 1] - spans[y, 0]
        own, target = advance(pointer(weights), y * weights.shape[1]), advance(out, y * line)
        for at in range(y * lines, (y + 1) * lines):
            prefetch(ahead, at * _CACHE_LINE)
        for at in range(0, line, BYTE_RUN):
            weigh_bytes(advance(first, at), line, own, count, WEIGHT_BITS, advance(target, at))


@vector_kernel
def resize_bytes(
    images: np.ndarray,
    across: tuple[np.ndarray, np.ndarray],
    down: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
    narrow: np.ndarray,
    turned: np.ndarray,
) -> None:
    """Resize (n, H, W·bands) by `triangle_taps`: the width first, then the height.

    The other arrays come from `resize_buffers`.
    """
    (count, height, line), short = images.shape, narrow.shape[1]
    width, most = len(across[0]), turned.shape[1]
    bands, lines = short // width, most * line // _CACHE_LINE // width + 1
    wide, resized = pointer(turned), advance(pointer(turned), line * most)
    for image in range(count):
        for top in range(0, height, most):
            rows = min(most, height - top)
            strip, source = min((rows + LANES - 1) & -LANES, most), (image * height + top) * line
            transpose_matrix(advance(pointer(images), source), line, rows, line, wide, strip)
            ahead = advance(pointer(images), source + rows * line)
            _resize_down(wide, bands * strip, across, resized, ahead, lines)
            target = advance(pointer(narrow), top * short)
            transpose_matrix(resized, strip, short, rows, target, short)
        target = advance(pointer(out), image * len(down[0]) * short)
        _resize_down(pointer(narrow), short, down, target, pointer(images), 0)


def resize_buffers(size: int, height: int, line: int, short: int) -> tuple[np.ndarray, ...]:
    """Make room for a result of `size` bytes, and for narrowing `height` lines to `short` ones."""
    shapes = (height, short), (line + short, min(height, _STRIP))
    scratch = (aligned((rows + BYTE_RUN // each + 1, each), np.uint8) for rows, each in shapes)
    return np.empty(size + BYTE_RUN, np.uint8), *scratch


@kernel
def grey_bytes(colours: np.ndarray, out: np.ndarray) -> None:
    """Weigh each three of the flat `colours` by `LUMA_WEIGHTS`, in 16-bit fixed point."""
    for at in range(len(out)):
        red, green = np.uint32(colours[3 * at]), np.uint32(colours[3 * at + 1])
        blue = np.uint32(colours[3 * at + 2])
        out[at] = np.uint32(_RED * red + _GREEN * green + _BLUE * blue + 0x8000) >> 16
