"""Coordinates and masks of scenes, through rasterio."""

from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from patchpool.errors import PatchPoolError, import_extra
from patchpool.images.ground import Ground, has_geo_tags, open_dataset
from patchpool.images.windows import Window

GDAL_CACHE_BYTES = 2**25


def open_geography(path: Path, tiff: tifffile.TiffFile | None) -> "Geography | None":
    """Ask GDAL for a scene's location, no-data value and mask, in the file or beside it.

    Without rasterio there are none, and a TIFF that has them in itself is refused.
    """
    try:
        rasterio = import_extra("rasterio", "geo", "Scanning a GeoTIFF")
    except PatchPoolError:
        masks = (page.keyframe and page.keyframe.is_mask for page in tiff.pages) if tiff else ()
        if tiff and (has_geo_tags(tiff) or any(masks)):
            raise
        return None
    if (dataset := open_dataset(rasterio, str(path.absolute()))) is None:
        return None
    geography = Geography(rasterio, dataset)
    if geography.is_located or geography.has_mask or geography.nodata is not None:
        return geography
    geography.close()
    return None


class Geography:
    """What GDAL knows of a scene, beyond its pixels. `system` is its CRS."""

    def __init__(self, rasterio: Any, dataset: Any) -> None:
        self._rasterio, self._dataset = rasterio, dataset
        self.nodata: float | None = dataset.nodata
        self.transform = None if dataset.transform.is_identity else dataset.transform
        self.points, points_crs = dataset.gcps
        self.system = dataset.crs or points_crs
        self.has_mask = dataset.mask_flag_enums[0] == [rasterio.enums.MaskFlags.per_dataset]
        self.ground = Ground.of(rasterio, dataset)

    def close(self) -> None:
        """Close the file."""
        self._dataset.close()

    @property
    def is_located(self) -> bool:
        """Whether the scene has a transform or ground control points."""
        return self.transform is not None or bool(self.points)

    @property
    def crs(self) -> str | None:
        """The name of the coordinate system."""
        return self.system.to_string() if self.system else None

    @property
    def matrix(self) -> np.ndarray:
        """From a located scene's (column, row, 1) to (x, y). Control points give their best fit."""
        transform = self.transform or self._rasterio.transform.from_gcps(self.points)
        return np.reshape(transform[:6], (2, 3))

    def masked(self, window: Window) -> np.ndarray | None:
        """Mark the pixels that the file's mask hides, if it has one."""
        if not self.has_mask:
            return None
        with self._rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
            spans = self._rasterio.windows.Window.from_slices(*window)
            return self._dataset.read_masks(1, window=spans) == 0
