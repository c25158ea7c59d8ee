"""Steadiness: penalising a head for how its scores move when an image changes harmlessly.

Some images are encoded again under other light, sharpness and position. The differences cost a
few hundred encodings, where training on changed copies would cost several of the whole set.
"""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from patchpool.images import PixelFormat
from patchpool.images.picture import cast_pixels

Change = Callable[[np.ndarray, PixelFormat, np.random.Generator], np.ndarray]

_GAIN, _CAST = 0.2, 0.05  # Of the light as a whole, and of each band: standard deviations of logs.
_SHARPENING = (-0.5, 1.0)
_JPEG_QUALITIES = (65, 96)
_MOVE = 0.03  # Of the side.


def _light(image: np.ndarray, size: PixelFormat, rng: np.random.Generator) -> np.ndarray:
    black = np.array(size.offset, np.float32)
    gains = np.exp(rng.uniform(-_GAIN, _GAIN) + rng.normal(0, _CAST, size.bands))
    return (image - black) * gains.astype(np.float32) + black


def _detail(image: np.ndarray, size: PixelFormat, rng: np.random.Generator) -> np.ndarray:
    """Sharpen or blur, as another way of resizing does, or else compress."""
    if size.dtype == "uint8" and size.bands in (1, 3) and rng.random() < 0.4:
        file = io.BytesIO()
        quality = int(rng.integers(*_JPEG_QUALITIES))
        Image.fromarray(image[..., 0] if size.bands == 1 else image).save(
            file, "JPEG", quality=quality
        )
        return np.asarray(Image.open(file)).reshape(image.shape)
    edged = np.pad(image, [(1, 1), (1, 1), (0, 0)], mode="edge").astype(np.float32)
    around = edged[:-2, 1:-1] + edged[2:, 1:-1] + edged[1:-1, :-2] + edged[1:-1, 2:]
    return image + np.float32(rng.uniform(*_SHARPENING) / 2) * (image - around / 4)


def _position(image: np.ndarray, size: PixelFormat, rng: np.random.Generator) -> np.ndarray:
    for axis in (0, 1):
        length = image.shape[axis]
        step = round(rng.uniform(-_MOVE, _MOVE) * length)
        image = image.take((np.arange(length) + step).clip(0, length - 1), axis)
    return image


CHANGES: tuple[Change, ...] = (_light, _detail, _position)


def changed(
    pixels: np.ndarray, size: PixelFormat, change: Change, rng: np.random.Generator
) -> np.ndarray:
    """Change each of some loaded images, by a random amount."""
    if pixels.dtype.kind == "f":  # The lowest float often marks missing data, and would overflow.
        largest = np.finfo(pixels.dtype).max / 16
        pixels = pixels.clip(-largest, largest)
    return np.array([cast_pixels(change(image, size, rng), size.dtype) for image in pixels])


def steadied(
    gram: np.ndarray, values: np.ndarray, differences: np.ndarray, slack: float
) -> np.ndarray:
    """The Gram matrix of `values` (features, n) under a penalty on `differences` (features, m).

    `slack` is the ridge over the weight of one difference.
    """
    system, across = differences.T @ differences, differences.T @ values
    system[np.diag_indices_from(system)] += slack + 1e-5 * np.trace(system)
    return gram - across.T @ np.linalg.solve(system, across)
