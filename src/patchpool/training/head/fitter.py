"""Fitting the linear head: mean loss + (λ/2)·‖W‖² on batch-normalised features."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.eigen import leading_axes
from patchpool.model.head import Head
from patchpool.training.head.design_matrix import DesignMatrix, Problem, WeightTiles, correlate
from patchpool.training.head.losses import best_curvature
from patchpool.training.head.solver import minimise

_MOST_LANDMARKS = 768
FINAL_STEPS = 80
# Fitting stops when a step promises less than this share of the objective.
ROUGH, FINE = 2e-3, 2e-4


@dataclass(frozen=True, eq=False)
class Prior:
    """What a head is wary of, beyond large weights.

    A weight is divided by its entry in `prior_scales` before it is penalised. `differences`, as
    `in_shards` gives them, are changes of the features, not normalised, that should leave the
    scores alone. The sum of their squared effects counts as an image's error does.
    """

    prior_scales: np.ndarray | None = None
    differences: tuple[np.ndarray, ...] = ()

    @property
    def column(self) -> np.ndarray:
        """The prior scales as a float32 column, or 1."""
        return np.array(1 if self.prior_scales is None else self.prior_scales, np.float32).reshape(
            -1, 1
        )


PLAIN = Prior()


def normalise_rows(sample: np.ndarray, norm: BatchNorm) -> np.ndarray:
    """Apply `norm`, in place, to float32 features of shape (features, images)."""
    scale, shift = norm.affine()
    sample *= scale.astype(np.float32)[:, None]
    sample += shift.astype(np.float32)[:, None]
    return sample


@dataclass(frozen=True, eq=False)
class HeadFitter:
    """Fits heads on one design, for any penalty and any subset of its images.

    Pooled features are so correlated that plain L-BFGS needs hundreds of passes. The covariance
    of a few hundred landmark images, inverted by Woodbury's identity, cuts that to tens.
    """

    design: DesignMatrix
    norm: BatchNorm
    prior: Prior
    values: np.ndarray  # The landmarks' eigenvalues, as a column, and their vectors.
    vectors: np.ndarray
    floor: float  # What the landmarks miss of the covariance, as a multiple of the identity.

    @classmethod
    def on(
        cls,
        design: DesignMatrix,
        problem: Problem,
        norm: BatchNorm | None = None,
        prior: Prior = PLAIN,
    ) -> Self:
        """Take landmarks among the problem's images, and by default the statistics too."""
        norm = norm or BatchNorm.from_moments(design.moments(problem))
        count = int(np.count_nonzero(problem.weights))
        landmarks = normalise_rows(
            design.sample(problem, min(count // 64 + 200, _MOST_LANDMARKS)), norm
        )
        landmarks *= prior.column / np.float32(np.sqrt(max(landmarks.shape[1], 1)))
        values, vectors = _spectrum(landmarks)
        missed = 0.25 * values.sum() / max(landmarks.shape[1], 1)
        floor = max(missed if len(values) < len(vectors) else 0, 1e-5 * values.max(initial=1))
        return cls(design, norm, prior, values[:, None], vectors, floor)

    def _preconditioner(self, penalty: float, curvature: float) -> Callable[..., np.ndarray]:
        rest = curvature * self.floor + penalty
        shrink = (1 / (curvature * self.values + rest) - 1 / rest).astype(np.float32)

        def apply(gradient: np.ndarray) -> np.ndarray:
            weights, scaled = gradient[:-1], np.empty_like(gradient)
            along = (weights.T @ self.vectors).T
            scaled[:-1] = self.vectors @ (shrink * along) + weights / np.float32(rest)
            scaled[-1] = gradient[-1] / curvature
            return scaled

        return apply

    def fit(
        self,
        problem: Problem,
        penalty: float,
        start: Head,
        steps: int = FINAL_STEPS,
        tolerance: float = FINE,
    ) -> Head:
        """Improve `start`, which may lack the last features, by at most `steps` steps."""
        scale, shift = (part.astype(np.float32)[:, None] for part in self.norm.affine())
        prior_scales, differences = self.prior.column, self.prior.differences
        curvature, stiffness = start.curvature, best_curvature(problem.loss, problem.outputs)

        def as_head(point: np.ndarray) -> Head:
            weights = point[:-1] * prior_scales
            return Head(
                self.norm,
                weights,
                point[-1],
                problem.loss,
                penalty,
                curvature,
                self.prior.prior_scales,
            )

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal curvature
            weights, head = point[:-1], as_head(point)
            tiles = WeightTiles(head)
            value, products, sums, curvature = self.design.gradient(problem, tiles)
            for piece in differences:
                moves = tiles.times(piece)
                value += stiffness / 2 * float(np.square(moves).sum(dtype=np.float64))
                products = products + correlate(piece, stiffness * moves)
            gradient = np.empty_like(point)
            gradient[:-1] = prior_scales * (scale * products + shift * sums.astype(np.float32))
            gradient[:-1] += penalty * weights
            gradient[-1] = sums
            return value + penalty / 2 * float(np.square(weights).sum(dtype=np.float64)), gradient

        added = np.zeros((self.norm.channels - len(start.weights), start.outputs))
        point = np.vstack([start.weights, added, start.bias], dtype=np.float32)
        point[:-1] /= prior_scales
        precondition = self._preconditioner(penalty, max(start.curvature, 1e-4))
        return as_head(minimise(objective, point, precondition, steps, tolerance))


def _spectrum(landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of landmarks·landmarksᵀ, from whichever Gram matrix is smaller."""
    features, images = landmarks.shape
    if features <= images:
        return leading_axes(landmarks @ landmarks.T)
    values, vectors = leading_axes(landmarks.T @ landmarks)
    kept = values > 1e-4 * values.max(initial=1)
    return values[kept], landmarks @ (vectors[:, kept] / np.sqrt(values[kept]))
