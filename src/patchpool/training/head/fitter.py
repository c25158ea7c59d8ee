"""Fitting the linear head: mean loss + (λ/2)·‖W‖² on batch-normalised features."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.model.head import Head
from patchpool.training.head.design_matrix import DesignMatrix, Problem

FINAL_STEPS = 80
# Fitting stops when a step promises less than this share of the objective.
ROUGH, FINE = 2e-3, 2e-4


@dataclass(frozen=True, eq=False)
class Prior:
    """What a head is wary of, beyond large weights.

    A weight is divided by its entry in `prior_scales` before it is penalised. `differences`, as
    `in_shards` gives them, are changes of the features, not normalised, that should leave the
    scores alone. The sum of their squared effects counts as an image's error does. `blocks` are the
    lengths of the runs of features that are weighed together.
    """

    prior_scales: np.ndarray | None = None
    differences: tuple[np.ndarray, ...] = ()
    blocks: tuple[int, ...] = ()

    def scaled(self, factors: np.ndarray) -> "Prior":
        """Multiply each block's scales by its factor."""
        scales = self.column[:, 0] * factors.repeat(self.blocks).astype(np.float32)
        return replace(self, prior_scales=scales)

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
class HeadFitter(ABC):
    """Fits heads on one design, for any penalty and any subset of its images."""

    design: DesignMatrix
    norm: BatchNorm
    prior: Prior

    @abstractmethod
    def fit(
        self,
        problem: Problem,
        penalty: float,
        start: Head,
        steps: int = FINAL_STEPS,
        tolerance: float = FINE,
    ) -> Head:
        """Take at most `steps` steps. `start` is a head to go on from, if that helps."""

    @abstractmethod
    def reweighed(self, problems: Sequence[Problem], factors: np.ndarray | None) -> list[Self]:
        """Give a fitter for each problem, whose prior is `scaled` by its row of any `factors`."""
