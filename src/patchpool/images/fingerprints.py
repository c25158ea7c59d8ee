"""Recognising loaded images again: exactly, by a hash, and nearly, by a signature."""

import hashlib
from collections.abc import Callable
from functools import cache

import numpy as np

from patchpool.images.bands import is_grey
from patchpool.images.pixel_format import PixelFormat
from patchpool.images.resizing import resize_pixels

_SIDE, _RINGS = 32, 8
_FLAT_RING = 0.3  # Of the image's typical ring. A ring with less contrast is not amplified further.
_FLAT_IMAGE = 0.02  # On a scale of 0–255. Less variation around the rings is only rounding.


def fingerprints(pixels: np.ndarray) -> np.ndarray:
    """Hash each image's pixels to 64 bits. Grey stored as colour hashes as grey."""
    plain = (
        image[..., 0] if is_grey(image[::8, ::8]) and is_grey(image) else image for image in pixels
    )
    hashes = (hashlib.sha256(image.tobytes()).digest()[:8] for image in plain)
    return np.frombuffer(b"".join(hashes), np.uint64).copy()


def with_fingerprints(
    measure: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray
) -> np.ndarray:
    """Give the rows of `measure(pixels)`, ending with the bytes of the images' fingerprints."""
    return np.c_[measure(pixels), fingerprints(pixels).view(np.uint8).reshape(-1, 8)]


def split_fingerprints(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Undo `with_fingerprints`."""
    return rows[:, :-8], rows[:, -8:].astype(np.uint8, order="C").view(np.uint64)[:, 0]


@cache
def _ring_waves() -> tuple[np.ndarray, np.ndarray]:
    """Give waves around concentric rings, as pairs of columns, and each wave's ring."""
    rows, columns = (np.indices((_SIDE, _SIDE)).reshape(2, -1) + 0.5) * 2 / _SIDE - 1
    radii, angles = np.hypot(rows, columns) * (_RINGS + 1), np.arctan2(rows, columns)
    waves, rings = [], []
    for ring in range(1, _RINGS + 1):
        window = (1 - np.abs(radii - ring)).clip(0)
        for turns in range(1, 2 * ring + 1):
            wave = window * np.exp(1j * turns * angles)
            # Natural images are mostly slow waves, and it is the fast ones that tell them apart.
            waves.append((wave - window * wave.sum() / window.sum()) * turns / window.sum())
            rings.append(ring - 1)
    return np.column_stack(waves).astype(np.complex64).view(np.float32), np.array(rings)


def signatures(pixels: np.ndarray, size: PixelFormat) -> np.ndarray:
    """Describe each image by a float16 unit vector, or by zeros if it has no pattern.

    It holds the strength of each wave around each ring. Turning or flipping an image changes only
    the waves' phases, and each ring is normalised, so a change of light matters little.
    """
    waves, rings = _ring_waves()
    grey = np.einsum("nhwc->nhw", size.to_working(resize_pixels(pixels, _SIDE, _SIDE))) / size.bands
    strengths = np.abs((grey.reshape(len(grey), -1) @ waves).view(np.complex64))
    energies = np.square(strengths) @ np.eye(_RINGS, dtype=np.float32)[rings] / np.bincount(rings)
    typical = energies.mean(axis=1, keepdims=True)
    strengths /= np.sqrt(energies + _FLAT_RING**2 * typical + 1e-12)[:, rings]
    strengths /= np.linalg.norm(strengths, axis=1, keepdims=True) + 1e-12
    return (strengths * (typical > _FLAT_IMAGE**2)).astype(np.float16)
