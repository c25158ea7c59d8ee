"""Fitting the linear head: mean loss + (λ/2)·‖W‖² on batch-normalised features."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.training.head.design_matrix import DesignMatrix, Linear, Problem
from patchpool.training.head.solver import minimise

_MOST_LANDMARKS = 768
FINAL_STEPS = 80
# Fitting stops when a step promises less than this share of the objective.
ROUGH, FINE = 2e-3, 2e-4


@dataclass(frozen=True, eq=False)
class Head:
    """Weights (features, outputs) on normalised features, and the loss's curvature there."""

    norm: BatchNorm | None
    weights: np.ndarray
    bias: np.ndarray
    curvature: float = 0.1

    @classmethod
    def blank(cls, problem: Problem) -> "Head":
        """The best head with no features."""
        weights = problem.weights / problem.weights.sum()
        if problem.loss == "squared":
            return cls(None, np.zeros((0, problem.outputs)), problem.targets @ weights, 1.0)
        shares = np.bincount(problem.targets, weights, problem.outputs).clip(1e-6, 1 - 1e-6)
        bias = {
            "softmax": np.log(shares * len(shares)),
            "one-versus-all": np.log(shares / (1 - shares)),
            "squared-hinge": 2 * shares - 1,
        }[problem.loss]
        return cls(None, np.zeros((0, problem.outputs)), bias, float(np.mean(shares - shares**2)))

    def widened(self, norm: BatchNorm) -> "Head":
        """Take on `norm`, whose first channels are this head's; new features get zero weight."""
        added = norm.channels - len(self.weights)
        return replace(self, norm=norm, weights=np.pad(self.weights, [(0, added), (0, 0)]))

    @property
    def linear(self) -> Linear:
        """The head on features that are not normalised."""
        return Linear.fold(self.norm, self.weights, self.bias)


def normalise_rows(sample: np.ndarray, norm: BatchNorm) -> np.ndarray:
    """Apply `norm`, in place, to float32 features of shape (features, images)."""
    scale, shift = norm.affine()
    sample *= scale.astype(np.float32)[:, None]
    sample += shift.astype(np.float32)[:, None]
    return sample


class HeadFitter:
    """Fits heads on one design, for any penalty and any subset of its images.

    Pooled features are so correlated that plain L-BFGS needs hundreds of passes. The covariance
    of a few hundred landmark images, inverted by Woodbury's identity, cuts that to tens.
    """

    def __init__(self, design: DesignMatrix, norm: BatchNorm, problem: Problem) -> None:
        self.design, self.norm = design, norm
        count = int(np.count_nonzero(problem.weights))
        landmarks = normalise_rows(
            design.sample(problem, min(count // 64 + 200, _MOST_LANDMARKS)), norm
        )
        landmarks /= np.float32(np.sqrt(max(landmarks.shape[1], 1)))
        values, vectors = _spectrum(landmarks)
        self._values, self._vectors = values[:, None], vectors
        # What the landmarks miss of the covariance acts like a multiple of the identity.
        missed = 0.25 * values.sum() / max(landmarks.shape[1], 1)
        self._floor = max(missed if len(values) < len(vectors) else 0, 1e-5 * values.max(initial=1))

    def _preconditioner(self, penalty: float, curvature: float) -> Callable[..., np.ndarray]:
        rest = curvature * self._floor + penalty
        shrink = (1 / (curvature * self._values + rest) - 1 / rest).astype(np.float32)

        def apply(gradient: np.ndarray) -> np.ndarray:
            weights, scaled = gradient[:-1], np.empty_like(gradient)
            along = (weights.T @ self._vectors).T
            scaled[:-1] = self._vectors @ (shrink * along) + weights / np.float32(rest)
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
        start = start.widened(self.norm)
        scale, shift = (part.astype(np.float32)[:, None] for part in self.norm.affine())
        curvature = start.curvature

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal curvature
            weights = point[:-1]
            linear = Linear.fold(self.norm, weights, point[-1])
            value, products, sums, curvature = self.design.gradient(problem, linear)
            gradient = np.empty_like(point)
            gradient[:-1] = scale * products + shift * sums.astype(np.float32) + penalty * weights
            gradient[-1] = sums
            return value + penalty / 2 * float(np.square(weights).sum(dtype=np.float64)), gradient

        point = np.vstack([start.weights, start.bias], dtype=np.float32)
        precondition = self._preconditioner(penalty, max(start.curvature, 1e-4))
        point = minimise(objective, point, precondition, steps, tolerance)
        return Head(self.norm, point[:-1], point[-1], curvature)


def _spectrum(landmarks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues and vectors of landmarks·landmarksᵀ, from whichever Gram matrix is smaller."""
    features, images = landmarks.shape
    if features <= images:
        values, vectors = np.linalg.eigh(landmarks @ landmarks.T)
        return values.clip(0), vectors
    values, vectors = np.linalg.eigh(landmarks.T @ landmarks)
    kept = values > 1e-4 * values.max(initial=1)
    return values[kept], landmarks @ (vectors[:, kept] / np.sqrt(values[kept]))
