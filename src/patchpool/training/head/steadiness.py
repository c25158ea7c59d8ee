"""Steadiness: penalising a head for how its scores move when an image changes harmlessly.

Some images are encoded again under other light, sharpness and position. The differences cost a
few hundred encodings, where training on changed copies would cost several of the whole set.
"""

import io
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from PIL import Image, ImageTransform
from scipy.linalg import cholesky, solve_triangular

from patchpool.images import PixelFormat
from patchpool.images.picture import cast_pixels
from patchpool.training import presets

Change = Callable[[np.ndarray, PixelFormat, np.random.Generator], np.ndarray]

_GAIN, _CAST = 0.2, 0.05  # Of the light as a whole, and of each band: standard deviations of logs.
_SHARPENING = (-0.5, 1.0)
_JPEG_QUALITIES = (65, 96)
_MOVE, _STRAY = 0.03, 0.1  # Of the side: in position, and in pose.
_ZOOM, _TILT = 0.2, 0.15  # A logarithm, and radians.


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
    # Another way of resizing also rounds some pixels the other way.
    rounding = rng.integers(-1, 2, image.shape, np.int8) * (size.dtype == "uint8")
    return image + np.float32(rng.uniform(*_SHARPENING) / 2) * (image - around / 4) + rounding


def _position(image: np.ndarray, size: PixelFormat, rng: np.random.Generator) -> np.ndarray:
    for axis in (0, 1):
        length = image.shape[axis]
        step = round(rng.uniform(-_MOVE, _MOVE) * length)
        image = image.take((np.arange(length) + step).clip(0, length - 1), axis)
    return image


def _pose(
    angle: float, image: np.ndarray, size: PixelFormat, rng: np.random.Generator
) -> np.ndarray:
    """Turn by up to an `angle`, zoom and move, with a mirror image beyond the edges."""
    sides = np.array(image.shape[1::-1])
    turn = np.exp(rng.uniform(-_ZOOM, _ZOOM) + 1j * rng.uniform(-angle, angle))
    matrix = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
    edges = (np.abs(matrix) @ sides / 2 + (_STRAY - 0.5) * sides).clip(0).astype(int) + 1
    origin = edges + sides * (0.5 + rng.uniform(-_STRAY, _STRAY, 2)) - matrix @ sides / 2
    wider = np.pad(np.moveaxis(image, 2, 0), [(0, 0), [edges[1]] * 2, [edges[0]] * 2], "reflect")
    warp = ImageTransform.AffineTransform(np.c_[matrix, origin].ravel().tolist())
    return np.dstack(
        [
            np.asarray(
                Image.fromarray(band).transform(
                    image.shape[1::-1], warp, resample=Image.Resampling.BILINEAR
                )
            )
            for band in wider.astype(np.float32)
        ]
    )


def changes(images: int, symmetry: str, measured: bool) -> list[tuple[Change, int]]:
    """List the kinds of change for a set of so many images, and how often to make each."""
    kinds: list[Change] = [_light, _detail, _position]
    # More images show their poses themselves, and a measurement is often of a size or a place.
    if images <= presets.FEW_IMAGES and not measured:
        kinds.append(partial(_pose, np.pi / 4 if symmetry == "right-angles" else _TILT))
    counts = (min(count, presets.MOST_CHANGES * images) for count in presets.STEADY_IMAGES)
    return list(zip(kinds, counts, strict=False))


def changed(
    pixels: np.ndarray, size: PixelFormat, change: Change, rng: np.random.Generator
) -> np.ndarray:
    """Change each of some loaded images, by a random amount."""
    if pixels.dtype.kind == "f":  # The lowest float often marks missing data, and would overflow.
        largest = np.finfo(pixels.dtype).max / 16
        pixels = pixels.clip(-largest, largest)
    return np.array([cast_pixels(change(image, size, rng), size.dtype) for image in pixels])


class Steadied(NamedTuple):
    """The images' `gram` under a penalty on differences, whose own Gram matrix has a `factor`."""

    gram: np.ndarray
    factor: np.ndarray
    across: np.ndarray

    @classmethod
    def of(cls, gram: np.ndarray, across: np.ndarray, within: np.ndarray, slack: float) -> Self:
        """Take the products of images with images, differences with images, and differences.

        `slack` is the ridge over the weight of one difference.
        """
        if not len(within):
            return cls(gram, within, across)
        system = within.copy()
        system[np.diag_indices_from(system)] += slack + 1e-5 * np.trace(system)
        factor = cholesky(system.T, overwrite_a=True, check_finite=False)
        across = solve_triangular(factor, across, "T", check_finite=False)
        return cls(gram - across.T @ across, factor, across)

    def of_differences(self, duals: np.ndarray) -> np.ndarray:
        """Give the differences' share in the weights, from the images' (images, outputs)."""
        moves = self.across @ duals
        return -solve_triangular(self.factor, moves, check_finite=False) if len(moves) else moves
