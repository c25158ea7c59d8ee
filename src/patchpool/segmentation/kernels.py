"""The segmenter's loss, at every pixel."""

import math

import numpy as np

from patchpool.jit import kernel
from patchpool.network.kernels import inside, place

_LEAST_EXPONENT = -25.0  # Lower ones would lead to subnormal floats, which are slow.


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
