"""The inner loops of a segmenter's training: cutting crops, and the loss at every pixel."""

import math

import numpy as np

from patchpool.jit import kernel, subroutine
from patchpool.network.kernels import inside, place

_LEAST_EXPONENT = -25.0  # Lower ones would lead to subnormal floats, which are slow.


@subroutine
def _reflected(at: int, length: int) -> int:
    if 0 <= at < length:
        return at
    at %= 2 * length
    return min(at, 2 * length - 1 - at)


@kernel
def cut_crop(
    image: np.ndarray,
    labels: np.ndarray,
    placing: np.ndarray,
    pixels_out: np.ndarray,
    labels_out: np.ndarray,
) -> None:
    """Sample an image bilinearly, and its labels by the nearest, reflecting both at their edges.

    The crop's pixel (y, x) lies at `placing @ (y, x, 1)` in the image.
    """
    height, width, bands = image.shape
    for y in range(labels_out.shape[0]):
        for x in range(labels_out.shape[1]):
            row = placing[0, 0] * y + placing[0, 1] * x + placing[0, 2]
            column = placing[1, 0] * y + placing[1, 1] * x + placing[1, 2]
            top, left = math.floor(row), math.floor(column)
            down, across = np.float32(row - top), np.float32(column - left)
            y0, y1 = _reflected(top, height), _reflected(top + 1, height)
            x0, x1 = _reflected(left, width), _reflected(left + 1, width)
            labels_out[y, x] = labels[y1 if down > 0.5 else y0, x1 if across > 0.5 else x0]
            for band in range(bands):
                upper, lower = np.float32(image[y0, x0, band]), np.float32(image[y1, x0, band])
                upper += across * (np.float32(image[y0, x1, band]) - upper)
                lower += across * (np.float32(image[y1, x1, band]) - lower)
                pixels_out[y, x, band] = upper + down * (lower - upper)


@kernel
def cross_entropy_slopes(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> float:
    """Write the slopes of the softmax loss, by a map of `scores`. Return the pixels' total weight.

    `weights` are the classes'. A label past the last class counts for nothing.
    """
    (rows, columns), width, classes, total = inside(out), out.shape[3], len(weights), 0.0
    for image in range(len(out)):
        for y in range(rows):
            own, slopes = place(scores, image, y, 0), place(out, image, y, 0)
            for at in range(columns * width):
                slopes[at] = 0
            for x in range(columns):
                label, first = labels[image, y, x], x * width
                if label >= classes:
                    continue
                peak, mass = own[first], np.float32(0)
                for at in range(first + 1, first + classes):
                    peak = max(peak, own[at])
                for at in range(first, first + classes):
                    gap = max(own[at] - peak, np.float32(_LEAST_EXPONENT))
                    slopes[at] = math.exp(gap) if gap else np.float32(1)
                    mass += slopes[at]
                for at in range(first, first + classes):
                    slopes[at] *= weights[label] / mass
                slopes[first + label] -= weights[label]
                total += weights[label]
    return total
