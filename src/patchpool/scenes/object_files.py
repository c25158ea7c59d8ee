"""Writing a scene's objects as they are found: as a table, GeoJSON or a GeoPackage."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from patchpool.errors import OptionError, import_extra
from patchpool.files import check_extension, check_writable, replacing
from patchpool.images.geography import Geography
from patchpool.images.ground import Ground
from patchpool.images.objects import COLUMNS, PixelSize
from patchpool.images.windows import Window
from patchpool.messages import naming
from patchpool.scenes.objects import Found
from patchpool.spreadsheet import csv_text

Row = dict[str, Any]
_Write = Callable[[list[Row], Any], None]

_FIELDS = ("object", "class", *COLUMNS)
_TYPES = (int, object, *[int] * 4, *[float] * 4, object, float)
_LAYER = "objects"
_GEOJSON_START = '{"type": "FeatureCollection", "generator": "patchpool", "features": ['
_SQUARE = 0.01  # Pixels whose sides differ by more have no one length.


class Placing(NamedTuple):
    """How pixels become real: by a `size` that was stated, or else by any `geography`."""

    size: PixelSize | None
    geography: Geography | None

    @property
    def ground(self) -> Ground | None:
        """What measures the scene, if it lies on a planet."""
        return self.geography.ground if self.geography else None

    def sizes(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, bool, str]:
        """Give the areas of the pixels at some places, whether they are square, and the unit."""
        if self.size is None and (ground := self.ground):
            is_square = abs(ground.resolution[0] / ground.resolution[1] - 1) <= _SQUARE
            return ground.pixel_areas(rows, columns), is_square, "m"
        side, unit = self.size or PixelSize()
        return np.full(len(rows), side**2), True, unit

    def located(self, points: np.ndarray) -> np.ndarray:
        """Take points (n, 2) from pixels to the scene's coordinates, if it has any."""
        matrix = self.geography.matrix if self.geography else np.eye(2, 3)
        return points @ matrix[:, :2].T + matrix[:, 2]


def has_polygons(path: Path) -> bool:
    """Whether a file of this name holds the objects' outlines."""
    return path.suffix.lower() in _FORMATS


def check_object_file(path: Path) -> None:
    """Refuse a file that cannot be written, or that may hold someone's own labels."""
    if has_polygons(path):
        for module in ("rasterio", "shapely", "pyogrio"):
            import_extra(module, "geo", "Writing polygons")
    else:
        try:
            check_extension(path, "table")
        except OptionError:
            raise OptionError(
                f"The objects' file must end in .csv, .geojson or .gpkg, and {path} does not"
            ) from None
    check_writable(path)
    with naming(str(path)):
        if path.exists() and path.stat().st_size and not _is_own(path):
            raise OptionError(
                "it does not hold the objects of a scan, and would be overwritten. "
                "Choose another name"
            )


def _is_own(path: Path) -> bool:
    if path.suffix.lower() == ".gpkg":
        import pyogrio

        if [name for name, _ in pyogrio.list_layers(path)] != [_LAYER]:
            return False
        return tuple(pyogrio.read_info(path)["fields"]) == _FIELDS
    with path.open(encoding="utf-8", errors="replace") as file:
        start = file.readline(1024).strip()
    return start.removesuffix(",crs_x,crs_y") in (_GEOJSON_START, ",".join(_FIELDS))


def trace(labels: np.ndarray, block: Window) -> dict[int, list[Any]]:
    """Outline the numbered objects of a block, along the edges of the scene's pixels."""
    import rasterio
    from rasterio.features import shapes
    from shapely.geometry import shape

    polygons, corner = (
        defaultdict(list),
        rasterio.Affine.translation(block[1].start, block[0].start),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        # Rings that went on through a corner would cross themselves.
        for outline, label in shapes(labels, labels > 0, connectivity=4, transform=corner):
            polygons[int(label)].append(shape(outline))
    return polygons


def _geometries(objects: list[Found], placing: Placing) -> np.ndarray:
    import shapely

    # In whole pixels, so that parts meet exactly, and the points where they met can go.
    joined = [shapely.union_all(shapely.make_valid(each.polygons)) for each in objects]
    return shapely.transform(shapely.simplify(joined, 0), placing.located)


@contextmanager
def _table(path: Path, placing: Placing) -> Iterator[_Write]:
    def write(rows: list[Row], _: None) -> None:
        centres = placing.located(np.array([(row["x"], row["y"]) for row in rows])).tolist()
        file.write(
            csv_text(
                [*row.values(), *centre[: len(more)]]
                for row, centre in zip(rows, centres, strict=True)
            )
        )

    more = ("crs_x", "crs_y") if placing.geography else ()
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        file.write(csv_text([_FIELDS + more]))
        yield write


@contextmanager
def _geojson(path: Path, placing: Placing) -> Iterator[_Write]:
    """GDAL would read the whole file again to add to it. The standard asks for degrees."""
    import shapely
    from rasterio.warp import transform_geom

    def write(rows: list[Row], geometries: np.ndarray) -> None:
        if placing.geography and placing.ground:
            moved = transform_geom(
                placing.geography.crs, "EPSG:4326", list(geometries), precision=9
            )
            geometries = np.array([shapely.geometry.shape(each) for each in moved])
        texts = shapely.to_geojson(shapely.orient_polygons(geometries))
        for row, text in zip(rows, texts, strict=True):
            file.write("\n" if row["object"] == 1 else ",\n")
            file.write(
                f'{{"type": "Feature", "properties": {json.dumps(row)}, "geometry": {text}}}'
            )

    with path.open("w", encoding="utf-8") as file:
        file.write(_GEOJSON_START)
        yield write
        file.write("\n]}\n")


@contextmanager
def _geopackage(path: Path, placing: Placing) -> Iterator[_Write]:
    import pyogrio
    import shapely

    def write(rows: list[Row], geometries: Any, append: bool = True) -> None:
        columns: list[np.ndarray] = [
            np.array([row[field] for row in rows], kind)
            for field, kind in zip(_FIELDS, _TYPES, strict=True)
        ]
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "'crs' was not provided")
                pyogrio.raw.write(
                    str(path),
                    shapely.to_wkb(geometries),
                    columns,
                    _FIELDS,
                    layer=_LAYER,
                    driver="GPKG",
                    geometry_type="MultiPolygon",
                    crs=placing.geography.crs if placing.geography else None,
                    promote_to_multi=True,
                    append=append,
                )
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise OSError(str(error)) from error

    path.unlink()  # GDAL makes its own.
    write([], np.empty(0, object), append=False)
    yield write


_FORMATS: dict[str, Callable[[Path, Placing], AbstractContextManager[_Write]]] = {
    ".geojson": _geojson,
    ".json": _geojson,
    ".gpkg": _geopackage,
}


@contextmanager
def object_writer(
    path: Path, names: list[str], placing: Placing
) -> Iterator[Callable[[list[Found]], None]]:
    """Yield a function that adds objects to the file, which appears once the block has ended."""
    written = 0

    def add(objects: list[Found]) -> None:
        nonlocal written
        centres = np.array([(each.measured.y, each.measured.x) for each in objects])
        areas, is_square, unit = placing.sizes(*centres.T)
        rows = []
        for (number, own, _), area in zip(objects, areas.tolist(), strict=True):
            length: Any = own.length * area**0.5 if is_square else None
            real = own._replace(area=own.area * area, length=length, unit=unit)
            values = (float(f"{v:.9g}") if isinstance(v, float) else v for v in real.values())
            written += 1
            rows.append(dict(zip(_FIELDS, (written, names[number], *values), strict=True)))
        write(rows, _geometries(objects, placing) if has_polygons(path) else None)

    opened = _FORMATS.get(path.suffix.lower(), _table)
    with replacing(path) as draft, opened(draft, placing) as write:
        yield add
