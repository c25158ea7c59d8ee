"""The one resize: Pillow's antialiased bilinear filter, stretching to the size asked for."""

import numpy as np
from PIL import Image

from patchpool.images.picture import cast_pixels

# Pillow copies what it resizes, so it is given about this many values at a time.
_STRIP_VALUES = 2**21


def resize_pixels(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize (n, H, W, C) to (n, height, width, C) in the same type. A no-op returns its input."""
    count, old_height, old_width, bands = pixels.shape
    if (old_height, old_width) == (height, width):
        return pixels
    resized = np.empty((count, height, width, bands), pixels.dtype)
    step = max(1, _STRIP_VALUES // (max(old_height, height) * max(old_width, width) * bands))
    # Pillow takes colour bytes interleaved, and anything else one band at a time.
    colour = pixels.dtype == np.uint8 and bands == 3
    for start in range(0, count, step):
        for band in [slice(None)] if colour else range(bands):
            part = np.s_[start : start + step, :, :, band]
            resized[part] = cast_pixels(_resize_stack(pixels[part], height, width), pixels.dtype)
    return resized


def _resize_stack(stack: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize (n, H, W) or (n, H, W, 3).

    Changing the width of the images laid end to end, and then the height of them laid side by
    side, gives each the pixels it would get alone, in two calls for all.
    """
    count, old_height, old_width, *colour = stack.shape
    if count == 1 and stack.size <= _STRIP_VALUES:
        return _resize(stack[0], height, width)[None]
    rows = stack.reshape(count * old_height, old_width, *colour)
    strips = np.array_split(rows, min(len(rows), -(-rows.size // _STRIP_VALUES)))
    narrow = np.concatenate([_resize(strip, len(strip), width) for strip in strips])
    side_by_side = narrow.reshape(count, old_height, width, *colour).swapaxes(0, 1)
    done = _resize(side_by_side.reshape(old_height, count * width, *colour), height, count * width)
    return done.reshape(height, count, width, *colour).swapaxes(0, 1)


def _resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    image = np.ascontiguousarray(image, np.uint8 if image.dtype == np.uint8 else np.float32)
    resized = Image.fromarray(image)
    # Bytes are rounded between the axes, and Pillow's own order varies by size and by release.
    for size in ((width, resized.height), (width, height)):
        if size != resized.size:
            resized = resized.resize(size, Image.Resampling.BILINEAR)
    return np.asarray(resized)
