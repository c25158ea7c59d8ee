"""Maps of classes, laid over their image at the size that they are shown."""

import numpy as np
from scipy import ndimage

from patchpool.datasets.legend import UNLABELLED
from patchpool.images import PixelFormat, resize_pixels
from patchpool.report import pictures

_COVER = 0.55  # Of a class's colour, so that the image shows through it.
_LINE_WIDTH = 2
_HATCH_STEP, _HATCH_SHADE = 7, 0.8
# What an error map holds. The lowest is kept when a map of strokes is reduced.
MISSED, MISTAKEN, RIGHT = range(3)


def shown_image(pixels: np.ndarray, pixel_format: PixelFormat, side: int) -> np.ndarray:
    """Show loaded pixels (H, W, bands) as RGB bytes, whose longer side is `side`."""
    resized = resize_pixels(pixels[None], *pictures.fitted(pixels.shape, side))[0]
    return pictures.viewable(resized, pixel_format)


def resized_map(classes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Take each place's central class. If that is UNLABELLED, take any other that the place holds.

    So a thin stroke on a large image stays in view.
    """
    central = lowest = classes
    for axis, (old, new) in enumerate(zip(classes.shape, shape, strict=False)):
        centres, starts = (2 * np.arange(new) + 1) * old // (2 * new), np.arange(new) * old // new
        central = central.take(centres, axis)
        if new < old:
            lowest = np.minimum.reduceat(lowest, starts, axis)
        else:
            lowest = lowest.take(centres, axis)
    return np.where(central == UNLABELLED, lowest, central)


def _widened(classes: np.ndarray) -> np.ndarray:
    """Thicken the labels of a map that is mostly UNLABELLED, whose strokes would be hairlines."""
    unlabelled = classes == UNLABELLED
    wider = ndimage.minimum_filter(classes, 3) if unlabelled.mean() > 0.5 else classes
    return np.where(unlabelled, wider, classes)


def _edges(classes: np.ndarray, width: int = 1) -> np.ndarray:
    """Mark the places that lie within `width` steps of another class."""
    near = ndimage.iterate_structure(ndimage.generate_binary_structure(2, 1), width)
    return ndimage.morphological_gradient(classes, footprint=near) > 0


def _backdrop(picture: np.ndarray, unlabelled: np.ndarray) -> np.ndarray:
    """Give the picture in pale grey, so that all colour is a class's, with stripes for no label."""
    grey = pictures.pale(pictures.stretched(picture)).repeat(3, axis=2)
    grey[unlabelled & (np.indices(unlabelled.shape).sum(axis=0) % _HATCH_STEP == 0)] *= _HATCH_SHADE
    return grey


def filled(picture: np.ndarray, classes: np.ndarray, colours: np.ndarray) -> np.ndarray:
    """Tint each class with its colour, fully at its edges."""
    classes = _widened(resized_map(classes, picture.shape))
    unlabelled, paint = classes == UNLABELLED, colours.take(classes, 0, mode="clip")
    cover = np.select([unlabelled, _edges(classes)], [0, 1], _COVER)[..., None]
    backdrop = _backdrop(picture, unlabelled)
    return np.rint(backdrop * (1 - cover) + paint * cover).astype(np.uint8)


def outlined(
    picture: np.ndarray, classes: np.ndarray, colours: np.ndarray, drawn: list[int]
) -> np.ndarray:
    """Draw a line in its colour just inside each of the classes `drawn`."""
    classes = resized_map(classes, picture.shape)
    lines = _edges(classes, _LINE_WIDTH) & np.isin(classes, drawn)
    return np.where(lines[..., None], colours[classes], picture)


def error_map(true: np.ndarray, found: np.ndarray, background: int | None) -> np.ndarray:
    """Say which pixels are RIGHT, MISSED for any background, MISTAKEN otherwise, or UNLABELLED."""
    errors = np.full(true.shape, MISTAKEN, np.uint8)
    if background is not None:
        errors[found == background] = MISSED
    errors[true == found], errors[true == UNLABELLED] = RIGHT, UNLABELLED
    return errors


def marked_errors(picture: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Paint an `error_map`: blue for what was missed, and orange for what was mistaken."""
    errors = _widened(resized_map(errors, picture.shape))
    strength = (errors == MISTAKEN).astype(float) - (errors == MISSED)
    return pictures.tint(_backdrop(picture, errors == UNLABELLED), strength)
