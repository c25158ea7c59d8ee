"""A scene, as windows of pixels with the places that hold no data."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE

from patchpool.images import PixelFormat
from patchpool.images.decoding import TIFF_SIGNATURES, quiet_decoders
from patchpool.images.entries import FileEntry
from patchpool.images.picture import ORIENTATION_TAG, Picture
from patchpool.messages import naming
from patchpool.scenes.geo import Geography, needs_rasterio
from patchpool.scenes.tiff_windows import TiffWindows, band_pages
from patchpool.scenes.tiling import Pair, Window

# Beyond this lies the usual no-data value of floats, which programs round in different ways.
_LARGEST_VALUE = np.float32(3e38)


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


def _missing(
    pixels: np.ndarray, nodata: float | None, band_numbers: tuple[int, ...] | None
) -> np.ndarray:
    """Mark the pixels that are not finite, or hold `nodata`, in the bands that are used."""
    numbers = [number for number in band_numbers or () if number <= pixels.shape[2]]
    bands = [pixels[..., number - 1] for number in numbers or range(1, pixels.shape[2] + 1)]
    missing = np.zeros(pixels.shape[:2], bool)
    if nodata is not None:
        # A shadow or a glint can put such a value in one band, so then every band must have it.
        may_be_data = nodata == 0 or pixels.dtype == np.uint8
        combine = np.logical_and if may_be_data else np.logical_or
        missing[...] = may_be_data
        for band in bands:
            combine(missing, band == nodata, out=missing)
    if pixels.dtype.kind == "f":
        for band in bands:
            missing |= ~(np.abs(band) < _LARGEST_VALUE)
    return missing


class _DecodedScene:
    """An image of a kind that can only be decoded whole."""

    def __init__(self, path: Path, pixel_format: PixelFormat, geography: Geography | None) -> None:
        self._picture = FileEntry.at(str(path)).picture()
        self._band_numbers, self.geography = pixel_format.band_numbers, geography
        self._backdrop = pixel_format.backdrop
        self.size, self.block = self._picture.size, (1, 1)
        self.pixel_bytes = self._picture.pixels[0, 0].nbytes

    def read(self, window: Window) -> Piece:
        part = self._picture._replace(pixels=self._picture.pixels[window])
        pixels, geography = part.flattened(self._band_numbers, self._backdrop), self.geography
        missing = _missing(pixels, geography.nodata if geography else None, self._band_numbers)
        return Piece(pixels, missing | geography.masked(window) if geography else missing)


class _TiffScene:
    """A tiled or striped TIFF, which is never in memory whole."""

    def __init__(
        self, windows: TiffWindows, pixel_format: PixelFormat, geography: Geography | None
    ) -> None:
        self._windows, self.geography = windows, geography
        self._band_numbers, self._backdrop = pixel_format.band_numbers, pixel_format.backdrop
        self.size, self.block, self.pixel_bytes = windows.size, windows.block, windows.pixel_bytes
        page = windows.page
        stated = page.tags.valueof("GDAL_NODATA")
        self._nodata = geography.nodata if geography else stated and float(stated)
        # Writers mark any fourth band as alpha by default. It is data if the model takes it.
        is_marked = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        self._has_alpha = is_marked and page.samplesperpixel != pixel_format.input_bands
        self._premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples

    def read(self, window: Window) -> Piece:
        stored = self._windows.read(window)
        shades = stored[..., :-1] if self._has_alpha else stored
        missing = _missing(shades, self._nodata, self._band_numbers)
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
    if not _is_tiff(path):
        return _DecodedScene(path, pixel_format, None)
    file = opened.enter_context(tifffile.TiffFile(path))
    pages = band_pages(file)
    geography = None
    if needs_rasterio(file, path):
        geography = opened.enter_context(closing(Geography(path)))
    # Coordinates refer to the pixels as they are stored, so GDAL ignores the orientation.
    is_turned = file.pages.first.tags.valueof(ORIENTATION_TAG, 1) != 1 and not geography
    if is_turned or not pages:
        return _DecodedScene(path, pixel_format, geography)
    return _TiffScene(TiffWindows(file, pages, threads), pixel_format, geography)


def _is_tiff(path: Path) -> bool:
    if not path.is_file():  # Decoding says what is wrong with it.
        return False
    with path.open("rb") as file:
        return file.read(4) in TIFF_SIGNATURES
