"""TIFF files of any depth and any number of bands, through tifffile."""

import io
import math
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from patchpool.errors import DataError
from patchpool.images.limits import check_dimensions
from patchpool.images.picture import (
    ORIENTATION_TAG,
    Picture,
    cast_pixels,
    full_value,
    plain_pixels,
    upright_picture,
)

PLAIN_VALUES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)


def decode_tiff(content: bytes) -> Picture | None:
    """Decode a TIFF, or return None if its colours (palette, YCbCr, Lab) are left to Pillow."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        if not file.pages:
            raise DataError("it is truncated or holds no image")
        page = file.pages.first
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > len(content):
            raise DataError("it is truncated")
        if page.photometric not in PLAIN_VALUES and not is_cmyk(page):
            return None
        pixels = as_intensities(_read_bands(file), page)
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
    picture = upright_picture(pixels, orientation, has_alpha=_ends_with_alpha(pixels, page))
    return picture._replace(premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples)


def is_cmyk(page: tifffile.TiffPage) -> bool:
    """Tell whether a page holds amounts of the four printing inks."""
    inks = page.samplesperpixel - len(page.extrasamples)
    return page.photometric == PHOTOMETRIC.SEPARATED and inks == 4


def _read_bands(file: tifffile.TiffFile) -> np.ndarray:
    """Return (H, W, C). Grey pages of one size are bands; of other pages, the first is taken."""
    first = file.series[0]
    parts: list[Any] = [first]
    if "S" in first.axes:
        parts = [first.keyframe]
    elif first.ndim == 2:  # Pages written one at a time each make a series of their own.
        parts = [s for s in file.series if (s.shape, s.dtype) == (first.shape, first.dtype)]
    shape, axes = parts[0].shape, parts[0].axes
    if first.kind == "shaped" and axes == "QYX" and is_bands_last(*shape):
        axes = "YXS"
    if first.dtype.kind not in "buif":
        raise DataError(f"its pixels are {first.dtype}, not real numbers")
    plane = axes.index("Y"), axes.index("X")
    height, width = shape[plane[0]], shape[plane[1]]
    bands = len(parts) * math.prod(shape) // max(height * width, 1)
    check_dimensions(height, width, bands, first.dtype.itemsize)
    arrays = [
        np.moveaxis(part.asarray(maxworkers=1), plane, (0, 1)).reshape(height, width, -1)
        for part in parts
    ]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=2)


def is_bands_last(pages: int, rows: int, columns: int) -> bool:
    """Spot an (H, W, C) array saved by a bare `tifffile.imwrite`, which makes each row a page."""
    return rows != columns and (pages == rows or columns < min(pages, rows))


def as_intensities(pixels: np.ndarray, page: tifffile.TiffPage) -> np.ndarray:
    """Spread 1, 2 and 4-bit samples over a byte, and turn amounts of ink into light."""
    pixels = plain_pixels(pixels)
    if page.bitspersample in (2, 4):
        pixels = pixels * np.uint8(255 // (2**page.bitspersample - 1))
    if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
        white = 2 ** max(page.bitspersample, 8) - 1
        shades = pixels[..., : pixels.shape[2] - len(page.extrasamples)]
        shades[...] = white - shades
    if is_cmyk(page):  # Pillow's formula; Pillow itself reads neither its alpha nor 16 bits.
        white = full_value(pixels.dtype)
        light = white - pixels[..., :4].astype(np.float32)
        colours = cast_pixels(light[..., :3] * light[..., 3:] / white, pixels.dtype)
        pixels = np.concatenate([colours, pixels[..., 4:]], axis=2)
    return pixels


def _ends_with_alpha(pixels: np.ndarray, page: tifffile.TiffPage) -> bool:
    if page.extrasamples not in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)):
        return False
    # Writers mark any fourth band as alpha by default. In deep data it is more often infrared
    # or a stain, which shows in that no pixel is opaque.
    return pixels.dtype == np.uint8 or pixels[..., -1].max() == full_value(pixels.dtype)
