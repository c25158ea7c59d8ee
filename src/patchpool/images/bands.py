"""Choosing bands, and passing between grey and colour."""

import operator
from collections.abc import Sequence

import numpy as np

from patchpool.errors import DataError, OptionError
from patchpool.images.byte_kernels import LUMA_WEIGHTS, grey_bytes, read_only
from patchpool.images.picture import cast_pixels
from patchpool.messages import counted


def is_grey(pixels: np.ndarray) -> bool:
    """Say whether these are colour pixels, (..., 3), whose three bands are all equal."""
    return pixels.shape[-1] == 3 and all(
        np.array_equal(pixels[..., 0], pixels[..., band]) for band in (1, 2)
    )


def checked_band_numbers(bands: Sequence[int] | None) -> tuple[int, ...] | None:
    """Validate the `bands` option."""
    if bands is None:
        return None
    try:
        numbers = tuple(map(operator.index, bands))
    except TypeError:
        numbers = ()
    if not numbers or min(numbers) < 1 or len(set(numbers)) < len(numbers):
        raise OptionError(f"`bands` takes different band numbers, counted from 1, not {bands}")
    return numbers


def choose_bands(
    pixels: np.ndarray, source_bands: int, band_numbers: tuple[int, ...] | None
) -> np.ndarray:
    """Keep the chosen bands of (n, H, W, C), which should have `source_bands` of them.

    Grey for colour, or colour for grey, passes unchanged, and is converted later.
    """
    found = pixels.shape[3]
    if {found, source_bands} == {1, 3}:
        return pixels
    if found != source_bands:
        hint = ""
        if pixels.shape[1] == source_bands:
            hint = "; if it has channels first, move them last"
        elif found == 4 and source_bands in (1, 3):
            hint = "; if the fourth is alpha, drop it or pass a Pillow image"
        raise DataError(
            f"it has {counted(found, 'band')}, but the training images have {source_bands}{hint}"
        )
    return pixels[..., [number - 1 for number in band_numbers]] if band_numbers else pixels


def luma(pixels: np.ndarray) -> np.ndarray:
    """Make colour, (n, H, W, 3), grey."""
    if pixels.dtype == np.uint8:
        grey = np.empty((*pixels.shape[:3], 1), np.uint8)
        grey_bytes(read_only(pixels).reshape(-1), grey.reshape(-1))
        return grey
    red, green, blue = (pixels[..., [band]] * np.float64(LUMA_WEIGHTS[band]) for band in range(3))
    return cast_pixels(red + green + blue, pixels.dtype)
