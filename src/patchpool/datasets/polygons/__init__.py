"""Scenes with polygons, lines and points drawn on them, as windows with masks."""

from patchpool.errors import import_extra

for _module in ("rasterio", "shapely", "pyogrio"):
    import_extra(_module, "geo", "Reading polygons")
