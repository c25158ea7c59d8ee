"""One image's explanation as a picture."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from patchpool.errors import OptionError
from patchpool.files import EXTENSIONS, PathLike, check_writable, is_same_file, replacing
from patchpool.images import Images, resize_pixels
from patchpool.images.batches import Rows, load_all
from patchpool.messages import number_text
from patchpool.model.explanation import Explanation, explain, explain_image
from patchpool.model.model import Model
from patchpool.model.prediction import answer
from patchpool.report import pictures
from patchpool.report.breakdown import Breakdown, break_down
from patchpool.report.pictures import image_name, shortened

if TYPE_CHECKING:
    from patchpool.report.canvas import Canvas

# The layout, in pixels.
_WIDTH, _HEIGHT = 1240, 600
_MARGIN = 32
_SIDE = 384
_TOP = 140
_LIST_LEFT = 880
_GAP, _LARGEST_ICON = 8, 90
_MUTED = "#5b6673"


def save_explanation(
    model: Model, images: Images, path: PathLike, output: int | None = None
) -> Explanation:
    """Draw the evidence for and against a class in one image, and return it.

    Parameters
    ----------
    model : Model
    images : Images
        Exactly one.
    path : path
        The .png, .svg or .pdf file to write.
    output : int, optional
        A class number or a regressor's column. By default the model's answer, or the first column.
    """
    _check_request(images, Path(path))
    found = explain_image(model, images, output)
    with replacing(path) as draft:
        draft.write_bytes(draw_explanation(model, images, found, picture_format(Path(path))))
    return found


def draw_explanation(model: Model, images: Images, found: Explanation, kind: str = "png") -> bytes:
    """Give the file of the picture, in the format `kind`."""
    from patchpool.report.canvas import Canvas  # Matplotlib's drawing is slow to import.

    size = model.pixel_format
    pixels = load_all(images, size)[0]
    left, top, right, bottom = found.placement.extent
    display = size.resized(*pictures.fitted((bottom - top, right - left), _SIDE))
    picture = pictures.viewable(load_all(images, display)[0], size)

    split = break_down(found)
    canvas = Canvas(_WIDTH if split.pieces else _LIST_LEFT - _GAP * 3, _HEIGHT)
    title, verdict = _headings(model, pixels, found)
    canvas.text(_MARGIN, 42, title, 26, weight="bold")
    canvas.text(_MARGIN, 78, verdict, 15, color=_MUTED)
    _draw_heat(canvas, picture, found)
    bands = "" if size.bands in (1, 3) else f" (mean of {size.bands} bands)"
    canvas.text(_MARGIN, _TOP - 18, "Image" + bands, 15, weight="bold")
    caption = image_name(images.names[0])
    canvas.text(_MARGIN, _TOP + _SIDE + 22, caption, 13, color=_MUTED, room=_SIDE)
    if split.pieces:
        heats = [explain(model, pixels, found.output, each.features).heat for each in split.pieces]
        _draw_pieces(canvas, picture, split, heats)
    return canvas.file(kind, {"Title": title, "Description": verdict})


def picture_format(path: Path) -> str:
    """Give the format that an explanation's name asks for."""
    if (suffix := path.suffix.lower()) not in EXTENSIONS["explanation"]:
        raise OptionError(f"Cannot write {path}: an explanation is a PNG, an SVG or a PDF")
    return suffix[1:]


def _check_request(images: Images, path: Path) -> None:
    if len(images) != 1:
        raise OptionError(f"An explanation is of one image, not {len(images):,}")
    picture_format(path)
    check_writable(path)
    if is_same_file(path, images.names[0]):
        raise OptionError(f"Cannot write {path}: it is the image to be explained")


def _headings(model: Model, pixels: np.ndarray, found: Explanation) -> tuple[str, str]:
    said = answer(model, Rows(model.measure(pixels[None]), {}))
    mapped = found.score - found.constant
    sign = "−" if found.constant < 0 else "+"
    total = f"{number_text(found.score)} = {mapped:.4g} on the map {sign} "
    total += f"{number_text(abs(found.constant))} for an average image."
    warning = " Unlike the training images." if said.unfamiliar[0] else ""
    title, verdict = model.task.headings(said, found.output, total, shortened)
    return title, verdict + warning


def _draw_heat(canvas: "Canvas", picture: np.ndarray, found: Explanation) -> None:
    height, width = picture.shape[:2]
    left, below = 2 * _MARGIN + _SIDE - 8, _TOP + _SIDE + 14
    canvas.picture(_MARGIN, _TOP, width, height, picture)
    canvas.text(left, _TOP - 18, "Evidence", 15, weight="bold")
    canvas.picture(left, _TOP, width, height, pictures.overlay(picture, found.heat))
    extent = found.placement.extent
    for box in found.boxes:
        inside = (np.array(box) - np.tile(extent[:2], 2)) * width / (extent.right - extent.left)
        canvas.box(inside + np.tile([left, _TOP], 2), "#1b232c")
    scale = pictures.tint(np.array(235), np.linspace(-1, 1, _SIDE)[None])
    canvas.picture(left, below, _SIDE, 12, scale)
    peak = np.abs(found.heat).max()
    for at, label, side in (
        (0, f"against, −{peak:.2g}", "left"),
        (_SIDE / 2, "per pixel", "center"),
        (_SIDE, f"for, +{peak:.2g}", "right"),
    ):
        canvas.text(left + at, below + 28, label, 13, _SIDE, color=_MUTED, ha=side)


def _draw_pieces(
    canvas: "Canvas", picture: np.ndarray, split: Breakdown, heats: list[np.ndarray]
) -> None:
    canvas.text(_LIST_LEFT, _TOP - 18, split.title, 15, weight="bold")
    icon = min((_SIDE + _GAP) // len(heats) - _GAP, _LARGEST_ICON)
    small = resize_pixels(picture[None].astype(np.float32), *pictures.fitted(picture.shape, icon))[
        0
    ]
    has_atoms = any(each.atom is not None for each in split.pieces)
    left = _LIST_LEFT + (icon + _GAP) * (1 + has_atoms) + 4
    totals = [float(heat.sum()) for heat in heats]
    unit = (_WIDTH - _MARGIN - left - 64) / (max(map(abs, totals)) or 1)
    for row, (piece, heat, total) in enumerate(zip(split.pieces, heats, totals, strict=True)):
        y = _TOP + row * (icon + _GAP)
        if piece.atom is not None:
            canvas.picture(_LIST_LEFT, y, icon, icon, piece.atom)
        shown = pictures.overlay(small, heat)
        canvas.picture(left - icon - _GAP - 4, y, shown.shape[1], shown.shape[0], shown)
        canvas.text(left, y + 12, piece.caption, 13, color=_MUTED)
        colour = pictures.FOR if total > 0 else pictures.AGAINST
        length = max(unit * abs(total), 1)
        canvas.picture(left, y + 27, length, 13, colour.astype(np.uint8)[None, None])
        canvas.text(left + length + 6, y + 34, f"{total:+.3g}".replace("-", "−"), 13)
    for below, text in (
        (22, "These add up to the large map."),
        (42, "Each has its own colour scale."),
    ):
        canvas.text(_LIST_LEFT, _TOP + _SIDE + below, text, 13, color=_MUTED)
