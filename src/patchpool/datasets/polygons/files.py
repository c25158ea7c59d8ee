"""From a file of shapes, or a folder of them, to drawings."""

import warnings
import zipfile
from pathlib import Path

import pyogrio
import shapely

from patchpool.datasets.dataset import ReadOptions
from patchpool.datasets.listing import list_files
from patchpool.datasets.polygons.drawing import Drawing, field_named, labels_and_groups
from patchpool.datasets.polygons.json_files import read_json
from patchpool.errors import DataError
from patchpool.images.entries import read_file
from patchpool.messages import naming

_JSON_SUFFIXES = (".geojson", ".json")
# GDAL goes by a file's content, and some of its formats lead on to other files or to servers.
_SIGNATURES = {".shp": b"\0\0\x27\x0a", ".gpkg": b"SQLite format 3", ".fgb": b"fgb"}
_FORMATS = (
    "GeoJSON, a shapefile or a zip of one, a GeoPackage, or QuPath's, LabelMe's or COCO's JSON"
)


def read_drawings(path: str, options: ReadOptions) -> list[Drawing]:
    """Read a file, or those in a folder that hold shapes. Errors name the file."""
    with naming(path):
        if not path or not Path(path).exists():
            raise DataError("there is no such file or folder")
        files = [path]
        if Path(path).is_dir():
            listed = (file.entry.name for file in list_files(path, options).others)
            files = [
                name for name in listed if name.lower().endswith((*_JSON_SUFFIXES, *_SIGNATURES))
            ]
    drawings = []
    for name in files:
        with naming(name):
            read = read_json if name.lower().endswith(_JSON_SUFFIXES) else _read_layers
            drawings += read(name, options) or []
    if not any(drawing.labels for drawing in drawings):
        raise DataError(f"{path}: it holds no shapes. `polygons` takes {_FORMATS}")
    return drawings


def _sources(path: str) -> list[str]:
    """Give GDAL's names for the data sets in a file."""
    suffix, whole = Path(path).suffix.lower(), Path(path).absolute()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.lower().endswith(".shp")]
            names = [name for name in names if archive.open(name).read(4) == _SIGNATURES[".shp"]]
        return [f"/vsizip/{whole}/{name}" for name in names]
    if suffix in _SIGNATURES and not read_file(path, 16).startswith(_SIGNATURES[suffix]):
        raise DataError(f"it is damaged, or is not a {suffix} file")
    if suffix == ".shp" and not any(whole.with_suffix(each).exists() for each in (".shx", ".SHX")):
        raise DataError("a shapefile needs its .shx, .dbf and .prj files beside it")
    return [str(whole)] * (suffix in _SIGNATURES)


def _read_layers(path: str, options: ReadOptions) -> list[Drawing]:
    """Of several layers, those that lack the labels' field hold something else."""
    drawings = []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Measured \(M\) geometry")
        layers = [
            (source, layer)
            for source in _sources(path)
            for layer, kind in pyogrio.list_layers(source)
            if kind
        ]
        if column := options.label_column:
            fields = (list(pyogrio.read_info(*each)["fields"]) for each in layers)
            labelled = [
                e for e, own in zip(layers, fields, strict=True) if field_named(own, column)
            ]
            layers = labelled or layers
        elif len(layers) > 1:
            raise DataError("it has several layers. Name the classes' field with `label_column`")
        for source, layer in layers:
            about, _, shapes, columns = pyogrio.raw.read(source, layer, force_2d=True)
            labels, groups = labels_and_groups(
                dict(zip(about["fields"], columns, strict=True)), options
            )
            name = f"{path}: {layer}" if len(layers) > 1 else path
            geometries = shapely.from_wkb(shapes, on_invalid="fix")
            drawings.append(Drawing(name, geometries, labels, groups, about["crs"]))
    return drawings
