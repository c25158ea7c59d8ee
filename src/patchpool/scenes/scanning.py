"""A scan from end to end: a scene in, a map and a table out."""

from collections.abc import Mapping, Sequence
from functools import singledispatch
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.errors import DataError, OptionError
from patchpool.files import PathLike, check_extension, check_writable, is_same_file, replacing
from patchpool.messages import counted, naming
from patchpool.model.model import Model
from patchpool.scenes.answers import Answers, Status, answer_tiles
from patchpool.scenes.geo import map_transform, tile_areas
from patchpool.scenes.maps import (
    MAP_SUFFIXES,
    NO_COORDINATES,
    checked_colours,
    class_map,
    value_map,
    write_class_names,
    write_png,
    write_tiff,
)
from patchpool.scenes.object_files import check_object_file
from patchpool.scenes.pixel_scan import scan_pixels
from patchpool.scenes.request import Request
from patchpool.scenes.scene import open_scene
from patchpool.scenes.table import is_table, write_table
from patchpool.scenes.tiling import MAX_TILES, Tiling, checked_pair, scaled_tile
from patchpool.shards import Executor
from patchpool.table_marks import check_table, mark_table
from patchpool.tasks import Segmentation, Task


def scan_scene(
    model: Model,
    image_path: PathLike,
    map_path: PathLike,
    executor: Executor,
    *,
    tile: int | Sequence[int] | None = None,
    stride: int | Sequence[int] | None = None,
    table_path: PathLike | None = None,
    min_confidence: float = 0,
    input_range: Sequence[float] | None = None,
    colours: Mapping[Any, str] | None = None,
    probability_band: bool = False,
    objects_path: PathLike | None = None,
    min_area: float | str | None = None,
    pixel_size: str | None = None,
    split_touching: bool | None = None,
    any_resolution: bool = False,
) -> dict[str, Any]:
    """Predict each tile of a large image, and write a map and a table of the answers.

    A segmenter predicts each pixel instead, and its table has a row for each class.

    Parameters
    ----------
    model
        Of any kind, unless it crops its frames.
    image_path
        The scene. A tiled or striped TIFF is read piece by piece.
    map_path
        A PNG or TIFF to write, with one pixel for each tile. A GeoTIFF's TIFF is a GeoTIFF.
    executor
        Runs the predictions.
    tile
        A side, or (height, width), in pixels. By default, that of a typical training image or,
        if both are georeferenced, as much ground as one covers.
    stride
        The step between tiles, likewise. By default, the tile.
    table_path
        A CSV to write. By default, `map_path` with the suffix `.csv`.
    min_confidence, input_range
        As for prediction.
    colours
        For some classes, a name such as "navy" or a code such as "#1f4e79".
    probability_band
        Give a TIFF of classes a second band: each answer's probability, in percent. A model of
        tags adds a band for each tag.
    objects_path
        For a segmenter: a CSV, GeoJSON or GeoPackage to write, with each object.
    min_area, pixel_size, split_touching
        For a segmenter, as for prediction. By default, those that it was trained with.
    any_resolution
        Let a segmenter map a scene whose pixels are far larger or smaller than it learned from.

    Returns
    -------
    dict
        Plain values: the files written, the tiling, counts of tiles, and the map's legend.
    """
    image, picture = Path(image_path), Path(map_path)
    objects = None if objects_path is None else Path(objects_path)
    if probability_band and picture.suffix.lower() == ".png":
        raise OptionError("A PNG cannot hold `probability_band`. End the map's name in .tif")
    measuring = {"min_area": min_area, "pixel_size": pixel_size, "split_touching": split_touching}
    request = Request(
        image,
        picture,
        _checked_outputs(image, picture, table_path, objects),
        objects,
        None if tile is None else checked_pair("tile", tile),
        None if stride is None else checked_pair("stride", stride),
        min_confidence,
        input_range,
        colours or {},
        probability_band,
        any_resolution,
        {name: value for name, value in measuring.items() if value is not None},
    )
    tables = {"a scan": request.table} | ({"a scan's objects": objects} if objects else {})
    for kind, path in tables.items():
        check_table(path, kind)
    summary = _scan(model.task, model, request, executor)
    for kind, path in tables.items():
        mark_table(path, kind)
    return summary


@singledispatch
def _scan(task: Task, model: Model, request: Request, executor: Executor) -> dict[str, Any]:
    image, picture, table = request.image, request.picture, request.table
    if model.pixel_format.crop:
        raise OptionError(
            "This model crops whole frames, so it cannot scan tiles. Train it without `crop`"
        )
    task.allow(probability_band=request.probability_band, colour=request.colours)
    own = {"objects": request.objects, "any_resolution": request.any_resolution}
    for name in [*(name for name in own if own[name]), *request.measuring]:
        raise OptionError(f"In a scan, `{name}` goes with a segmenter, and this is {task.noun}")
    chosen, is_png = checked_colours(np.array(task.answers), request.colours), request.is_png
    with open_scene(image, model.pixel_format, executor.threads) as scene:
        geography = scene.geography if scene.geography and scene.geography.is_located else None
        ground = geography.ground if geography else None
        with naming(str(image)):
            size = scaled_tile(model, ground.resolution if ground else None, request.tile)
        tiling = _checked_tiling(image, Tiling(scene.size, size, request.stride or size))
        answers = answer_tiles(
            model, scene, str(image), tiling, executor, request.min_confidence, request.input_range
        )
    refused, no_data = answers.count(Status.REFUSED), answers.count(Status.NO_DATA)
    if refused and refused + no_data == answers.status.size:
        raise DataError(f"{image}: no tile can be used. In the first, {answers.refusal}")

    areas, area_unit = tile_areas(tiling, ground)
    labels = task.answers
    drawn = (
        class_map(answers, labels, chosen, areas, request.probability_band)
        if labels
        else value_map(answers)
    )
    with replacing(picture) as map_draft:
        if is_png:
            write_png(map_draft, drawn)
        else:
            write_tiff(map_draft, drawn, tiling, geography)
        with replacing(table) as table_draft:
            transform = map_transform(geography, tiling) if geography else None
            write_table(table_draft, answers, tiling, transform)
    if geography and is_png:
        progress.warn(NO_COORDINATES)
    write_class_names(picture, drawn.legend if geography and not is_png else [])
    _note_omissions(tiling, answers)
    tagged = task.tile_tags(answers.values.reshape(answers.status.size, -1))
    counts = {name: int(own.sum()) for name, own in tagged.items()}
    return ({"tags": counts} if counts else {}) | {
        "map": str(picture),
        "table": str(table),
        "size": list(tiling.scene),
        "tile": list(tiling.tile),
        "stride": list(tiling.stride),
        "rows": tiling.shape[0],
        "columns": tiling.shape[1],
        "uncovered": list(tiling.uncovered),
        "crs": geography.crs if geography else None,
        "tiles": answers.status.size,
        "unknown": answers.count(Status.UNKNOWN),
        "unfamiliar": int(answers.unfamiliar.sum()),
        "no_data": no_data,
        "refused": refused,
        "area_unit": area_unit,
        "legend": drawn.legend,
    }


_scan.register(Segmentation, scan_pixels)


def _checked_outputs(
    image: Path, picture: Path, table_path: PathLike | None, objects: Path | None
) -> Path:
    """Refuse outputs that cannot be written or would destroy something. Return the table's path."""
    if picture.suffix.lower() not in MAP_SUFFIXES:
        raise OptionError(f"The map's name must end in .png or .tif, and {picture} does not")
    table = picture.with_suffix(".csv") if table_path is None else Path(table_path)
    check_extension(table, "table")
    check_writable(picture)
    check_writable(table)
    roles = {"scene": image, "map": picture, "table": table}
    roles |= {"objects": objects} if objects else {}
    for first, second in combinations(roles, 2):
        if is_same_file(roles[first], roles[second]):
            raise OptionError(f"The {second} would overwrite the {first}, {roles[first]}")
    if objects:
        check_object_file(objects)
    with naming(str(table)):
        if table_path is None and table.exists() and not is_table(table):
            raise OptionError(
                "it is not the table of a scan, and would be overwritten. "
                "Give the map another name, or name the table"
            )
    return table


def _checked_tiling(image: Path, tiling: Tiling) -> Tiling:
    (height, width), (rows, columns) = tiling.scene, tiling.shape
    if min(rows, columns) < 1:
        raise DataError(
            f"{image}: it is {height} pixels high and {width} wide, too small for a tile "
            f"{tiling.tile[0]} high and {tiling.tile[1]} wide. Choose a smaller `tile`"
        )
    if rows * columns > MAX_TILES:
        raise OptionError(
            f"{image}: it has {rows * columns:,} tiles, over the limit of {MAX_TILES:,}. "
            "Choose a larger `stride`"
        )
    return tiling


def _note_omissions(tiling: Tiling, answers: Answers) -> None:
    edges = zip(tiling.uncovered, ("bottom", "right"), strict=True)
    if left := [f"{counted(pixels, 'pixel')} at the {edge}" for pixels, edge in edges if pixels]:
        progress.note(f"The strides leave {' and '.join(left)} unscanned")
    if refused := answers.count(Status.REFUSED):
        progress.warn(f"No answer for {counted(refused, 'tile')}. In the first, {answers.refusal}")
