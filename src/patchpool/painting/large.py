"""TIFFs that are too large to decode whole: their windows, and their sparse masks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import cast

import numpy as np

from patchpool.datasets.legend import UNLABELLED
from patchpool.errors import DataError
from patchpool.images.decoding import quiet_decoders
from patchpool.images.entries import Entry, FileEntry
from patchpool.images.formats import MAX_PIXELS
from patchpool.images.picture import Draft, Picture
from patchpool.images.tiff_windows import TiffWindows, open_if_tiff, tiff_windows
from patchpool.images.windowed import WindowEntry
from patchpool.images.windows import Pair, Window, widened
from patchpool.messages import naming

MOST_WHOLE_PIXELS = 2**24
_GLIMPSES, _GLIMPSE_SIDE = 4, 256


def square(row: int, column: int, side: int, size: Pair, margin: int = 0) -> Window:
    """Give one square of a grid, with a `margin`, as far as it lies within an image."""
    top, left = row * side, column * side
    return widened(np.s_[top : top + side, left : left + side], margin, size)


def squares(window: Window, side: int) -> list[Pair]:
    """List the squares of a grid that a window touches."""
    rows, columns = (range(span.start // side, -(-span.stop // side)) for span in window)
    return list(product(rows, columns))


def whole(size: Pair) -> Window:
    """The window that holds all of an image."""
    return slice(0, size[0]), slice(0, size[1])


@contextmanager
def large_tiff(entry: Entry) -> Iterator[TiffWindows | None]:
    """Open a file for reading by windows, if it is a TIFF that needs that and allows it."""
    if not isinstance(entry, FileEntry):
        yield None
        return
    with quiet_decoders(), open_if_tiff(Path(entry.path)) as file:
        yield tiff_windows(file, more_pixels_than=MOST_WHOLE_PIXELS)


def large_size(entry: Entry) -> Pair | None:
    """The height and width of a TIFF that is read by windows, or None for any other image."""
    with naming(entry.name), large_tiff(entry) as tiff:
        return tiff.size if tiff else None


@dataclass(slots=True)
class Excerpt:
    """Some `windows` of a large TIFF, side by side, with one pixel for each `step`."""

    name: str
    source: Entry
    windows: list[Window]
    step: int = 1

    def picture(self, draft: Draft | None = None) -> Picture:
        path = cast(FileEntry, self.source).path
        parts = [WindowEntry(self.name, path, each, None).picture() for each in self.windows]
        kept = np.s_[:: self.step, :: self.step]
        pixels = np.hstack([each.pixels[kept] for each in parts])
        gaps = np.hstack([each.gaps()[kept] for each in parts])
        if gaps.all():  # A whole image of no data is refused, but a scene's corner is usual.
            pixels[:], gaps[:] = 0, False
        return parts[0]._replace(pixels=pixels, size=gaps.shape, nodata=None, hidden=gaps)


@dataclass(slots=True)
class Glimpse:
    """An image, or a sample of it if it is large. It is enough to survey the image's pixels."""

    name: str
    source: Entry

    def picture(self, draft: Draft | None = None) -> Picture:
        with large_tiff(self.source) as tiff:
            size = tiff.size if tiff else None
        if size is None:
            return self.source.picture(draft)
        side = min(_GLIMPSE_SIDE, *size)
        tops, lefts = (
            np.linspace(0, length - side, _GLIMPSES + 2, dtype=int)[1:-1].tolist()
            for length in size
        )
        windows = [np.s_[y : y + side, x : x + side] for y, x in product(tops, lefts)]
        return Excerpt(self.name, self.source, windows).picture()


@contextmanager
def large_mask(entry: Entry) -> Iterator[TiffWindows | None]:
    """Open a large mask in which 255 means no label: it says so, or it cannot be read otherwise."""
    with large_tiff(entry) as tiff:
        is_sparse = tiff and tiff.page.nodata == UNLABELLED
        yield tiff if tiff and (is_sparse or tiff.size[0] * tiff.size[1] > MAX_PIXELS) else None


def labelled_squares(mask: TiffWindows, side: int) -> Iterator[tuple[Pair, np.ndarray]]:
    """Yield the values of each square of a large mask that holds a label."""
    if mask.pixel_bytes != 1 or mask.page.dtype != np.uint8:
        raise DataError("a mask this large must hold 8-bit class numbers, and 255 for no label")
    found = squares(whole(mask.size), side)
    if mask.page.is_tiled and mask.page.nodata == UNLABELLED:  # Then gaps need not be read.
        tall, wide = mask.block
        written = np.divmod(np.flatnonzero(mask.page.databytecounts), -(-mask.size[1] // wide))
        corners = (np.transpose(written) * mask.block).tolist()
        tiles = (np.s_[y : y + tall, x : x + wide] for y, x in corners)
        found = sorted({each for tile in tiles for each in squares(tile, side)} & set(found))
    for place in found:
        if ((values := mask.read(square(*place, side, mask.size))[..., 0]) != UNLABELLED).any():
            yield place, values
