"""Scores that stay with the images they are of, and with the heads that gave them."""

from dataclasses import dataclass, replace

import numpy as np

from patchpool import progress
from patchpool.stats.thresholds import HeldOut
from patchpool.tasks.targets import Targets
from patchpool.threads import run_in_threads
from patchpool.training.head.fitter import ROUGH
from patchpool.training.loading import TrainingSet
from patchpool.training.selection.selector import Selection


@dataclass(frozen=True, eq=False)
class Scores:
    """`values` (images, outputs), each from a head that had not seen that image or its unit.

    `rows` are the images' positions as the caller gave them. `folds` counts the times that
    images were held out.
    """

    rows: np.ndarray
    values: np.ndarray
    targets: Targets
    units: np.ndarray
    verified: np.ndarray
    folds: int

    @staticmethod
    def of(data: TrainingSet, folds: list[np.ndarray], scores: list[np.ndarray]) -> "Scores":
        """Join the scores of masks of the images."""
        _, rows = np.nonzero(np.reshape(folds, (len(folds), len(data.images))))
        values = np.vstack([np.empty((0, data.targets.outputs)), *scores])
        known = data.targets.take(rows), data.split.units[rows], data.verified[rows], len(folds)
        return Scores(data.positions[rows], values, *known)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, kept: np.ndarray) -> "Scores":
        """Select images."""
        rows, values, targets = self.rows[kept], self.values[kept], self.targets.take(kept)
        return Scores(rows, values, targets, self.units[kept], self.verified[kept], self.folds)

    def rescaled(self, scale: np.ndarray | float, shift: np.ndarray) -> "Scores":
        """The scores of the heads that `Head.rescaled` would make."""
        return replace(self, values=self.values * scale + shift)

    def kept(self) -> HeldOut:
        """These scores, as a file keeps them for a threshold."""
        return HeldOut.of(self.values, self.targets.truth, self.units)


def refit(selection: Selection, folds: list[np.ndarray], *, regraft: bool = True) -> Scores:
    """Score each fold with a head that is made as the saved one is, but from the other images."""
    data, regraft = selection.data, regraft and selection.choice.grafted

    def score(at: int) -> np.ndarray:
        own = selection.regrafted(folds[at]) if regraft else reweighed[at]
        scores = own.fitter.design.scores(own.fit(own.problem, ROUGH))[folds[at]]
        advance(1)
        return scores

    with progress.task("Cross-validating", len(folds)) as advance:
        reweighed = [] if regraft else selection.reweighed(folds)
        at_once = 1 if regraft else data.images.executor.passes_at_once
        return Scores.of(data, folds, run_in_threads(score, range(len(folds)), at_once))
