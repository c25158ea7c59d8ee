"""Resizing bytes and making them grey: Pillow's results exactly, several times as fast."""

from functools import lru_cache

import numpy as np

from patchpool.jit import kernel, subroutine

WEIGHT_BITS = 22  # Of a filter's fixed-point weights.
_HALF = 1 << WEIGHT_BITS - 1
_STRIP = 128  # Rows that are turned on their side together, so that a resize across is vectorised.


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
def _resize_across(
    turned: np.ndarray,
    spans: np.ndarray,
    weights: np.ndarray,
    bands: int,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Resize a strip of rows that lie on their side, with four bytes of a row in each word."""
    out[:], rows = 0, turned.shape[1]
    for byte in range(len(spans) * bands):
        x, band = divmod(byte, bands)
        for y in range(rows):
            sums[y] = _HALF
        for tap in range(spans[x, 1] - spans[x, 0]):
            source, weight = (spans[x, 0] + tap) * bands + band, np.uint32(weights[x, tap])
            word, shift = np.uintp(source >> 2), np.uint32(8 * (source & 3))
            for y in range(rows):
                sums[y] += np.uint32(np.uint32(turned[word, y] >> shift) & np.uint32(255)) * weight
        word, shift = np.uintp(byte >> 2), np.uint32(8 * (byte & 3))
        for y in range(rows):
            out[word, y] |= np.uint32(np.uint32(sums[y] >> WEIGHT_BITS) << shift)


@kernel
def resize_bytes(
    images: np.ndarray,
    across: tuple[np.ndarray, np.ndarray],
    down: tuple[np.ndarray, np.ndarray],
    out: np.ndarray,
) -> None:
    """Resize (n, H, W·bands) into `out`, by `triangle_taps`: the width first, then the height."""
    (count, height, line), short = images.shape, out.shape[2]
    wide, narrow = np.zeros(line // 4 + 1, np.uint32), np.empty((height, short // 4 + 1), np.uint32)
    wide_bytes, narrow_bytes = wide.view(np.uint8), narrow.view(np.uint8)
    turned = np.zeros((len(wide), _STRIP), np.uint32)
    resized = np.empty((narrow.shape[1], _STRIP), np.uint32)
    sums = np.empty(max(short, _STRIP), np.uint32)
    for image in range(count):
        for top in range(0, height, _STRIP):
            rows = min(_STRIP, height - top)
            for y in range(rows):
                source = images[image, top + y]
                for at in range(line):
                    wide_bytes[at] = source[at]
                for at in range(len(wide)):
                    turned[at, y] = wide[at]
            _resize_across(turned, across[0], across[1], short // len(across[0]), sums, resized)
            for y in range(rows):
                target = narrow[top + y]
                for at in range(len(target)):
                    target[at] = resized[at, y]
        for y in range(out.shape[1]):
            sums[:] = _HALF
            for tap in range(down[0][y, 1] - down[0][y, 0]):
                source, weight = narrow_bytes[down[0][y, 0] + tap], np.uint32(down[1][y, tap])
                for at in range(short):
                    sums[at] += np.uint32(source[at]) * weight
            for at in range(short):
                out[image, y, at] = sums[at] >> WEIGHT_BITS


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
