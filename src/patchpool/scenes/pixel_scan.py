"""A segmenter's scan from end to end: a scene in, and out its map, its areas and its objects."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice, repeat
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets.legend import UNLABELLED, Legend
from patchpool.errors import DataError, OptionError
from patchpool.files import replacing
from patchpool.images.formats import MAX_PIXELS
from patchpool.images.ground import Ground
from patchpool.images.objects import PixelSize
from patchpool.images.windows import Pair, blocks
from patchpool.messages import naming
from patchpool.model.outlining import Segmenter
from patchpool.scenes.canvas import Canvas, open_canvas
from patchpool.scenes.geo import tile_areas
from patchpool.scenes.maps import (
    NO_COORDINATES,
    Map,
    checked_colours,
    hex_colour,
    write_class_names,
    write_png,
    write_tiff,
)
from patchpool.scenes.object_files import Placing, has_polygons, object_writer, trace
from patchpool.scenes.objects import SceneObjects
from patchpool.scenes.outlining import outline_scene
from patchpool.scenes.request import Request
from patchpool.scenes.scene import open_scene
from patchpool.scenes.specks import check_least_area, drop_scene_specks
from patchpool.scenes.table import write_class_table
from patchpool.scenes.tiling import Tiling, check_resolution
from patchpool.shards import Executor
from patchpool.tasks.regions import Segmentation
from patchpool.tasks.regions.outline import Measuring

_BAND_PIXELS = 2**20


def scan_pixels(
    task: Segmentation, model: Segmenter, request: Request, executor: Executor
) -> dict[str, Any]:
    """Give every pixel its class, and summarise the files that were written."""
    for name in (name for name in ("tile", "stride", "min_confidence") if getattr(request, name)):
        raise OptionError(f"`{name}` does not apply to a segmenter, which answers for every pixel")
    image, picture, table, objects = request.image, request.picture, request.table, request.objects
    colours, is_png = checked_colours(task.classes, request.colours), request.is_png
    values = _pixel_values(task.legend)
    with ExitStack() as opened:
        scene = opened.enter_context(open_scene(image, model.pixel_format, executor.threads))
        geography = scene.geography if scene.geography and scene.geography.is_located else None
        ground, size = geography.ground if geography else None, scene.size
        with naming(str(image)):
            check_resolution(model, ground.resolution if ground else None, request.any_resolution)
        if is_png and (size[0] * size[1] > MAX_PIXELS or values.dtype != np.uint8):
            why = "so many pixels" if values.dtype == np.uint8 else "class values over 255"
            raise OptionError(f"A PNG map cannot hold {why}. End the map's name in .tif")
        rules, stated = _rules(task, request.measuring, ground)
        placing = Placing(stated, geography)
        check_least_area(rules, size)

        # From here on, a full disk is reported as a failure to write the map.
        draft = opened.enter_context(replacing(picture))

        def canvas(*bands: int, dtype: Any = np.uint8) -> Canvas:
            return opened.enter_context(open_canvas(draft.parent, (*size, *bands), dtype))

        classes, confidence = canvas(), canvas()
        outline_scene(model, scene, str(image), request.input_range, executor, classes, confidence)
        if rules.least_pixels > 1:
            drop_scene_specks(rules, classes, classes := canvas())
        drawing = canvas(1 + request.probability_band, dtype=values.dtype)
        pixel_areas, unit = _pixel_areas(size, placing)
        pixels, areas = _draw(classes, confidence, values, pixel_areas, drawing)
        if not (known := int(pixels[:UNLABELLED].sum())):
            raise DataError(f"{image}: it holds no data: the file marks every pixel so")

        write = (
            opened.enter_context(object_writer(objects, task.names, placing)) if objects else None
        )
        tracer = trace if objects and has_polygons(objects) else None
        counts = SceneObjects(rules, classes, confidence, write, tracer).count()
        palette = np.zeros((np.iinfo(values.dtype).max + 1, 4), np.uint8)
        for number, colour in enumerate(task.legend.palette):
            palette[values[number]] = colours.get(number, (*colour, 255))
        legend = [
            {
                "value": int(values[number]),
                "label": name,
                "colour": hex_colour(palette[values[number]]),
                "pixels": int(pixels[number]),
                "share": float(pixels[number] / known),
                "area": float(f"{areas[number]:.9g}"),
                "objects": counts[number],
            }
            for number, name in enumerate(task.names)
        ]
        indices = drawing[:, :][..., 0] if is_png else np.zeros(0)
        drawn = Map(drawing, int(values[UNLABELLED]), indices, palette, legend)
        if is_png:
            write_png(draft, drawn)
        else:
            write_tiff(draft, drawn, Tiling.of_pixels(size), geography)
        write_class_table(opened.enter_context(replacing(table)), legend, unit)
    if geography and is_png:
        progress.warn(NO_COORDINATES)
    write_class_names(picture, legend if geography and not is_png else [])
    return {
        "map": str(picture),
        "table": str(table),
        "objects": objects and str(objects),
        "size": list(size),
        "crs": geography.crs if geography else None,
        "no_data": int(pixels[UNLABELLED]),
        "area_unit": unit,
        "legend": legend,
    }


def _rules(
    task: Segmentation, given: dict[str, Any], ground: Ground | None
) -> tuple[Measuring, PixelSize | None]:
    """Apply the options for objects, and give any pixel size that overrules the ground's."""
    is_stated = bool(given.get("pixel_size") or task.pixel_size)
    if ground and not is_stated:
        given = given | {"pixel_size": f"{np.prod(ground.resolution) ** 0.5:.9f}m"}
    rules = task.with_measuring(**given).measuring
    return rules, rules.size if is_stated else None


def _pixel_values(legend: Legend) -> np.ndarray:
    """List each class's value in the map: its number in training, or its place if it had a colour.

    At UNLABELLED is the highest value that is free, for no data.
    """
    own = np.arange(len(legend.names)) if legend.form == "colours" else np.array(legend.values)
    dtype = np.min_scalar_type(own.max())
    free = np.setdiff1d(np.arange(np.iinfo(dtype).max + 1), own)[-1]
    values = np.full(UNLABELLED + 1, free, dtype)
    values[: len(own)] = own
    return values


def _pixel_areas(size: Pair, placing: Placing) -> tuple[Iterator[np.ndarray], str]:
    if placing.size:
        return repeat(np.full(size[1], placing.size.side**2)), f"{placing.size.unit}²"
    return tile_areas(Tiling.of_pixels(size), placing.ground)


def _draw(
    classes: Canvas,
    confidence: Canvas,
    values: np.ndarray,
    pixel_areas: Iterator[np.ndarray],
    drawing: Canvas,
) -> tuple[np.ndarray, np.ndarray]:
    """Write the map's values, and add up each class's pixels and area."""
    pixels, areas, width = np.zeros(len(values), int), np.zeros(len(values)), classes.size[1]
    for band in blocks(classes.size, _BAND_PIXELS // width + 1, width):
        own = classes[band]
        weights = np.concatenate(list(islice(pixel_areas, len(own))))
        pixels += np.bincount(own.ravel(), minlength=len(values))
        areas += np.bincount(own.ravel(), weights, len(values))
        layers = [values[own]]
        if drawing.shape[2] > 1:
            percent = np.rint(confidence[band] / 2.55)
            layers.append(np.where(own == UNLABELLED, values[UNLABELLED], percent))
        drawing[band] = np.dstack(layers)
    return pixels, areas
