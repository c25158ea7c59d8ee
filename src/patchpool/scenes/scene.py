"""A scene, as windows of pixels with the places that hold no data."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from tifffile import EXTRASAMPLE

from patchpool.images import PixelFormat
from patchpool.images.decoding import quiet_decoders
from patchpool.images.entries import FileEntry
from patchpool.images.formats import TIFF_SIGNATURES
from patchpool.images.picture import ORIENTATION_TAG, Picture, missing_pixels
from patchpool.images.tiff import declared_no_data, open_tiff
from patchpool.images.windows import Pair, Window
from patchpool.messages import naming
from patchpool.scenes.geo import Geography, open_geography
from patchpool.scenes.tiff_windows import TiffWindows, band_pages


class Piece(NamedTuple):
    """Pixels (H, W, C) as `predict` would decode them, and which (H, W) hold no data."""

    pixels: np.ndarray
    missing: np.ndarray


class Scene(Protocol):
    """An image that is read a window at a time, in multiples of `block`."""

    size: Pair
    block: Pair
    pixel_bytes: int
    geography: Geography | None

    def read(self, window: Window) -> Piece: ...


class _DecodedScene:
    """An image of a kind that can only be decoded whole."""

    def __init__(self, path: Path, pixel_format: PixelFormat, geography: Geography | None) -> None:
        self._format, self.geography = pixel_format, geography
        picture = FileEntry.at(str(path)).picture()
        self._nodata = geography.nodata if geography else picture.nodata
        self._picture = picture._replace(nodata=None, hidden=None)
        self.size, self.block, self.pixel_bytes = picture.size, (1, 1), picture.pixels[0, 0].nbytes

    def read(self, window: Window) -> Piece:
        part, wanted = self._picture._replace(pixels=self._picture.pixels[window]), self._format
        pixels = part.flattened(wanted.band_numbers, wanted.backdrop, wanted.input_bands)
        missing = missing_pixels(pixels, self._nodata, wanted.band_numbers)
        return Piece(pixels, missing | self.geography.masked(window) if self.geography else missing)


class _TiffScene:
    """A tiled or striped TIFF, which is never in memory whole."""

    def __init__(
        self, windows: TiffWindows, pixel_format: PixelFormat, geography: Geography | None
    ) -> None:
        self._windows, self.geography = windows, geography
        self._band_numbers, self._backdrop = pixel_format.band_numbers, pixel_format.backdrop
        self.size, self.block, self.pixel_bytes = windows.size, windows.block, windows.pixel_bytes
        page = windows.page
        self._nodata = geography.nodata if geography else declared_no_data(page)
        # Writers mark any fourth band as alpha by default. It is data if the model takes it.
        is_marked = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        self._has_alpha = is_marked and page.samplesperpixel != pixel_format.input_bands
        self._premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples

    def read(self, window: Window) -> Piece:
        stored = self._windows.read(window)
        shades = stored[..., :-1] if self._has_alpha else stored
        missing = missing_pixels(shades, self._nodata, self._band_numbers)
        if self.geography:
            missing |= self.geography.masked(window)
            if self._has_alpha:
                missing |= stored[..., -1] == 0
        pixels = self._windows.colours(stored)
        picture = Picture(pixels, self.size, self._has_alpha, self._premultiplied)
        return Piece(picture.flattened(backdrop=self._backdrop), missing)


@contextmanager
def open_scene(path: Path, pixel_format: PixelFormat, threads: int) -> Iterator[Scene]:
    """Open an image for a model that takes `pixel_format`."""
    with quiet_decoders(), ExitStack() as opened:
        with naming(str(path)):
            scene = _open(path, pixel_format, threads, opened)
        yield scene


def _open(path: Path, pixel_format: PixelFormat, threads: int, opened: ExitStack) -> Scene:
    file = opened.enter_context(open_tiff(path)) if _is_tiff(path) else None
    pages = band_pages(file) if file else []
    if geography := open_geography(path, file):
        opened.enter_context(closing(geography))
    # Coordinates refer to the pixels as they are stored, so GDAL ignores the orientation.
    if file and pages and (geography or file.pages.first.tags.valueof(ORIENTATION_TAG, 1) == 1):
        return _TiffScene(TiffWindows(file, pages, threads), pixel_format, geography)
    return _DecodedScene(path, pixel_format, geography)


def _is_tiff(path: Path) -> bool:
    if not path.is_file():  # Decoding says what is wrong with it.
        return False
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES
