"""A scene, as windows of pixels with the places that hold no data."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchpool.images import PixelFormat
from patchpool.images.windowed import Decoded, Windowed, open_windowed
from patchpool.images.windows import Window


class Piece(NamedTuple):
    """Pixels (H, W, C) as `predict` would decode them, and which (H, W) hold no data."""

    pixels: np.ndarray
    missing: np.ndarray


class Scene:
    """An image as one model takes it, read a window at a time, in multiples of `block`."""

    def __init__(self, image: Windowed, pixel_format: PixelFormat) -> None:
        self._image, self._format, self.geography = image, pixel_format, image.geography
        self.size, self.block, self.pixel_bytes = image.size, image.block, image.pixel_bytes

    def read(self, window: Window) -> Piece:
        picture, wanted = self._image.picture(window), self._format
        # Writers mark any fourth band as alpha by default. It is data if the model takes it.
        plain = picture._replace(nodata=None, hidden=None)
        pixels = plain.flattened(wanted.band_numbers, wanted.backdrop, wanted.input_bands)
        stored, bands = picture.pixels, pixels.shape[2]
        missing = picture.gaps(wanted.band_numbers, with_alpha=bands == stored.shape[2])
        if self.geography and bands < stored.shape[2] and not isinstance(self._image, Decoded):
            missing |= stored[..., -1] == 0
        return Piece(pixels, missing)


@contextmanager
def open_scene(path: Path, pixel_format: PixelFormat, threads: int) -> Iterator[Scene]:
    """Open an image for a model that takes `pixel_format`."""
    with open_windowed(path, threads) as image:
        yield Scene(image, pixel_format)
