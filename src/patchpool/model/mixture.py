"""What one grid's cells are like in good images: a mixture of Gaussians."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchpool.jit import kernel


@kernel
def _mahalanobis(
    points: np.ndarray,
    nearest: np.ndarray,
    centres: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    residual = np.empty(points.shape[1], np.float32)
    whitened = np.empty(points.shape[1], np.float32)
    for cell in np.argsort(nearest):  # So that each cluster's matrix stays in the cache.
        factor, total = factors[nearest[cell]], np.float32(0)
        for axis in range(len(residual)):
            residual[axis], whitened[axis] = points[cell, axis] - centres[nearest[cell], axis], 0
        for row in range(0, len(residual), 4):
            r0, r1, r2, r3 = residual[row], residual[row + 1], residual[row + 2], residual[row + 3]
            for axis in range(len(residual)):
                whitened[axis] += (r0 * factor[row, axis] + r1 * factor[row + 1, axis]) + (
                    r2 * factor[row + 2, axis] + r3 * factor[row + 3, axis]
                )
        for axis in range(len(residual)):
            total += whitened[axis] * whitened[axis]
        out[cell] = np.sqrt(total)


@dataclass(frozen=True, eq=False)
class Mixture:
    """Every field is an array, and is stored in the model file under its own name.

    Attributes
    ----------
    mean, axes : (values,) and (values, A) float32
        A descriptor's point is `(descriptor − mean) @ axes`. A is a multiple of four.
    centres : (clusters, A + 2) float32
        The last two values are a place, to be compared with a cell's own in `places` (cells, 2).
    factors : (clusters, A·(A + 1)/2) float16
        The upper triangle of the matrix that whitens a point's offset from each centre.
    usual, spread : (cells,) float32
        A distance in good images, at each place.
    """

    mean: np.ndarray
    axes: np.ndarray
    centres: np.ndarray
    places: np.ndarray
    factors: np.ndarray
    usual: np.ndarray
    spread: np.ndarray

    @cached_property
    def whitening(self) -> np.ndarray:
        """The factors as (clusters, A, A)."""
        count = self.axes.shape[1]
        matrices = np.zeros((len(self.centres), count, count), np.float32)
        matrices[:, *np.triu_indices(count)] = self.factors
        return matrices

    @cached_property
    def nearness(self) -> np.ndarray:
        """The part of `point·centre − ‖centre‖²/2` that does not depend on the image."""
        return self.places @ self.centres[:, -2:].T - np.square(self.centres).sum(axis=1) / 2

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Say how unusual each cell of one image is, in spreads above the usual distance."""
        nearest = (points @ self.centres[:, :-2].T + self.nearness).argmax(axis=1)
        out = np.empty(len(points), np.float32)
        _mahalanobis(np.ascontiguousarray(points), nearest, self.centres, self.whitening, out)
        return (out - self.usual) / self.spread


def project(descriptors: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Give descriptors' points."""
    return descriptors @ axes - mean @ axes
