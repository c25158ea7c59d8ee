"""Fitting the head by passes over the shards, which suits a set of any size."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.eigen import leading_axes
from patchpool.model.head import Head
from patchpool.training.head.design_matrix import DesignMatrix, Problem, WeightTiles, correlate
from patchpool.training.head.fitter import (
    FINAL_STEPS,
    FINE,
    PLAIN,
    HeadFitter,
    Prior,
    normalise_rows,
)
from patchpool.training.head.losses import best_curvature
from patchpool.training.head.solver import Slope, minimise

_MOST_LANDMARKS = 768


@dataclass(frozen=True, eq=False)
class PrimalFitter(HeadFitter):
    """L-BFGS on the weights themselves.

    Pooled features are so correlated that plain L-BFGS needs hundreds of passes. The covariance
    of a few hundred landmark images, inverted by Woodbury's identity, cuts that to tens.
    """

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

    def reweighed(self, problems: Sequence[Problem], factors: np.ndarray | None) -> list[Self]:
        priors = (
            [self.prior] * len(problems) if factors is None else map(self.prior.scaled, factors)
        )
        # Landmarks of its own for each: a rough fit leaves their scores near zero.
        return [
            self.on(self.design, problem, self.norm, prior)
            for problem, prior in zip(problems, priors, strict=True)
        ]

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
        precondition = self._preconditioner(penalty, max(start.curvature, 1e-4))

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

        def objective(point: np.ndarray) -> Slope:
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
            value += penalty / 2 * float(np.square(weights).sum(dtype=np.float64))
            return Slope(value, gradient, precondition(gradient))

        added = np.zeros((self.norm.channels - len(start.weights), start.outputs))
        point = np.vstack([start.weights, added, start.bias], dtype=np.float32)
        point[:-1] /= prior_scales
        return as_head(minimise(objective, point, steps, tolerance))


def _spectrum(landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of landmarks·landmarksᵀ, from whichever Gram matrix is smaller."""
    features, images = landmarks.shape
    if features <= images:
        return leading_axes(landmarks @ landmarks.T)
    values, vectors = leading_axes(landmarks.T @ landmarks)
    kept = values > 1e-4 * values.max(initial=1)
    return values[kept], landmarks @ (vectors[:, kept] / np.sqrt(values[kept]))
