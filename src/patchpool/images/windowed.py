"""An image file that is read a window at a time, with whatever GDAL knows of it."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from tifffile import EXTRASAMPLE, PHOTOMETRIC

from patchpool.errors import DataError
from patchpool.images.decoding import quiet_decoders
from patchpool.images.entries import FileEntry
from patchpool.images.geography import Geography, open_geography
from patchpool.images.picture import Draft, Picture, missing_pixels
from patchpool.images.tiff import declared_no_data, is_cmyk
from patchpool.images.tiff_windows import TiffWindows, open_if_tiff, tiff_windows
from patchpool.images.windows import Pair, Window, contains
from patchpool.messages import naming

_AS_STORED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_OPENING = threading.Lock()  # Opening silences warnings, which Python does for all threads at once.


class Windowed(Protocol):
    """`block` is the least that can be read, and `pixel_bytes` the size of a pixel's bands."""

    size: Pair
    block: Pair
    pixel_bytes: int
    geography: Geography | None

    def picture(self, window: Window) -> Picture: ...


class Decoded:
    """An image of a kind that can only be decoded whole."""

    def __init__(self, whole: Picture, geography: Geography | None) -> None:
        self._whole, self.geography = whole, geography
        self.size, self.block, self.pixel_bytes = whole.size, (1, 1), whole.pixels[0, 0].nbytes

    def picture(self, window: Window) -> Picture:
        whole, pixels = self._whole, self._whole.pixels[window]
        hidden = None if whole.hidden is None else whole.hidden[window]
        part = whole._replace(pixels=pixels, size=pixels.shape[:2], hidden=hidden)
        if self.geography is None:
            return part
        return part._replace(nodata=self.geography.nodata, hidden=self.geography.masked(window))


class _Tiff:
    """A tiled or striped TIFF, which is never in memory whole."""

    def __init__(self, windows: TiffWindows, geography: Geography | None) -> None:
        self._windows, self.geography = windows, geography
        self.size, self.block, self.pixel_bytes = windows.size, windows.block, windows.pixel_bytes

    def picture(self, window: Window) -> Picture:
        stored, page, geography = self._windows.read(window), self._windows.page, self.geography
        has_alpha = page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
        nodata = geography.nodata if geography else declared_no_data(page)
        hidden = geography.masked(window) if geography else None
        if nodata is not None and page.photometric not in _AS_STORED:
            # The value that is declared is the one stored, before any palette or inversion.
            gaps = missing_pixels(stored[..., :-1] if has_alpha else stored, nodata, None)
            nodata, hidden = None, gaps if hidden is None else gaps | hidden
        return Picture(
            self._windows.colours(stored),
            stored.shape[:2],
            has_alpha,
            premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
            alpha_in_doubt=has_alpha and not is_cmyk(page),
            nodata=nodata,
            hidden=hidden,
        )


@dataclass(slots=True)
class WindowEntry:
    """A window of the image at `path`, as an image of its own, whose pixels have a `resolution`."""

    name: str
    path: str
    window: Window
    resolution: tuple[float, float] | None

    def picture(self, draft: Draft | None = None) -> Picture:
        with quiet_decoders(), ExitStack() as opened:
            with _OPENING:
                image = _open(Path(self.path), 1, opened, _last_decoded)
            if not contains((slice(0, image.size[0]), slice(0, image.size[1])), self.window):
                raise DataError("it has changed since its shapes were read")
            picture = image.picture(self.window)
        if (
            picture.nodata is None and picture.pixels.dtype.kind == "f"
        ):  # As in a scan, NaN is a gap.
            return picture._replace(nodata=math.nan)
        return picture


def _decoded(path: Path, version: int) -> Picture:
    return FileEntry.at(str(path)).picture()


_last_decoded = lru_cache(maxsize=1)(_decoded)  # One image's windows are read one after another.


@contextmanager
def open_windowed(path: Path, threads: int = 1) -> Iterator[Windowed]:
    """Open an image, or raise an error that names it."""
    with quiet_decoders(), ExitStack() as opened:
        with naming(str(path)):
            image = _open(path, threads, opened, _decoded)
        yield image


def _open(
    path: Path, threads: int, opened: ExitStack, decode: Callable[[Path, int], Picture]
) -> Windowed:
    file = opened.enter_context(open_if_tiff(path))
    if geography := open_geography(path, file):
        opened.enter_context(closing(geography))
    # Coordinates refer to the pixels as they are stored, so GDAL ignores the orientation.
    if windows := tiff_windows(file, threads, as_stored=geography is not None):
        return _Tiff(windows, geography)
    return Decoded(decode(path, path.stat().st_mtime_ns), geography)
