"""How large the pixels of a georeferenced image are on the ground, through rasterio."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from patchpool.errors import import_extra
from patchpool.images.decoding import quiet_decoders
from patchpool.images.entries import Entry, FileEntry, Stored
from patchpool.images.formats import JPEG_2000_SIGNATURES, TIFF_SIGNATURES

# Only drivers of plain image files. Others would follow a file's links elsewhere.
_DRIVERS = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "BMP", "GIF", "PNM"]
_GEO_TAGS = ("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag")
_JPEG_2000_BOXES = (b"\xb1\x4b\xf8\xbd\x08\x3d\x4b\x43", b"gml.data")  # GeoJP2's and GMLJP2's
_ELLIPSOID = re.compile(r'(?:SPHEROID|ELLIPSOID)\["[^"]*",([^,]+),([^,\]]+)')


def has_geo_tags(tiff: Any) -> bool:
    """Whether an open TIFF says where it lies."""
    return any(tag in tiff.pages.first.tags for tag in _GEO_TAGS)


@contextmanager
def _gdal(rasterio: Any) -> Iterator[None]:
    # GDAL has no drivers until a process first enters an `Env`.
    with rasterio.Env(), quiet_decoders(), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        yield


def open_dataset(rasterio: Any, path: str) -> Any:
    """Open an image with GDAL, or give None for a format that only Pillow reads."""
    with _gdal(rasterio):
        try:
            return rasterio.io.DatasetReader(path, driver=_DRIVERS)
        except rasterio.errors.RasterioIOError:
            return None


class Ground:
    """Measures an image on its own ellipsoid, and so without its projection's distortion."""

    def __init__(self, rasterio: Any, crs: Any, transform: Any, size: tuple[int, int]) -> None:
        self._rasterio, self._crs, self._size = rasterio, crs, size
        self._matrix = np.reshape(transform[:6], (2, 3))
        radius, flattening = _ELLIPSOID.findall(crs.to_wkt())[0]
        shape = f"+a={radius} +rf={flattening}" if float(flattening) else f"+R={radius}"
        self._geocentric = rasterio.CRS.from_proj4(f"+proj=geocent {shape}")

    @classmethod
    def of(cls, rasterio: Any, dataset: Any) -> "Ground | None":
        """Give None for an image that does not say where on a planet it lies."""
        points, points_crs = dataset.gcps
        crs, transform = dataset.crs or points_crs, dataset.transform
        if transform.is_identity and len(points) > 2:
            transform = rasterio.transform.from_gcps(points)
        if transform.is_identity or not crs or not (crs.is_geographic or crs.is_projected):
            return None
        ground = cls(rasterio, crs, transform, dataset.shape)
        return ground if math.prod(ground.resolution) > 0 else None

    @cached_property
    def resolution(self) -> tuple[float, float]:
        """The height and width of the middle pixel, in metres."""
        edges = self._edges(*np.array(self._size)[:, None] / 2)
        height, width = np.linalg.norm(edges, axis=2)[:, 0].tolist()
        return height, width

    def pixel_areas(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Square metres of a pixel centred at each place. One off the planet has none."""
        return np.nan_to_num(np.linalg.norm(np.cross(*self._edges(rows, columns)), axis=1))

    def _edges(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each pixel's steps down and across, as vectors in space: (2, pixels, 3)."""
        with _gdal(self._rasterio):
            top, bottom, left, right = (
                self._in_space(*self._matrix @ [columns + across, rows + down, np.ones(len(rows))])
                for down, across in ((-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5))
            )
        return np.array([bottom - top, right - left])

    def _in_space(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        from rasterio._err import CPLE_BaseError
        from rasterio.warp import transform

        try:
            points = np.transpose(transform(self._crs, self._geocentric, x, y, np.zeros(len(x))))
        except CPLE_BaseError:  # One point off the planet, as in a world map's corner, fails all.
            if (half := len(x) // 2) == 0:
                return np.full((1, 3), np.nan)
            return np.r_[self._in_space(x[:half], y[:half]), self._in_space(x[half:], y[half:])]
        return np.where(np.isfinite(points), points, np.nan)


def _may_be_located(entry: Stored, content: bytes) -> bool:
    """GDAL is slow to import, so it is asked only about images that show some sign."""
    if isinstance(entry, FileEntry) and Path(f"{entry.path}.aux.xml").exists():
        return True
    if content.startswith(TIFF_SIGNATURES):
        from patchpool.images.tiff import open_tiff

        with quiet_decoders(), open_tiff(io.BytesIO(content)) as file:
            return has_geo_tags(file)
    return content.startswith(JPEG_2000_SIGNATURES) and any(b in content for b in _JPEG_2000_BOXES)


def ground_resolution(entry: Entry) -> tuple[float, float] | None:
    """The height and width of an image's pixels in metres, if its file says."""
    if hasattr(entry, "resolution"):  # A window of a scene
        return entry.resolution
    if not isinstance(entry, Stored) or not _may_be_located(entry, content := entry.content()):
        return None
    rasterio = import_extra("rasterio", "geo", "Reading the images' ground resolution")
    with _gdal(rasterio), rasterio.MemoryFile(content) as memory:
        path = entry.path if isinstance(entry, FileEntry) else memory.name
        if (dataset := open_dataset(rasterio, path)) is None:
            return None
        with dataset:
            ground = Ground.of(rasterio, dataset)
    return ground.resolution if ground else None
