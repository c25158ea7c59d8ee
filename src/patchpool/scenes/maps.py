"""The picture of a scan: one pixel for each tile, or for each of the scene's own."""

import colorsys
import math
import re
from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from PIL import Image, ImageColor

from patchpool.errors import OptionError
from patchpool.files import write_text
from patchpool.images.geography import Geography
from patchpool.images.windows import blocks
from patchpool.scenes.answers import Answers, Status
from patchpool.scenes.canvas import Canvas
from patchpool.scenes.geo import MAP_BLOCK, write_map
from patchpool.scenes.tiling import Tiling
from patchpool.tasks.labels import class_number

MAP_SUFFIXES = (".png", ".tif", ".tiff")
NO_COORDINATES = "A PNG holds no coordinates. For a GeoTIFF, end the map's name in .tif"

_GOLDEN_TURN = (3 - 5**0.5) / 2  # Successive hues stay as far apart as they can.
_SHADES = ((0.75, 0.85), (0.45, 1.0), (0.9, 0.55))  # Saturation and brightness
_UNKNOWN_COLOUR = (128, 128, 128, 255)
_RAMP_STOPS = 5
_MOST_OFFSET = 1000  # In spans of the values
_UNFIT_FOR_XML = re.compile("[\x00-\x1f\ud800-\udfff]")


class Map(NamedTuple):
    """Values (rows, columns, bands) for a TIFF, and the same as `indices` into an RGBA palette."""

    values: np.ndarray | Canvas
    nodata: float
    indices: np.ndarray
    palette: np.ndarray
    legend: list[dict[str, Any]]


def hex_colour(colour: np.ndarray) -> str:
    """Spell a colour as #rrggbb."""
    return f"#{bytes(colour[:3]).hex()}"


def checked_colours(classes: np.ndarray, colours: Mapping[Any, str]) -> dict[int, tuple[int, ...]]:
    """Give the colours that the user chose, by class number."""
    chosen: dict[int, tuple[int, ...]] = {}
    for label, text in colours.items():
        number = class_number(classes, label)
        try:
            chosen[number] = (*ImageColor.getrgb(text)[:3], 255)
        except ValueError:
            raise OptionError(f"{text!r} is not a colour, such as navy or #1f4e79") from None
    return chosen


def class_map(
    answers: Answers,
    classes: list[Any],
    colours: dict[int, tuple[int, ...]],
    areas: Iterable[np.ndarray],
    with_probabilities: bool,
) -> Map:
    """Draw class numbers. The type's two largest values stand for unknown and for no data.

    `areas` are those of the tiles, row by row.
    """
    dtype = np.min_scalar_type(len(classes) + 1)
    nodata = int(np.iinfo(dtype).max)
    indices = answers.classes.astype(dtype)
    indices[answers.status != Status.OK] = nodata
    indices[answers.status == Status.UNKNOWN] = nodata - 1
    palette = np.zeros((nodata + 1, 4), np.uint8)
    for number in range(len(classes)):
        colour = colorsys.hsv_to_rgb((0.58 + number * _GOLDEN_TURN) % 1, *_SHADES[number // 5 % 3])
        palette[number] = colours.get(number, np.rint(255 * np.array([*colour, 1])))
    palette[nodata - 1] = _UNKNOWN_COLOUR
    labels: dict[int, Any] = dict(enumerate(classes))
    if answers.count(Status.UNKNOWN):
        labels[nodata - 1] = None
    counts, covered = np.zeros(nodata + 1, int), np.zeros(nodata + 1)
    for row, area in zip(indices, areas, strict=True):
        counts += np.bincount(row, minlength=nodata + 1)
        covered += np.bincount(row, area, nodata + 1)
    legend = [
        {
            "value": at,
            "label": label,
            "colour": hex_colour(palette[at]),
            "tiles": int(counts[at]),
            "area": float(covered[at]),
        }
        for at, label in labels.items()
    ]
    bands = [indices]
    if with_probabilities:
        bands.append(np.nan_to_num(np.rint(100 * answers.values), nan=nodata).astype(dtype))
    return Map(np.dstack(bands), nodata, indices, palette, legend)


def value_map(answers: Answers) -> Map:
    """Draw a regressor's first output, from its least value to its greatest."""
    from matplotlib import colormaps

    top, nodata = 254, 255
    palette = np.zeros((nodata + 1, 4), np.uint8)
    palette[:nodata] = colormaps["viridis"](np.linspace(0, 1, top + 1), bytes=True)
    known = answers.status == Status.OK
    values = answers.values[..., 0][known]
    indices, legend = np.full(known.shape, nodata, np.uint8), []
    if len(values):
        low, span = float(values.min()), float(np.ptp(values))
        indices[known] = np.rint((values - low) / (span or 1) * top)
        stops = np.linspace(0, top, _RAMP_STOPS if span else 1).astype(int).tolist()
        legend = [
            {"value": low + span * at / top, "colour": hex_colour(palette[at])} for at in stops
        ]
    # A large offset, such as a time's, leaves single precision too few digits for the differences.
    every = answers.values[known]
    is_coarse = len(every) and (abs(every).max(axis=0) > _MOST_OFFSET * np.ptp(every, axis=0)).any()
    return Map(
        answers.values.astype(np.float64 if is_coarse else np.float32),
        np.nan,
        indices,
        palette,
        legend,
    )


def write_png(path: Path, drawn: Map) -> None:
    """Write the colours, with the indices as well if they fit in a PNG's palette."""
    if drawn.indices.dtype == np.uint8:
        picture = Image.fromarray(drawn.indices)
        picture.putpalette(drawn.palette.tobytes(), "RGBA")
    else:
        picture = Image.fromarray(drawn.palette[drawn.indices])
    picture.save(path, "PNG")


def _names(legend: list[dict[str, Any]]) -> dict[int, str]:
    labels = {each["value"]: each["label"] for each in legend if "label" in each}
    return {
        value: _UNFIT_FOR_XML.sub("?", "unknown" if label is None else str(label))
        for value, label in labels.items()
    }


def write_class_names(map_path: Path, legend: list[dict[str, Any]]) -> None:
    """Name the values for GDAL, which keeps a TIFF's categories in a file beside it.

    With no names, that file is removed, as GDAL does: it describes an earlier map.
    """
    path = Path(f"{map_path}.aux.xml")
    if not (names := _names(legend)):
        path.unlink(missing_ok=True)
        return
    items = (f"<Category>{escape(names.get(at, ''))}</Category>" for at in range(max(names) + 1))
    band = (
        f'<PAMRasterBand band="1"><CategoryNames>{"".join(items)}</CategoryNames></PAMRasterBand>'
    )
    write_text(path, f"<PAMDataset>{band}</PAMDataset>\n")


def write_tiff(path: Path, drawn: Map, tiling: Tiling, geography: Geography | None) -> None:
    """Write class numbers with their palette, or a regressor's values."""
    palette = None if drawn.values.dtype.kind == "f" else drawn.palette
    names = {f"CLASS_{value}": name for value, name in _names(drawn.legend).items()}
    if geography is not None:
        write_map(geography, path, drawn.values, tiling, drawn.nodata, palette, names)
        return
    values, several = drawn.values, drawn.values.shape[2] > 1
    palette = None if several else palette  # A plain TIFF with a palette has one band.
    # GDAL unescapes these twice.
    items = "".join(
        f'<Item name="{key}">{escape(escape(name))}</Item>' for key, name in names.items()
    )
    tifffile.imwrite(
        path,
        (values[block] for block in blocks(tiling.shape, MAP_BLOCK, MAP_BLOCK)),
        shape=values.shape if several else values.shape[:2],
        dtype=values.dtype,
        tile=(MAP_BLOCK, MAP_BLOCK),
        bigtiff=math.prod(values.shape) * values.dtype.itemsize > 2**31,
        photometric="minisblack" if palette is None else "palette",
        planarconfig="contig" if several else None,
        colormap=None if palette is None else palette[:, :3].T * np.uint16(257),
        compression="zlib",
        extratags=[
            ("GDAL_NODATA", "s", 0, str(drawn.nodata), True),
            ("GDAL_METADATA", "s", 0, f"<GDALMetadata>{items}</GDALMetadata>".encode(), True),
        ],
    )
