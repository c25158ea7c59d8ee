"""Reading a window of a TIFF, by decoding only the tiles or strips that it touches."""

import math
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC

from patchpool.errors import DataError
from patchpool.images.entries import FileEntry
from patchpool.images.formats import TIFF_SIGNATURES, check_dimensions
from patchpool.images.picture import ORIENTATION_TAG
from patchpool.images.tiff import (
    PLAIN_VALUES,
    as_intensities,
    has_band_pages,
    image_series,
    is_bands_last,
    is_cmyk,
    lerc_gaps,
    open_tiff,
)
from patchpool.images.windows import Window
from patchpool.threads import run_in_threads


def open_if_tiff(path: Path) -> AbstractContextManager[tifffile.TiffFile | None]:
    """Open a file if it is a TIFF. If it is missing, decoding it will say so."""
    is_tiff = path.is_file() and FileEntry.at(str(path)).head(4) in TIFF_SIGNATURES
    return open_tiff(path) if is_tiff else nullcontext()


def tiff_windows(
    file: tifffile.TiffFile | None,
    threads: int = 1,
    *,
    as_stored: bool = False,
    more_pixels_than: int = 0,
) -> "TiffWindows | None":
    """Prepare any TIFF that can be read by windows. It must be upright, unless `as_stored`."""
    if file is None or not (pages := _band_pages(file)):
        return None
    page = pages[0].keyframe
    is_upright = as_stored or page.tags.valueof(ORIENTATION_TAG, 1) == 1
    is_large = page.imagelength * page.imagewidth > more_pixels_than
    return TiffWindows(file, pages, threads) if is_upright and is_large else None


def _band_pages(file: tifffile.TiffFile) -> list[Any]:
    """List the pages that hold the image's bands, or none if it cannot be read by windows."""
    series = image_series(file)
    page, first = series[0].keyframe, series[0]
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_known = page.photometric in (*PLAIN_VALUES, PHOTOMETRIC.PALETTE) or is_cmyk(page)
    if not (is_known or is_jpeg) or page.imagedepth > 1 or first.dtype.kind not in "buif":
        return []
    if first.ndim == 2 or not has_band_pages(first):
        return [each.keyframe for each in series]
    rows_as_pages = first.kind == "shaped" and first.axes == "QYX" and is_bands_last(*first.shape)
    return [] if rows_as_pages or first.is_truncated else list(first.pages)


class TiffWindows:
    """The pixels of an open TIFF.

    Attributes
    ----------
    block
        The height and width of the least that can be read.
    pixel_bytes
        The size of a pixel, with all its bands.
    """

    def __init__(self, file: tifffile.TiffFile, pages: list[Any], threads: int) -> None:
        self._file, self._pages, self._threads = file, pages, threads
        file.filehandle.set_lock(True)
        self.page = page = pages[0].keyframe
        self.size = page.imagelength, page.imagewidth
        self.block = (1, 1) if page.is_final else _segment_size(page)
        self._bands = len(pages) * page.samplesperpixel
        self.pixel_bytes = self._bands * page.dtype.itemsize
        check_dimensions(*self.block, self._bands, page.dtype.itemsize)
        for each in pages:
            starts, lengths = each.dataoffsets, each.databytecounts
            if len(starts) != len(lengths) or max(map(add, starts, lengths)) > file.filehandle.size:
                raise DataError("it is truncated")

    def read(self, window: Window) -> np.ndarray:
        """Return the stored values in `window`: (height, width, bands)."""
        height, width = (span.stop - span.start for span in window)
        check_dimensions(height, width, self._bands, self.page.dtype.itemsize)
        planes, *_, samples = self.page.shaped
        out = np.empty((height, width, len(self._pages), planes, samples), self.page.dtype)
        for index, page in enumerate(self._pages):
            copy = self._copy_rows if page.keyframe.is_final else self._copy_segments
            copy(page, window, out[:, :, index])
        return out.reshape(height, width, -1)

    def colours(self, stored: np.ndarray) -> np.ndarray:
        """Turn stored values into intensities, as decoding a whole file does. May alter them."""
        if self.page.photometric == PHOTOMETRIC.PALETTE and len(self._pages) == 1:
            palette = (self.page.colormap.T >> 8).astype(np.uint8)
            return palette.take(stored[..., 0], axis=0)
        return as_intensities(stored, self.page)

    def _copy_rows(self, page: Any, window: Window, out: np.ndarray) -> None:
        """An uncompressed image is often one strip, of which only the window should be read."""
        planes, _, height, width, samples = page.keyframe.shaped
        handle, dtype = self._file.filehandle, self.page.dtype.newbyteorder(self._file.byteorder)
        for plane, row in product(range(planes), range(len(out))):
            pixel = (plane * height + window[0].start + row) * width + window[1].start
            handle.seek(page.dataoffsets[0] + pixel * samples * dtype.itemsize)
            content = handle.read(out.shape[1] * samples * dtype.itemsize)
            out[row, :, plane] = np.frombuffer(content, dtype).reshape(-1, samples)

    def _copy_segments(self, page: Any, window: Window, out: np.ndarray) -> None:
        key, handle = page.keyframe, self._file.filehandle
        size, decode = _segment_size(key), key.decode
        rows, columns = (math.ceil(self.size[axis] / size[axis]) for axis in (0, 1))
        touched = [
            range(span.start // side, (span.stop - 1) // side + 1)
            for span, side in zip(window, size, strict=True)
        ]

        def copy(place: tuple[int, ...]) -> None:
            plane, row, column = place
            index = (plane * rows + row) * columns + column
            down, from_down = _overlap(window[0], row * size[0], size[0])
            across, from_across = _overlap(window[1], column * size[1], size[1])
            if not (page.dataoffsets[index] and page.databytecounts[index]):  # A sparse file's gap
                out[down, across, plane] = key.nodata
                return
            with handle.lock:
                handle.seek(page.dataoffsets[index])
                content = handle.read(page.databytecounts[index])
            segment = decode(content, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)
            out[down, across, plane] = segment[0][0, from_down, from_across]
            if (gaps := lerc_gaps(key, content)) is not None:
                out[down, across][gaps[from_down, from_across]] = np.nan

        run_in_threads(copy, list(product(range(key.shaped[0]), *touched)), self._threads)


def _segment_size(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return page.rowsperstrip, page.imagewidth


def _overlap(span: slice, start: int, length: int) -> tuple[slice, slice]:
    """Give the part that a window's span and a segment share, counted from the start of each."""
    low, high = max(span.start, start), min(span.stop, start + length)
    return slice(low - span.start, high - span.start), slice(low - start, high - start)
