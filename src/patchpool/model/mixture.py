"""What one grid's cells are like in good images: a mixture of Gaussians."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchpool.jit import kernel
from patchpool.stored import ArrayPart, shaped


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
            # The factor is triangular. Unsigned indices let the loop be vectorised.
            for axis in range(np.uint64(row & -32), np.uint64(len(residual))):
                whitened[axis] += (r0 * factor[row, axis] + r1 * factor[row + 1, axis]) + (
                    r2 * factor[row + 2, axis] + r3 * factor[row + 3, axis]
                )
        for axis in range(len(residual)):
            total += whitened[axis] * whitened[axis]
        out[cell] = np.sqrt(total)


@dataclass(frozen=True, eq=False)
class Mixture(ArrayPart):
    """A cell belongs to the nearest centre, which has a point's axes and then a place."""

    centres: np.ndarray = shaped("clusters coordinates", "float32")
    places: np.ndarray = shaped("cells 2", "float32")
    # The upper triangle of the matrix that whitens a point's offset from each centre.
    factors: np.ndarray = shaped("clusters entries", "float16")
    usual: np.ndarray = shaped("cells", "float32")  # The distance in good images, at each place.
    spread: np.ndarray = shaped("cells", "float32")

    @cached_property
    def whitening(self) -> np.ndarray:
        """The factors as (clusters, A, A)."""
        count = self.centres.shape[1] - 2
        matrices = np.zeros((len(self.centres), count, count), np.float32)
        matrices[:, *np.triu_indices(count)] = self.factors
        return matrices

    @cached_property
    def nearness(self) -> np.ndarray:
        """The part of `point·centre − ‖centre‖²/2` that does not depend on the image."""
        return self.places @ self.centres[:, -2:].T - np.square(self.centres).sum(axis=1) / 2

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Say how unusual each cell of one image is, in spreads above the usual distance."""
        nearness = points @ self.centres[:, :-2].T
        nearest = np.add(nearness, self.nearness, out=nearness).argmax(axis=1)
        out = np.empty(len(points), np.float32)
        _mahalanobis(np.ascontiguousarray(points), nearest, self.centres, self.whitening, out)
        return (out - self.usual) / self.spread
