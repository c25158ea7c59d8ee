"""Shapes in JSON: GeoJSON, and what QuPath, LabelMe and COCO write."""

import json
import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from patchpool.datasets.dataset import COLUMN_OPTIONS, ReadOptions
from patchpool.datasets.polygons.drawing import Drawing, labels_and_groups, texts
from patchpool.errors import DataError
from patchpool.images.entries import read_file
from patchpool.images.windows import Pair

BACKGROUND = "background"
# Only a code is taken. GDAL would fetch a system that is given as a link.
_CRS_CODE = re.compile(r"(EPSG|ESRI|OGC)[:/]+(?:[\d.]+[:/])?(\w+)$", re.IGNORECASE)
_LABELME_NAMES = {"__ignore__": "", "_background_": BACKGROUND}


def read_json(path: str, options: ReadOptions) -> list[Drawing] | None:
    """Give None for JSON of any other kind."""
    try:
        content = json.loads(read_file(path))
    except ValueError as error:
        raise DataError(f"it is not valid JSON ({error})") from error
    if isinstance(content, list):  # QuPath may leave out the collection.
        is_features = all(isinstance(each, dict) and "geometry" in each for each in content)
        content = {"features": content} if is_features else {}
    if not isinstance(content, dict):
        return None
    if "features" in content or "geometry" in content:
        return [_geojson(path, content, options)]
    if content.keys() >= {"images", "annotations", "categories"}:
        options.refuse(COLUMN_OPTIONS, "COCO's annotations")
        return _coco(path, content)
    if "shapes" in content:
        options.refuse(COLUMN_OPTIONS, "LabelMe's annotations")
        return [_labelme(path, content)]
    return None


def _geojson(path: str, content: dict[str, Any], options: ReadOptions) -> Drawing:
    features = content.get("features", [content])
    geometries = [shape(each["geometry"]) if each.get("geometry") else None for each in features]
    rows, colours = [dict(each.get("properties") or {}) for each in features], {}
    is_qupath = any(
        isinstance(row.get("classification"), dict) or row.get("objectType") == "annotation"
        for row in rows
    )
    for row in rows if is_qupath else ():
        own = row.get("classification") or {}
        row["classification"] = name = own.get("name") or ": ".join(own.get("names", ()))
        if isinstance(colour := own.get("color"), list):
            colours[name] = tuple(bytes(colour[:3]).ljust(3))
    fields = {key: [row.get(key) for row in rows] for key in {k: 0 for row in rows for k in row}}
    if is_qupath and options.label_column is None:
        options = replace(options, label_column="classification")
    labels, groups = labels_and_groups(fields, options) if rows else ([], None)
    crs = None
    if stated := content.get("crs"):
        if not (code := _CRS_CODE.search(str(stated.get("properties", {}).get("name")))):
            raise DataError("its coordinate system has no code, such as EPSG:4326")
        crs = f"{code[1]}:{code[2]}".upper()
    return Drawing(path, geometries, labels, groups, crs, True, is_qupath, colours=colours)


def _size(height: Any, width: Any) -> Pair | None:
    return (int(height), int(width)) if height and width else None


def _polygon(points: Any) -> Any:
    points = np.reshape(points, (-1, 2))
    return shapely.Polygon(points) if len(points) > 2 else None


def _labelme_shape(kind: str, points: list[list[float]]) -> Any:
    if kind in ("point", "points"):
        return shapely.MultiPoint(points)
    if kind in ("line", "linestrip"):
        return shapely.LineString(points) if len(points) > 1 else None
    if kind == "circle":
        return shapely.Point(points[0]).buffer(math.dist(*points), 64)
    if kind in ("rectangle", "mask"):
        return shapely.MultiPoint(points).envelope
    return _polygon(points)


def _labelme(path: str, content: dict[str, Any]) -> Drawing:
    shapes = content["shapes"]
    kinds = [each.get("shape_type") or "polygon" for each in shapes]
    geometries = [_labelme_shape(k, each["points"]) for k, each in zip(kinds, shapes, strict=True)]
    # A mask is not read, and its box must not pass for background.
    labels = texts(
        [None if k == "mask" else s["label"] for k, s in zip(kinds, shapes, strict=True)]
    )
    return Drawing(
        path,
        geometries,
        [_LABELME_NAMES.get(label, label) for label in labels],
        in_pixels=True,
        image=content.get("imagePath") or Path(path).stem,
        size=_size(content.get("imageHeight"), content.get("imageWidth")),
        complete=bool((shapely.get_dimensions(geometries) == 2).any()),
    )


def _coco(path: str, content: dict[str, Any]) -> list[Drawing]:
    names = {each["id"]: each["name"] for each in content["categories"]}
    geometries, labels = defaultdict(list), defaultdict(list)
    for each in content["annotations"]:
        if (rings := each.get("segmentation")) and isinstance(rings, list):
            geometry = shapely.multipolygons([_polygon(ring) for ring in rings])
            label = names[each["category_id"]]
        else:  # A crowd, or a box alone, which must not pass for background.
            left, top, width, height = each["bbox"]
            geometry, label = shapely.box(left, top, left + width, top + height), None
        geometries[each["image_id"]].append(geometry)
        labels[each["image_id"]].append(label)
    if labels and not any(label for own in labels.values() for label in own):
        raise DataError("it holds only boxes or run-length masks. Export its outlines as polygons")
    return [
        Drawing(
            f"{path}: {each['file_name']}",
            geometries[each["id"]],
            texts(labels[each["id"]]),
            in_pixels=True,
            image=each["file_name"],
            size=_size(each.get("height"), each.get("width")),
            complete=True,
        )
        for each in content["images"]
    ]
