"""Deciding, on the panel, whether the head gets prototypes, and which changes it must ignore."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from patchpool.training import presets
from patchpool.training.head.design_matrix import in_shards
from patchpool.training.head.fitter import Prior
from patchpool.training.head.prototypes import PrototypeFeatures, choose_prototypes
from patchpool.training.head.steadiness import Change, Steadied, changed, changes
from patchpool.training.selection.blocks import Weighing
from patchpool.training.selection.panel import Sample, Streamed
from patchpool.training.selection.trial import Verdict


def _changed_rows(
    panel: Sample, change: Change, rng: np.random.Generator, rows: np.ndarray
) -> np.ndarray:
    return changed(panel.pixels[rows], panel.size, change, rng)


@dataclass(frozen=True, eq=False)
class HeadPlan:
    """What the head will read: a weighing's features, then those of any `prototypes`.

    `values` (features, images) are the panel's features times `gains`, plus `offsets`. That is
    the same as standardising them and multiplying by `prior_scales`. `gram` is their Gram matrix.
    """

    weighing: Weighing
    values: np.ndarray
    gains: np.ndarray
    offsets: np.ndarray
    prior_scales: np.ndarray
    gram: np.ndarray
    prototypes: PrototypeFeatures | None = None

    @classmethod
    def of(cls, weighing: Weighing) -> "HeadPlan":
        """The plan of a linear head."""
        gains, offsets = (
            (part * weighing.prior_scales).astype(np.float32) for part in weighing.affine
        )
        return cls(
            weighing, weighing.values(), gains, offsets, weighing.prior_scales, weighing.gram
        )

    @cached_property
    def verdict(self) -> Verdict:
        """How a ridge head does on validation folds."""
        return self.weighing.trial.verdict(self.gram, self.weighing.ridge)

    @property
    def ridge(self) -> float:
        """The weighing's ridge, for the scales that `prior` gives."""
        return float(self.weighing.ridge / np.square(self.prior_scales).mean())

    def prior(self, differences: tuple[np.ndarray, ...]) -> Prior:
        """Give the prior scales a mean square of one, so that λ means what it does without any."""
        scales = self.prior_scales / np.sqrt(np.square(self.prior_scales).mean())
        blocks = [len(block.features) for block in self.weighing.blocks]
        return Prior(scales, differences, (*blocks, len(scales) - sum(blocks)))

    def pooled(self) -> np.ndarray:
        """The panel's features as they were encoded: (features, images)."""
        return (self.values - self.offsets[:, None]) / self.gains[:, None].clip(1e-20)

    def with_prototypes(self, most: int, axes: int) -> "HeadPlan":
        """Add up to `most` prototypes, unless they raise the validation error."""
        units, answers = choose_prototypes(
            self.values, self.prior_scales, self.weighing.affine, most, axes
        )
        means, variances = answers.mean(axis=1), answers.var(axis=1)
        gain = np.float32(np.sqrt(presets.PROTOTYPE_WEIGHT / (variances.sum() + 1e-6)))
        answers = (answers - means[:, None]) * gain
        richer = replace(
            self,
            values=np.vstack([self.values, answers]),
            gains=np.r_[self.gains, np.full(len(means), gain)],
            offsets=np.r_[self.offsets, -gain * means],
            prior_scales=np.r_[
                self.prior_scales, gain * np.sqrt(variances + self.weighing.blocks[0].norm.eps)
            ],
            gram=self.gram + answers.T @ answers,
            prototypes=units,
        )
        trial = self.weighing.trial
        tolerance = presets.PROTOTYPE_TOLERANCE if len(trial.rows) <= presets.FEW_IMAGES else (0, 0)
        return self if trial.excess(richer.verdict, self.weighing.verdict, tolerance) else richer

    def steadying(self, panel: Sample) -> tuple[np.ndarray, ...]:
        """Give the features' differences under each kind of change that is not the signal."""
        weighing, count, kept = self.weighing, len(panel.pixels), list[np.ndarray]()
        symmetry, measured = weighing.extractor.banks[0].symmetry, weighing.trial.targets.measured
        for turn, (change, wanted) in enumerate(changes(count, symmetry, measured)):
            rows = (turn + np.arange(wanted) * count // wanted) % count
            rng = np.random.default_rng([weighing.trial.split.seed, turn])
            pixels = Streamed(partial(_changed_rows, panel, change, rng), rows)
            pooled = panel.encode(weighing.extractor, weighing.features, pixels)
            pooled = np.vstack([pooled, self.prototypes(pooled)]) if self.prototypes else pooled
            differences = np.multiply(pooled, self.gains[:, None], out=pooled)
            differences += self.offsets[:, None]
            differences -= self.values.take(rows, axis=1)
            differences *= np.float32(np.sqrt(presets.STEADINESS / len(rows)))
            products = self.gram, differences.T @ self.values, differences.T @ differences
            gram = Steadied.of(*products, weighing.ridge / count).gram
            steady = replace(self, gram=gram).verdict
            if not weighing.trial.excess(steady, self.verdict, presets.STEADINESS_TOLERANCE):
                kept += in_shards(differences / self.gains[:, None].clip(1e-20))
        return tuple(kept)
