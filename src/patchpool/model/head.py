"""The head, with the batch norm before it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.model.prototypes import Prototypes


@dataclass(frozen=True, eq=False)
class Head:
    """Weights (features, outputs) on normalised features, and a bias (outputs,).

    They minimise the mean of `loss` + (penalty/2)·‖weights / emphasis‖², where `emphasis` is
    (features,), or None for ones. Any `prototypes` add to the scores. `curvature` is the loss's
    typical second derivative there, which helps a later fit along and is not stored.
    """

    norm: BatchNorm
    weights: np.ndarray
    bias: np.ndarray
    loss: str
    penalty: float
    curvature: float = 0.1
    emphasis: np.ndarray | None = None
    prototypes: Prototypes | None = None

    @property
    def outputs(self) -> int:
        """Scores for each image."""
        return len(self.bias)

    @cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Batch norm as a scale and a shift of each feature."""
        return self.norm.affine()

    @cached_property
    def folded(self) -> tuple[np.ndarray, np.ndarray]:
        """The float64 weights and bias on features that are not normalised."""
        if not len(self.weights):  # Selection starts from no features, and no layer is that small.
            return self.weights, self.bias
        return self.norm.fold(self.weights, self.bias)

    def rescaled(self, scale: np.ndarray, shift: np.ndarray) -> "Head":
        """The head whose scores are these times `scale`, plus `shift`."""
        units = self.prototypes
        units = units and replace(units, weights=(units.weights * scale).astype(np.float32))
        return replace(
            self, weights=self.weights * scale, bias=self.bias * scale + shift, prototypes=units
        )

    def scores(self, pooled: np.ndarray) -> np.ndarray:
        """Score features (images, features): (images, outputs), before calibration."""
        weights, bias = self.folded
        return pooled @ weights + bias + self.prototype_scores(pooled)

    def prototype_scores(self, pooled: np.ndarray) -> np.ndarray | float:
        """The part of the scores that is not linear."""
        units = self.prototypes
        return 0 if units is None else units.answers(pooled, *self.affine) @ units.weights
