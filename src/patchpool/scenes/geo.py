"""Where a map lies: its GeoTIFF, and the ground that its pixels cover."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from patchpool.images.geography import GDAL_CACHE_BYTES, Geography
from patchpool.images.ground import Ground
from patchpool.images.windows import blocks
from patchpool.scenes.canvas import Canvas
from patchpool.scenes.tiling import Tiling

MAP_BLOCK = 256
_MEASURED = 65  # Tiles along each side whose areas are measured. The rest are interpolated.


def _map_to_scene(tiling: Tiling) -> np.ndarray:
    """A map's pixel is a stride wide, and centred on its tile."""
    (height, width), (down, across) = tiling.tile, tiling.stride
    return np.array([[across, 0, (width - across) / 2], [0, down, (height - down) / 2], [0, 0, 1]])


def map_transform(geography: Geography, tiling: Tiling) -> np.ndarray | None:
    """Give the matrix from the map's (column, row, 1) to (x, y), if the scene has one."""
    return None if geography.transform is None else geography.matrix @ _map_to_scene(tiling)


def write_map(
    geography: Geography,
    path: Path,
    values: np.ndarray | Canvas,
    tiling: Tiling,
    nodata: float,
    palette: Any,
    tags: dict[str, str],
) -> None:
    """Write `values` (rows, columns, bands) as a GeoTIFF that lies over the scene."""
    import rasterio

    points, matrix = [], map_transform(geography, tiling)
    for point in geography.points:
        column, row, _ = np.linalg.solve(_map_to_scene(tiling), [point.col, point.row, 1])
        moved = point.asdict() | {"row": row, "col": column}
        points.append(rasterio.control.GroundControlPoint(**moved))
    rows, columns, bands = values.shape
    # In memory, because GDAL only logs a failure to write the last blocks to a full disk.
    with (
        rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
        rasterio.MemoryFile() as memory,
    ):
        with memory.open(
            driver="GTiff",
            height=rows,
            width=columns,
            count=bands,
            dtype=values.dtype,
            crs=geography.system or rasterio.CRS(),
            transform=None if matrix is None else rasterio.Affine(*matrix.ravel()),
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
                spans = rasterio.windows.Window.from_slices(*block)
                out.write(np.moveaxis(values[block], 2, 0), window=spans)
        path.write_bytes(memory.getbuffer())


def tile_areas(tiling: Tiling, ground: Ground | None) -> tuple[Iterator[np.ndarray], str]:
    """Give the area that each pixel of the map stands for, a row at a time, and the unit."""
    heights, widths = (
        np.r_[np.full(count - 1, float(stride)), tiling.remainder(axis) or stride]
        for axis, (count, stride) in enumerate(zip(tiling.shape, tiling.stride, strict=True))
    )
    if ground is None:
        return (height * widths for height in heights), "pixels"
    rows, columns = tiling.shape
    down, across = (np.linspace(0, count - 1, min(count, _MEASURED)) for count in tiling.shape)
    corners = np.meshgrid(tiling.starts(0, down), tiling.starts(1, across), indexing="ij")
    centres = np.reshape(corners, (2, -1)).T + np.divide(tiling.tile, 2)
    measured = ground.pixel_areas(*centres.T).reshape(len(down), len(across))
    lines = np.transpose([np.interp(np.arange(rows), down, own) for own in measured.T])
    areas = (np.interp(np.arange(columns), across, line) for line in lines)
    return (height * widths * own for height, own in zip(heights, areas, strict=True)), "m²"
