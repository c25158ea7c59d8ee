"""A decoded image, and the steps that make it what a viewer shows."""

from typing import NamedTuple

import numpy as np

ORIENTATION_TAG = 274

# For each EXIF orientation: whether to swap the axes, then the steps along rows and columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Draft(NamedTuple):
    """How little of an image will do. The JPEG decoder saves most of its work by it."""

    side: int
    grey: bool = False


class Picture(NamedTuple):
    """Upright pixels (H, W, C). `size` is the full (height, width), even after a draft."""

    pixels: np.ndarray
    size: tuple[int, int]
    has_alpha: bool = False
    premultiplied: bool = False

    def flattened(
        self, band_numbers: tuple[int, ...] | None = None, backdrop: float = 1
    ) -> np.ndarray:
        """Lay the image on a grey, by default white, unless `band_numbers` asks for its alpha."""
        if not self.has_alpha or self.pixels.shape[2] in (band_numbers or ()):
            return self.pixels
        colours, alpha = self.pixels[..., :-1], self.pixels[..., -1:]
        white = full_value(alpha.dtype)
        if alpha.min() == white:
            return colours
        opacity = alpha / np.float32(white)
        laid = colours * (np.float32(1) if self.premultiplied else opacity)
        laid += white * backdrop * (1 - opacity)
        return cast_pixels(laid, colours.dtype)


def upright_picture(
    pixels: np.ndarray,
    orientation: int = 1,
    *,
    size: tuple[int, int] | None = None,
    has_alpha: bool = False,
) -> Picture:
    """Turn stored pixels, (H, W) or (H, W, C), as their EXIF orientation asks."""
    pixels = plain_pixels(pixels if pixels.ndim == 3 else pixels[..., None])
    height, width = size or pixels.shape[:2]
    if orientation in _TURNS:
        swap, row_step, column_step = _TURNS[orientation]
        if swap:
            pixels, height, width = pixels.swapaxes(0, 1), width, height
        pixels = pixels[::row_step, ::column_step]
    return Picture(pixels, (height, width), has_alpha)


def plain_pixels(pixels: np.ndarray) -> np.ndarray:
    """Make 1-bit pixels black and white bytes, and the byte order the machine's."""
    if pixels.dtype.kind == "b":
        return pixels * np.uint8(255)
    return pixels if pixels.dtype.isnative else pixels.astype(pixels.dtype.newbyteorder("="))


def full_value(dtype: np.dtype) -> int:
    """Return the value that means white, or opaque, in a file of this type."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def cast_pixels(pixels: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    """Convert to `dtype`, rounding and saturating where it is an integer type."""
    dtype = np.dtype(dtype)
    if dtype.kind != "f" and not np.can_cast(pixels.dtype, dtype):
        bounds = np.iinfo(dtype)
        pixels = np.rint(pixels, dtype=np.result_type(pixels, np.float32)).clip(
            bounds.min, bounds.max
        )
    return pixels.astype(dtype, copy=False)
