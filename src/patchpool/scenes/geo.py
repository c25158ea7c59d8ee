"""Coordinates and masks of scenes, through rasterio."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from patchpool.errors import PatchPoolError, import_extra
from patchpool.scenes.tiling import Tiling, Window

_GEO_TAGS = ("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag")
_DRIVERS = ["GTiff", "PNG", "JPEG", "JP2OpenJPEG", "WEBP", "BMP", "GIF", "PNM"]
_EARTH_RADIUS = 6_371_007  # Metres, of the sphere with the same area.
_GDAL_CACHE_BYTES = 2**25


def open_geography(path: Path, tiff: tifffile.TiffFile | None) -> "Geography | None":
    """Ask GDAL for a scene's location, no-data value and mask, in the file or beside it.

    Without rasterio there are none, and a TIFF that has them in itself is refused.
    """
    try:
        rasterio = import_extra("rasterio", "geo", "Scanning a GeoTIFF")
    except PatchPoolError:
        if tiff and (
            any(tag in tiff.pages.first.tags for tag in _GEO_TAGS)
            or any(page.keyframe and page.keyframe.is_mask for page in tiff.pages)
        ):
            raise
        return None
    # GDAL has no drivers until a process first enters an `Env`.
    with rasterio.Env(), warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        try:
            # Only drivers of plain image files. Others would follow a file's links elsewhere.
            dataset = rasterio.io.DatasetReader(str(path.absolute()), driver=_DRIVERS)
        except rasterio.errors.RasterioIOError:  # A format that only Pillow reads
            return None
        geography = Geography(rasterio, dataset)
    if geography.is_located or geography.has_mask or geography.nodata is not None:
        return geography
    geography.close()
    return None


def _map_to_scene(tiling: Tiling) -> np.ndarray:
    """A map's pixel is a stride wide, and centred on its tile."""
    (height, width), (down, across) = tiling.tile, tiling.stride
    return np.array([[across, 0, (width - across) / 2], [0, down, (height - down) / 2], [0, 0, 1]])


class Geography:
    """What GDAL knows of a scene, beyond its pixels."""

    def __init__(self, rasterio: Any, dataset: Any) -> None:
        self._rasterio, self._dataset = rasterio, dataset
        self.nodata: float | None = dataset.nodata
        self._transform = None if dataset.transform.is_identity else dataset.transform
        self._points, points_crs = dataset.gcps
        self._crs = dataset.crs or points_crs
        self.has_mask = dataset.mask_flag_enums[0] == [rasterio.enums.MaskFlags.per_dataset]

    def close(self) -> None:
        """Close the file."""
        self._dataset.close()

    @property
    def is_located(self) -> bool:
        """Whether the scene has a transform or ground control points."""
        return self._transform is not None or bool(self._points)

    @property
    def crs(self) -> str | None:
        """The name of the coordinate system."""
        return self._crs.to_string() if self._crs else None

    @property
    def units(self) -> tuple[bool, float] | None:
        """Whether coordinates are angles, and their unit in radians or else in metres, if known."""
        if not self._crs or not (self._crs.is_geographic or self._crs.is_projected):
            return None
        return self._crs.is_geographic, self._crs.units_factor[1]

    def masked(self, window: Window) -> np.ndarray | bool:
        """Mark the pixels that the file's mask hides."""
        if not self.has_mask:
            return False
        with self._rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
            spans = self._rasterio.windows.Window.from_slices(*window)
            return self._dataset.read_masks(1, window=spans) == 0

    def map_transform(self, tiling: Tiling) -> np.ndarray | None:
        """Give the matrix from the map's (column, row, 1) to (x, y), if the scene has one."""
        if self._transform is None:
            return None
        return np.reshape(self._transform[:6], (2, 3)) @ _map_to_scene(tiling)

    def write_map(
        self,
        path: Path,
        values: np.ndarray,
        tiling: Tiling,
        nodata: float,
        palette: Any,
        tags: dict[str, str],
    ) -> None:
        """Write `values` (rows, columns, bands) as a GeoTIFF that lies over the scene."""
        points, matrix = [], self.map_transform(tiling)
        for point in self._points:
            column, row, _ = np.linalg.solve(_map_to_scene(tiling), [point.col, point.row, 1])
            moved = point.asdict() | {"row": row, "col": column}
            points.append(self._rasterio.control.GroundControlPoint(**moved))
        rows, columns, bands = values.shape
        # In memory, because GDAL only logs a failure to write the last blocks to a full disk.
        with self._rasterio.MemoryFile() as memory:
            with memory.open(
                driver="GTiff",
                height=rows,
                width=columns,
                count=bands,
                dtype=values.dtype,
                crs=self._crs or self._rasterio.CRS(),
                transform=None if matrix is None else self._rasterio.Affine(*matrix.ravel()),
                gcps=points or None,
                nodata=nodata,
                compress="deflate",
                **({} if palette is None else {"photometric": "palette"}),
            ) as out:
                out.update_tags(**tags)
                if palette is not None:
                    out.descriptions = ("class", "probability, %")[:bands]
                    out.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
                out.write(np.moveaxis(values, 2, 0))
            path.write_bytes(memory.read())


def tile_areas(tiling: Tiling, geography: Geography | None) -> tuple[np.ndarray, str]:
    """Give the area that one pixel of the map stands for, in each of its rows, and the unit."""
    rows, columns = tiling.shape
    matrix = geography.map_transform(tiling) if geography else None
    if geography is None or matrix is None or geography.units is None:
        return np.full(rows, float(np.prod(tiling.stride))), "pixels"
    is_angular, unit = geography.units
    areas = np.full(rows, abs(np.linalg.det(matrix[:, :2])) * unit**2)
    if is_angular:
        latitudes = (
            matrix[1, 0] * columns / 2 + matrix[1, 1] * (np.arange(rows) + 0.5) + matrix[1, 2]
        )
        areas *= _EARTH_RADIUS**2 * np.cos(latitudes * unit)
    return areas, "m²"
