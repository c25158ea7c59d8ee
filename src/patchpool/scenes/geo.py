"""Coordinates and masks of scenes, through rasterio."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from patchpool.errors import PatchPoolError, import_extra
from patchpool.images.ground import Ground, has_geo_tags, open_dataset
from patchpool.images.windows import Window, blocks
from patchpool.scenes.canvas import Canvas
from patchpool.scenes.tiling import Tiling

_MEASURED = 65  # Tiles along each side whose areas are measured. The rest are interpolated.
_GDAL_CACHE_BYTES = 2**25
MAP_BLOCK = 256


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
        self.ground = Ground.of(rasterio, dataset)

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
    def matrix(self) -> np.ndarray:
        """From a located scene's (column, row, 1) to (x, y). Control points give their best fit."""
        transform = self._transform or self._rasterio.transform.from_gcps(self._points)
        return np.reshape(transform[:6], (2, 3))

    def masked(self, window: Window) -> np.ndarray | bool:
        """Mark the pixels that the file's mask hides."""
        if not self.has_mask:
            return False
        with self._rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
            spans = self._rasterio.windows.Window.from_slices(*window)
            return self._dataset.read_masks(1, window=spans) == 0

    def map_transform(self, tiling: Tiling) -> np.ndarray | None:
        """Give the matrix from the map's (column, row, 1) to (x, y), if the scene has one."""
        return None if self._transform is None else self.matrix @ _map_to_scene(tiling)

    def write_map(
        self,
        path: Path,
        values: np.ndarray | Canvas,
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
        with (
            self._rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
            self._rasterio.MemoryFile() as memory,
        ):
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
                tiled=columns > MAP_BLOCK,
                bigtiff="if_safer",
                **({} if palette is None else {"photometric": "palette"}),
            ) as out:
                out.update_tags(**tags)
                if palette is not None:
                    out.descriptions = ("class", "probability, %")[:bands]
                    out.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
                for block in blocks((rows, columns), MAP_BLOCK, 16 * MAP_BLOCK):
                    spans = self._rasterio.windows.Window.from_slices(*block)
                    out.write(np.moveaxis(values[block], 2, 0), window=spans)
            path.write_bytes(memory.getbuffer())


def tile_areas(tiling: Tiling, ground: Ground | None) -> tuple[Iterator[np.ndarray], str]:
    """Give the area that each pixel of the map stands for, a row at a time, and the unit."""
    (rows, columns), pixels = tiling.shape, float(np.prod(tiling.stride))
    if ground is None:
        return repeat(np.full(columns, pixels), rows), "pixels"
    down, across = (np.linspace(0, count - 1, min(count, _MEASURED)) for count in tiling.shape)
    places = np.reshape(np.meshgrid(down, across, indexing="ij"), (2, -1))
    centres = places.T * tiling.stride + np.divide(tiling.tile, 2)
    measured = pixels * ground.pixel_areas(*centres.T).reshape(len(down), len(across))
    lines = np.transpose([np.interp(np.arange(rows), down, own) for own in measured.T])
    return (np.interp(np.arange(columns), across, line) for line in lines), "m²"
