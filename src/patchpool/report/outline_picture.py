"""What a segmenter found in one image: its outlines, its classes, and where it is unsure."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from scipy.special import softmax

from patchpool.images import resize_pixels
from patchpool.messages import counted, percent
from patchpool.model.outlining import Segmenter, census, tile_scores, tiles
from patchpool.network.layers import Maps
from patchpool.report import overlays, pictures
from patchpool.report.pictures import image_name, shortened
from patchpool.tasks import Segmentation
from patchpool.tasks.task import Values

if TYPE_CHECKING:
    from patchpool.report.canvas import Canvas

# The layout, in pixels.
_SIDE, _LEAST_COLUMN, _MARGIN, _TOP = 560, 340, 24, 84
_LINE, _SWATCH, _SCALE = 26, 16, 200
_MOST_KEYS, _LONGEST_NAME = 45, 28
_MUTED = "#5b6673"
_MOST_DOUBT = 0.5  # The chance of another class at which the map of doubt is darkest.


class OutlineView(NamedTuple):
    """An image's `row` of `predict`, and three `panels`. The last is of any class `output`."""

    row: Values
    panels: tuple[np.ndarray, np.ndarray, np.ndarray]
    output: int | None


def view_outline(
    model: Segmenter, pixels: np.ndarray, maps: Maps, output: int | None = None
) -> OutlineView:
    """Outline loaded pixels, and keep only what is shown."""
    task, found = cast(Segmentation, model.task), census(model, pixels, maps)
    picture, colours = overlays.shown_image(pixels, model.pixel_format, _SIDE), task.legend.colours
    if output is None:
        drawn = [at for at in range(len(colours)) if at != task.measuring.background]
        chances, top = 255 - found.outline.confidence, 255 * _MOST_DOUBT
    else:
        drawn, chances, top = [output], _class_probability(model, pixels, maps, output), 255
    chances = resize_pixels(chances[None, ..., None], *picture.shape[:2])[0, ..., 0]
    panels = (
        overlays.outlined(picture, found.outline.classes, colours, drawn),
        overlays.filled(picture, found.outline.classes, colours),
        pictures.shaded(chances, top),
    )
    return OutlineView(task.row(task.predictions([found], {}), 0), panels, output)


def _class_probability(model: Segmenter, pixels: np.ndarray, maps: Maps, output: int) -> np.ndarray:
    """Give it out of 255. All the classes' together might not fit in memory."""
    found = np.empty(pixels.shape[:2], np.uint8)
    for read, kept, place in tiles(model, *pixels.shape[:2]):
        scores = tile_scores(model, pixels[read], maps)[kept]
        found[place] = np.rint(255 * np.nan_to_num(softmax(scores, axis=2)[..., output]))
    return found


def draw_outline(task: Segmentation, name: str, view: OutlineView, kind: str = "png") -> bytes:
    """Draw the panels of the image so named, with a legend, in the format `kind`."""
    from patchpool.report.canvas import Canvas  # Matplotlib's drawing is slow to import.

    (height, width), keys = view.panels[0].shape[:2], _keys(task, view.row)
    column, bottom = max(width, _LEAST_COLUMN), _TOP + height
    lefts = [_MARGIN + at * (column + _MARGIN) for at in range(4)]
    canvas = Canvas(lefts[3], bottom + _LINE * (2 + -(-len(keys) // 3)) + _MARGIN // 2)
    canvas.text(_MARGIN, 30, title := image_name(name), 20, weight="bold")
    titles, ends = ("Outlines", "Classes", "Where the model is unsure"), ("sure", "a toss-up")
    if view.output is not None:
        own = shortened(task.names[view.output], _LONGEST_NAME)
        titles, ends = (f"Outlines of {own}", "Classes", f"Probability of {own}"), ("0%", "100%")
    for left, panel, text in zip(lefts, view.panels, titles, strict=False):
        canvas.text(left, _TOP - 16, text, 16, column, weight="bold")
        canvas.picture(left, _TOP, width, height, panel)
    _draw_scale(canvas, lefts[2], bottom + _LINE * 0.7, ends)
    for at, (colour, text) in enumerate(keys):
        left, y = lefts[at % 3], bottom + _LINE * (2 + at // 3)
        if colour is not None:
            swatch = np.pad(np.tile(colour, (_SWATCH - 2, _SWATCH - 2, 1)), [(1, 1)] * 2 + [(0, 0)])
            canvas.picture(left, y - _SWATCH / 2, _SWATCH, _SWATCH, swatch)
        canvas.text(left + _LINE, y, text, 15, column - _LINE)
    return canvas.file(kind, {"Title": title, "Description": "; ".join(text for _, text in keys)})


def _keys(task: Segmentation, row: Values) -> list[tuple[np.ndarray | None, str]]:
    """Give the colour and the caption of each class that was found, the largest first."""
    keys = list[tuple[np.ndarray | None, str]]()
    for at in sorted(range(len(task.names)), key=lambda at: -row["shares"][task.names[at]]):
        if share := row["shares"][name := task.names[at]]:
            objects = f", {counted(row['counts'][name], 'object')}" * (
                at != task.measuring.background
            )
            text = f"{shortened(name, _LONGEST_NAME)}: {percent(share)}{objects}"
            keys.append((task.legend.colours[at], text))
    if len(keys) > _MOST_KEYS:
        keys[_MOST_KEYS - 1 :] = [(None, f"and {len(keys) - _MOST_KEYS + 1} smaller classes")]
    return keys


def _draw_scale(canvas: "Canvas", left: float, y: float, ends: tuple[str, str]) -> None:
    canvas.text(left, y, ends[0], 13, color=_MUTED)
    canvas.picture(left + 36, y - 5, _SCALE, 10, pictures.shaded(np.arange(_SCALE)[None]))
    canvas.text(left + 44 + _SCALE, y, ends[1], 13, color=_MUTED)
