"""TIFF files of any depth and any number of bands, through tifffile."""

import io
import math
from typing import Any
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from patchpool.errors import DataError
from patchpool.images.decoding import tiff_page
from patchpool.images.formats import check_dimensions
from patchpool.images.picture import (
    ORIENTATION_TAG,
    Picture,
    cast_pixels,
    full_value,
    missing_pixels,
    plain_pixels,
    upright_picture,
)

PLAIN_VALUES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_RECODED = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)


def open_tiff(source: Any) -> tifffile.TiffFile:
    """Open one file alone. tifffile would fill the planes that a set keeps elsewhere with zeros."""
    return tifffile.TiffFile(source, is_ome=False, is_mmstack=False, is_ndtiff=False)


def _full_series(file: tifffile.TiffFile) -> list[Any]:
    if not file.pages:
        raise DataError("it is truncated or holds no image")
    every = [each for each in file.series if not each.keyframe.is_mask]
    return [each for each in every if not each.keyframe.is_reduced] or every


def image_series(file: tifffile.TiffFile) -> list[Any]:
    """Find the largest image, which a thumbnail may come before, and any more bands of it."""
    every = _full_series(file)
    first = max(every, key=lambda each: each.keyframe.imagelength * each.keyframe.imagewidth)
    if file.pages.first.is_ome and (field := _ome_field(file, first.keyframe.index)):
        pages = [page for page in first.pages if page.index in field]
        if 0 < len(pages) < len(first.pages):
            shape, axes = (len(pages), *first.keyframe.shape), f"I{first.keyframe.axes}"
            return [tifffile.TiffPageSeries(pages, shape, first.dtype, axes)]
    if first.ndim > 2 or not has_band_pages(first):
        return [first]
    # Pages written one at a time each make a series of their own.
    return [each for each in every if (each.shape, each.dtype) == (first.shape, first.dtype)]


def _ome_field(file: tifffile.TiffFile, index: int) -> set[int]:
    """Number the pages of the OME image, such as one field of view, that has the page `index`."""
    try:
        root = ElementTree.fromstring(file.pages.first.description)
    except ElementTree.ParseError:
        return set()
    for image in root.iterfind("{*}Image"):
        pages = set[int]()
        for planes in image.iterfind("{*}Pixels/{*}TiffData"):
            if planes.findtext("{*}UUID") in (None, root.get("UUID")) or "UUID" not in root.attrib:
                first, usual = int(planes.get("IFD", 0)), 1 if "IFD" in planes.attrib else 2**32
                last = first + int(planes.get("PlaneCount", usual))
                pages.update(range(first, min(last, len(file.pages))))
        if index in pages:
            return pages
    return set()


def has_band_pages(series: Any) -> bool:
    """Whether each page is a band. A microscope's stack may have a palette, only for display."""
    page = series.keyframe
    if page.photometric == PHOTOMETRIC.PALETTE:
        return series.ndim > 2 and (series.kind in ("imagej", "shaped") or page.is_ome)
    return page.samplesperpixel == 1


def decode_tiff(content: bytes) -> Picture:
    """Decode a TIFF. Pillow takes any page whose colours are a palette's, YCbCr or Lab."""
    with open_tiff(io.BytesIO(content)) as file:
        series = image_series(file)
        page = series[0].keyframe
        ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > len(content):
            raise DataError("it is truncated")
        stacked = has_band_pages(series[0])
        used = sum(map(len, series)) if stacked else 1
        pages_left = sum(map(len, _full_series(file))) - used
        nodata, hidden = declared_no_data(page), _hidden_pixels(file, page, content)
        orientation = page.tags.valueof(ORIENTATION_TAG, 1)
        is_plain = stacked or page.photometric in PLAIN_VALUES or is_cmyk(page)
        # The value that is declared is the one stored, before any palette or inversion.
        is_recoded = nodata is not None and page.photometric in _RECODED
        if is_plain or is_recoded:
            stored = _read_bands(series if stacked else [page])
        if is_recoded:
            gaps, nodata = missing_pixels(stored, nodata, None), None
            hidden = gaps if hidden is None else gaps | hidden
        picture = _plain(stored, page, orientation) if is_plain else tiff_page(content, page.index)
    return picture._replace(
        nodata=nodata,
        hidden=None if hidden is None else upright_picture(hidden, orientation).pixels[..., 0] > 0,
        pages_left=pages_left,
    )


def _plain(stored: np.ndarray, page: tifffile.TiffPage, orientation: int) -> Picture:
    has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    return upright_picture(as_intensities(stored, page), orientation, has_alpha=has_alpha)._replace(
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        alpha_in_doubt=has_alpha and not is_cmyk(page),
    )


def declared_no_data(page: tifffile.TiffPage) -> float | None:
    """The value that GDAL's tag says is no data."""
    stated = page.tags.valueof("GDAL_NODATA")
    return float(stated.replace(",", ".")) if stated else None


def lerc_gaps(page: tifffile.TiffPage, segment: bytes) -> np.ndarray | None:
    """Mark the NaN pixels of a tile or strip. LERC keeps them in a mask, which tifffile drops."""
    if page.compression != COMPRESSION.LERC or page.dtype is None or page.dtype.kind != "f":
        return None
    valid = imagecodecs.lerc_decode(segment, masks=True)[1]
    return None if valid is None else valid.reshape(-1, *valid.shape[-2:]).min(axis=0) == 0


def _hidden_pixels(file: tifffile.TiffFile, page: Any, content: bytes) -> np.ndarray | None:
    """Mark the pixels that a mask page hides, or LERC's own masks."""
    size = page.imagelength, page.imagewidth
    for series in file.series:
        if series.keyframe.is_mask and series.keyframe.shape == size:
            return series.keyframe.asarray() == 0
    if page.compression != COMPRESSION.LERC:
        return None
    hidden = np.zeros(size, bool)
    segments = zip(page.dataoffsets, page.databytecounts, strict=True)
    for index, (start, length) in enumerate(segments):
        if length and (gaps := lerc_gaps(page, content[start : start + length])) is not None:
            top, left = page.decode(None, index)[1][2:4]
            part = hidden[top : top + len(gaps), left : left + gaps.shape[1]]
            part |= gaps[: len(part), : part.shape[1]]
    return hidden


def is_cmyk(page: tifffile.TiffPage) -> bool:
    """Tell whether a page holds amounts of the four printing inks."""
    inks = page.samplesperpixel - len(page.extrasamples)
    return page.photometric == PHOTOMETRIC.SEPARATED and inks == 4


def _read_bands(parts: list[Any]) -> np.ndarray:
    """Join series, or take one page, as (H, W, C)."""
    first = parts[0]
    shape, axes = first.shape, first.axes
    if axes == "QYX" and first.kind == "shaped" and is_bands_last(*shape):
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
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        white = {"u": 2 ** max(page.bitspersample, 8) - 1, "i": -1, "f": 1}[pixels.dtype.kind]
        shades = pixels[..., : pixels.shape[2] - len(page.extrasamples)]
        shades[...] = white - shades
    if is_cmyk(page):  # Pillow's formula; Pillow itself reads neither its alpha nor 16 bits.
        white = full_value(pixels.dtype)
        light = white - pixels[..., :4].astype(np.float32)
        colours = cast_pixels(light[..., :3] * light[..., 3:] / white, pixels.dtype)
        pixels = np.concatenate([colours, pixels[..., 4:]], axis=2)
    return pixels
