"""Fitting the head of a small set, in the span of its images.

A thousand images span a thousand dimensions, however many features they have. Given their Gram
matrix, a step costs nothing for each feature, and one Cholesky factor is a preconditioner so good
that a fit takes tens of steps. The objective is `PrimalFitter`'s.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from patchpool.batchnorm import BatchNorm
from patchpool.model.head import Head
from patchpool.threads import run_in_threads
from patchpool.training.head.design_matrix import DesignMatrix, Problem
from patchpool.training.head.fitter import FINAL_STEPS, FINE, HeadFitter, Prior, normalise_rows
from patchpool.training.head.losses import LOSSES, best_curvature
from patchpool.training.head.solver import Slope, minimise
from patchpool.training.head.steadiness import Steadied

MOST_IMAGES = 3072  # The Gram matrix costs the square of this, and its factor the cube.
_JITTER = (1e-4, 2e-7)  # Of its mean diagonal and its trace. Rounding may take away that much.
_STRIP = 256


def weighted_grams(
    values: np.ndarray, blocks: Sequence[int], weights: np.ndarray, threads: int
) -> np.ndarray:
    """Add up the Gram matrices of blocks of rows, once for each row of `weights` (sums, blocks)."""
    count, parts = values.shape[1], list(pairwise(np.cumsum([0, *blocks])))
    grams = np.empty((len(weights), count, count), np.float32)

    def fill(first: int) -> None:
        last = min(first + _STRIP, count)
        strips = np.empty((len(parts), last - first, last), np.float32)
        for strip, (start, end) in zip(strips, parts, strict=True):
            np.matmul(values[start:end, first:last].T, values[start:end, :last], out=strip)
        sums = np.tensordot(weights.astype(np.float32), strips, 1)
        grams[:, first:last, :last], grams[:, :last, first:last] = sums, sums.swapaxes(1, 2)

    run_in_threads(fill, range(0, count, _STRIP)[::-1], threads)
    return grams


@dataclass(frozen=True, eq=False)
class DualFitter(HeadFitter):
    """The weights are a sum of the images' features, and of the prior's differences.

    `values` (features, n) has a column for each image and then for each difference, normalised and
    multiplied by `scales`. `gram` is their Gram matrix under the prior's scales, which a fold
    changes.
    """

    values: np.ndarray
    gram: np.ndarray
    scales: np.ndarray

    @classmethod
    def on(cls, design: DesignMatrix, problem: Problem, prior: Prior) -> Self:
        """Fetch the features, and normalise them by the statistics of the problem's images."""
        norm, count = BatchNorm.from_moments(design.moments(problem)), len(design.images)
        values = np.hstack([design.fetch(np.arange(count)), *prior.differences])
        normalise_rows(values[:, :count], norm)
        values[:, count:] *= norm.affine()[0].astype(np.float32)[:, None]
        values *= prior.column
        threads = design.images.executor.threads
        gram = weighted_grams(values, [len(values)], np.ones((1, 1)), threads)[0]
        return cls(design, norm, prior, values, gram, prior.column)

    def reweighed(self, problems: Sequence[Problem], factors: np.ndarray | None) -> list[Self]:
        if factors is None:
            return [self] * len(problems)
        threads = self.design.images.executor.threads
        grams = weighted_grams(self.values, self.prior.blocks, np.square(factors), threads)
        return [
            replace(self, prior=self.prior.scaled(own), gram=gram)
            for own, gram in zip(factors, grams, strict=True)
        ]

    def fit(
        self,
        problem: Problem,
        penalty: float,
        start: Head,
        steps: int = FINAL_STEPS,
        tolerance: float = FINE,
    ) -> Head:
        """Fit from nothing, since that takes so few steps."""
        count, rows = len(problem.weights), np.flatnonzero(problem.weights)
        blank = problem.blank_head(penalty)
        stiffness = best_curvature(problem.loss, problem.outputs)
        steadied = Steadied.of(
            self.gram[rows].take(rows, axis=1),
            self.gram[count:].take(rows, axis=1),
            self.gram[count:, count:],
            penalty / stiffness,
        )
        # A constant feature, as strong as all the others together, fits the bias.
        trace = float(self.gram.diagonal()[rows].sum()) + 1
        system, constant = steadied.gram, np.float32(trace / len(rows))
        shares = (problem.weights[rows] / problem.weights.sum()).astype(np.float32)[:, None]
        typical = np.sqrt(stiffness * blank.curvature)  # The curvature falls as a head learns.
        ridges = np.float32(penalty / typical) / shares.clip(1e-12)
        system += constant
        jitter = _JITTER[0] * constant + _JITTER[1] * trace
        system[np.diag_indices_from(system)] += ridges[:, 0] + jitter
        factor = cho_factor(system.T, overwrite_a=True, check_finite=False)
        loss, targets, curvature = LOSSES[problem.loss], problem.targets[..., rows], 0.0
        bias = blank.bias.astype(np.float32)

        def solve(right: np.ndarray) -> np.ndarray:
            return cho_solve(factor, right, check_finite=False)

        def objective(aims: np.ndarray) -> Slope:
            """The variables are what a ridge regression would aim at, to give the same head."""
            nonlocal curvature
            duals = solve(aims)
            moves = aims - ridges * duals
            losses, slopes, curvatures = loss((moves + bias).T, targets)
            curvature = float(curvatures @ shares[:, 0])
            value = losses.astype(float) @ shares[:, 0] + penalty / 2 * np.vdot(duals, moves)
            # With many classes these arrays are large, so they are reused.
            gradient = np.multiply(slopes.T, shares, out=moves, casting="same_kind")
            gradient += np.multiply(duals, penalty, out=duals)
            scaled = np.multiply(gradient, ridges, out=duals)
            gradient -= solve(scaled)
            return Slope(float(value), gradient, np.divide(scaled, penalty, out=scaled))

        nothing = np.zeros((len(rows), problem.outputs), np.float32)
        duals = solve(minimise(objective, nothing, steps, tolerance))
        every = np.zeros((len(self.gram), problem.outputs), np.float32)
        every[rows], every[count:] = duals, steadied.of_differences(duals)
        weights = self.values @ every
        weights *= np.square(self.prior.column) / self.scales
        bias = blank.bias + constant * duals.sum(axis=0, dtype=float)
        return Head(
            self.norm, weights, bias, problem.loss, penalty, curvature, self.prior.prior_scales
        )
