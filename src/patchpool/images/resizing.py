"""The one resize: Pillow's antialiased bilinear filter, stretching to the size asked for."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from patchpool.images.byte_kernels import read_only, resize_buffers, resize_bytes, triangle_taps
from patchpool.images.picture import cast_pixels

# Pillow copies what it resizes, so it is given about this many values at a time.
_STRIP_VALUES = 2**21


def resize_pixels(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize (n, H, W, C) to (n, height, width, C) in the same type. A no-op returns its input."""
    count, old_height, old_width, bands = pixels.shape
    if (old_height, old_width) == (height, width):
        return pixels
    if pixels.dtype == np.uint8:
        taps = triangle_taps(old_width, width), triangle_taps(old_height, height)
        lines = read_only(pixels).reshape(count, old_height, old_width * bands)
        size = count * height * width * bands
        flat, *scratch = resize_buffers(size, *lines.shape[1:], width * bands)
        resize_bytes(lines, *taps, flat, *scratch)
        return flat[:size].reshape(count, height, width, bands)
    resized = np.empty((count, height, width, bands), pixels.dtype)
    step = max(1, _STRIP_VALUES // (max(old_height, height) * max(old_width, width)))
    for start, band in np.ndindex(-(-count // step), bands):
        part = np.s_[start * step : (start + 1) * step, :, :, band]
        resized[part] = cast_pixels(_resize_stack(pixels[part], height, width), pixels.dtype)
    return resized


def frame_margins(
    size: Sequence[int], frame: tuple[int, int], height: int, width: int
) -> tuple[int, int]:
    """The rows and columns that an image of `size` leaves on each side of a resized `frame`."""
    shares = np.divide(size, frame)
    shares /= max(shares.max(), 1)
    # Equal margins on both sides, so that flips still change nothing.
    sides = np.array([height, width])
    top, left = np.minimum(np.rint((1 - shares) * sides / 2), (sides - 1) // 2)
    return int(top), int(left)


def resize_in_frame(
    pixels: np.ndarray, frame: tuple[int, int], height: int, width: int, black: np.ndarray
) -> np.ndarray:
    """Resize images as if they were centred in a larger `frame`. Any that overflow it shrink."""
    top, left = frame_margins(pixels.shape[1:3], frame, height, width)
    framed = np.empty((len(pixels), height, width, len(black)), pixels.dtype)
    framed[...] = cast_pixels(black, pixels.dtype)
    inner = resize_pixels(pixels, height - 2 * top, width - 2 * left)
    framed[:, top : height - top, left : width - left] = inner
    return framed


def _resize_stack(stack: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize (n, H, W) in float32.

    Changing the width of the images laid end to end, and then the height of them laid side by
    side, gives each the pixels it would get alone, in two calls for all.
    """
    count, old_height, old_width = stack.shape
    rows = stack.reshape(count * old_height, old_width)
    strips = np.array_split(rows, min(len(rows), -(-rows.size // _STRIP_VALUES)))
    narrow = np.concatenate([_resize(strip, len(strip), width) for strip in strips])
    side_by_side = narrow.reshape(count, old_height, width).swapaxes(0, 1)
    done = _resize(side_by_side.reshape(old_height, count * width), height, count * width)
    return done.reshape(height, count, width).swapaxes(0, 1)


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    floats = Image.fromarray(np.ascontiguousarray(image, np.float32))
    return np.asarray(floats.resize((width, height), Image.Resampling.BILINEAR))
