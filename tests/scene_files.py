"""Georeferenced scenes for tests."""

import numpy as np
import rasterio

TRANSFORM = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)


def write_geotiff(path, pixels, **profile):
    height, width, count = pixels.shape
    profile = {"crs": "EPSG:32633", "transform": TRANSFORM, "dtype": pixels.dtype} | profile
    with rasterio.open(path, "w", "GTiff", width, height, count, **profile) as out:
        out.write(np.moveaxis(pixels, 2, 0))
    return path
