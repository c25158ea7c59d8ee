"""Finding the scenes that shapes lie on, and bringing them into those scenes' pixels."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.env import ensure_env
from rasterio.errors import CRSError

from patchpool.datasets.labels import composed
from patchpool.datasets.listing import Listed
from patchpool.datasets.names import stem
from patchpool.datasets.polygons.drawing import Drawing
from patchpool.errors import DataError
from patchpool.files import is_same_file
from patchpool.images.geography import Geography
from patchpool.images.windows import Pair

_SLACK = 0.1  # Of a scene's extent, within which shapes are worth moving to its system.


def single_parts(geometries: Any) -> tuple[np.ndarray, np.ndarray]:
    """Take collections apart. Give the polygons, lines and points, and where each came from."""
    parts = np.fromiter(geometries, object)
    owners = np.arange(len(parts))
    while True:
        parts, places = shapely.get_parts(parts, return_index=True)
        owners = owners[places]
        if (shapely.get_type_id(parts) < shapely.GeometryType.MULTIPOINT).all():
            is_real = np.isfinite(shapely.bounds(parts)).all(axis=1)
            return parts[is_real], owners[is_real]


class Shapes:
    """The single parts of all the drawings' features, in one table.

    GIS users often join all of a class's polygons into one feature, which could never be held out.
    """

    def __init__(self, drawings: Sequence[Drawing]) -> None:
        self.drawings = drawings
        self.geometries, self.features = single_parts(g for d in drawings for g in d.geometries)
        self.bounds = shapely.bounds(self.geometries)
        self._starts = np.cumsum([0, *(len(drawing.labels) for drawing in drawings)])
        self.feature_labels = np.array([each for d in drawings for each in d.labels], object)
        groups = [each for d in drawings for each in d.groups or [""] * len(d.labels)]
        self.labels = self.feature_labels[self.features]
        self.groups = np.array(groups, object)[self.features]

    def rows(self, drawing: int) -> np.ndarray:
        """List the parts of one drawing."""
        return np.arange(*np.searchsorted(self.features, self._starts[drawing : drawing + 2]))

    @cached_property
    def by_system(self) -> dict[str | None, np.ndarray]:
        """List the parts that may lie on the ground, by their coordinate system, if it is known."""
        found = defaultdict(list)
        for at, drawing in enumerate(self.drawings):
            if not drawing.in_pixels:
                # GeoJSON should be in degrees unless it says otherwise, but not every program's is.
                fits = (np.abs(self.bounds[rows := self.rows(at)]) <= (360, 90, 360, 90)).all()
                usual = "EPSG:4326" if drawing.may_be_degrees and fits else None
                found[drawing.crs or usual].append(rows)
        return {system: np.concatenate(rows) for system, rows in found.items()}

    def title(self, feature: int) -> str:
        """Name a feature by its place in its drawing, counted from 1."""
        at = int(np.searchsorted(self._starts, feature, "right")) - 1
        where = f" of {self.drawings[at].name}" * (len(self.drawings) > 1)
        return f"feature {feature - self._starts[at] + 1}{where}"


class Placed(NamedTuple):
    """Some `rows` of the table of shapes, as valid `geometries` in one scene's pixels."""

    rows: np.ndarray
    geometries: np.ndarray


def _names(name: str) -> list[str]:
    """List ever vaguer forms of a path: its tails, and then its name without its extension."""
    parts = composed(name).replace("\\", "/").split("/")
    return [*("/".join(parts[at:]) for at in range(len(parts))), stem(parts[-1])]


def _scene_of(drawing: Drawing, by_name: dict[str, dict[int, Listed]]) -> int | None:
    names = _names(drawing.image or drawing.name)
    found = next((by_name[name] for name in names if name in by_name), {})
    if len(found) < 2:
        return next(iter(found), None)
    paths = {at: Path(file.entry.name) for at, file in found.items()}
    beside = [at for at in paths if is_same_file(paths[at].parent, Path(drawing.name).parent)]
    if len(beside) != 1:
        first, second, *_ = paths.values()
        raise DataError(f"{drawing.name}: it could belong to {first} or to {second}")
    return beside[0]


def pair_by_name(drawings: Sequence[Drawing], scenes: Sequence[Listed]) -> dict[int, list[int]]:
    """List the drawings that may be in each scene's pixels. A lone one belongs to a lone scene."""
    by_name, paired = defaultdict[str, dict[int, Listed]](dict), defaultdict(list)
    for at, scene in enumerate(scenes):
        names = _names(scene.path)
        for name in (*names, stem(names[-1])):  # As in `slide.ome.tif`
            by_name[name][at] = scene
    for at, drawing in enumerate(drawings):
        if not drawing.crs:
            number = 0 if len(drawings) == len(scenes) == 1 else _scene_of(drawing, by_name)
            if number is not None:
                paired[number].append(at)
    for number, own in paired.items():
        if len(whole := [drawings[at].name for at in own if drawings[at].image]) > 1:
            raise DataError(
                f"{scenes[number].entry.name}: both {whole[0]} and {whole[1]} belong to it"
            )
    return paired


def _touching(rows: np.ndarray, geometries: np.ndarray, size: Pair) -> Placed:
    left, top, right, bottom = shapely.bounds(geometries).T
    is_near = (right >= 0) & (bottom >= 0) & (left < size[1]) & (top < size[0])
    rows, geometries = rows[is_near], shapely.make_valid(geometries[is_near], method="structure")
    is_on = shapely.intersects(geometries, shapely.box(0, 0, size[1], size[0]))
    return Placed(rows[is_on], geometries[is_on])


def place_pixels(shapes: Shapes, drawing: int, size: Pair) -> Placed:
    """Give the shapes of a drawing in pixels that touch its image."""
    geometries, own = shapes.geometries[rows := shapes.rows(drawing)], shapes.drawings[drawing]
    if len(rows) and not own.in_pixels:
        left, top, right, bottom = shapely.total_bounds(geometries)
        if 0 < max(right - left, bottom - top) < 2:
            raise DataError(f"it has no coordinate system, but {own.name} seems to be in degrees")
        if bottom <= 0:  # QGIS hangs a plain picture below the origin.
            geometries = shapely.transform(geometries, lambda points: points * (1, -1))
    return _touching(rows, geometries, size)


@ensure_env
def place_on_ground(shapes: Shapes, crs: str | None, geography: Geography, size: Pair) -> Placed:
    """Give the shapes of one system that touch a scene. If either's is unknown, they share one."""
    is_other, matrix = bool(crs and geography.system), geography.matrix
    steps = (-_SLACK, 1 + _SLACK)
    corners = [(across * size[1], down * size[0], 1) for across in steps for down in steps]
    extent = shapely.MultiPoint(corners @ matrix.T).bounds

    def in_pixels(points: np.ndarray) -> np.ndarray:
        if is_other and len(points):
            points = np.transpose(warp.transform(crs, geography.system, *points.T))
        return (points - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T

    try:
        # Only those nearby are moved, since the scene's system may not reach the others.
        west, south, east, north = (
            warp.transform_bounds(geography.system, crs, *extent) if is_other else extent
        )
        left, bottom, right, top = shapes.bounds[rows := shapes.by_system[crs]].T
        is_aside = (west < east) & (
            (right < west) | (left > east)
        )  # Else it spans the antimeridian.
        rows = rows[~((top < south) | (bottom > north) | is_aside)]
        return _touching(rows, shapely.transform(shapes.geometries[rows], in_pixels), size)
    except (CPLE_BaseError, CRSError) as error:
        raise DataError(f"the shapes cannot be moved to its coordinates ({error})") from error
