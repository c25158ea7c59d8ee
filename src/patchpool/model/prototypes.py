"""The head's one non-linear part: how near an image lies to some of the training images."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchpool.stored import ArrayPart, shaped


@dataclass(frozen=True, eq=False)
class Prototypes(ArrayPart):
    """Gaussian units on the leading principal axes of the normalised features.

    An image's *point* is (its normalised `inputs` · `gains`) @ `axes`. A unit answers
    exp(−‖point − centre‖²), and adds that times its `weights` to the scores.
    """

    inputs: np.ndarray = shaped("inputs", "int32")
    gains: np.ndarray = shaped("inputs")
    axes: np.ndarray = shaped("inputs axes")
    centres: np.ndarray = shaped("units axes")
    weights: np.ndarray = shaped("units outputs")

    @cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """The axes with their gains, and the centres, in float32."""
        return self.gains[:, None] * self.axes, self.centres.astype(np.float32)

    def points(self, pooled: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Place features (n, features), given the batch norm's `affine()`."""
        normalised = pooled[:, self.inputs]
        normalised *= scale[self.inputs].astype(pooled.dtype)
        normalised += shift[self.inputs].astype(pooled.dtype)
        return normalised.astype(np.float32, copy=False) @ self.matrices[0]

    def squared_distances(self, points: np.ndarray) -> np.ndarray:
        """From each point to each centre: (n, units)."""
        centres = self.matrices[1]
        lengths = np.einsum("na,na->n", points, points)[:, None] + self._centre_lengths
        return lengths - 2 * points @ centres.T

    def answers(self, pooled: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Each unit's answer to features (n, features): (n, units)."""
        distances = self.squared_distances(self.points(pooled, scale, shift))
        return np.exp(-distances.clip(0, 60))  # Subnormal numbers would be slow.

    def secant(self, start: np.ndarray, end: np.ndarray, output: int) -> np.ndarray:
        """Weights on the normalised inputs that give the units' part of one score exactly.

        Times the step between two images, whose points are given, they give the change in that
        part. A unit's change is shared among the inputs as that of its squared distance is.
        """
        before, after = self.squared_distances(np.array([start, end], np.float64)).clip(0)
        gaps = np.abs(after - before).clip(1e-12)
        slopes = np.exp(-np.minimum(before, after)) * np.expm1(-gaps) / gaps
        axes, centres = self.matrices
        return axes @ ((self.weights[:, output] * slopes) @ (start + end - 2 * centres))

    @cached_property
    def _centre_lengths(self) -> np.ndarray:
        return np.square(self.matrices[1]).sum(axis=1)
