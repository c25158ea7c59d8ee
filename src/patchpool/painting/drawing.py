"""The page's tiles, as PNGs: the image, its strokes, and what the model makes of it."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from patchpool.datasets.legend import UNLABELLED
from patchpool.images import PixelFormat

_DOUBT_COLOUR = (255, 0, 200)
_LEAST_CONFIDENCE = 128


def _png(picture: Image.Image, **options: object) -> bytes:
    picture.save(content := io.BytesIO(), "PNG", compress_level=1, **options)
    return content.getvalue()


def draw_image(
    pixels: np.ndarray, size: PixelFormat, bands: Sequence[int], brightness: float, contrast: float
) -> bytes:
    """Show one band or three, counted from 0. `brightness` and `contrast` are in doublings."""
    shades = size.to_working(pixels[None])[0][..., bands]
    shades = (shades * 2**brightness - 128) * 2**contrast + 128.5
    shown = np.ascontiguousarray(shades.clip(0, 255), np.uint8)
    return _png(Image.fromarray(shown[..., 0] if len(bands) == 1 else shown))


def draw_classes(classes: np.ndarray, colours: np.ndarray) -> bytes:
    """Colour each class, and leave the rest clear."""
    picture, palette = Image.fromarray(classes), np.zeros((256, 3), np.uint8)
    palette[: len(colours)] = colours
    picture.putpalette(palette.tobytes())
    return _png(picture, transparency=UNLABELLED)


def outlines(classes: np.ndarray) -> np.ndarray:
    """Keep the pixels that lie beside another class."""
    around = np.pad(classes, 1, "edge")
    is_edge = np.zeros(classes.shape, bool)
    for other in (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:]):
        is_edge |= (other != classes) & (other != UNLABELLED)
    return np.where(is_edge, classes, np.uint8(UNLABELLED))


def draw_doubt(confidence: np.ndarray) -> bytes:
    """Tint each pixel by how unsure the model is of it."""
    picture = Image.fromarray(confidence)
    picture.putpalette(bytes(_DOUBT_COLOUR) * 256)
    opacities = np.interp(np.arange(256), (_LEAST_CONFIDENCE, 255), (255, 0))
    return _png(picture, transparency=opacities.astype(np.uint8).tobytes())
