"""A trial: a thousand or so learning images with their folds, on which candidates are compared."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchpool.images import PixelFormat
from patchpool.tasks.targets import Targets
from patchpool.training import presets
from patchpool.training.loading import TrainingSet
from patchpool.training.selection.panel import Sample, panel_of
from patchpool.training.selection.ridge import out_of_fold, weigh
from patchpool.training.splits import FOLDS, Split

_IMAGES_PER_CLASS, _MOST_IMAGES = 8, 1536


@dataclass(frozen=True, eq=False)
class Verdict:
    """Each image's calibrated out-of-fold loss, their weighted mean, and a classifier's accuracy.

    `errors` add up to the share of the targets' variance that is missed. That is far steadier than
    the loss, which a few mistakes dominate. Only the `trial` can compare two of its verdicts.
    """

    trial: "Trial"
    losses: np.ndarray
    loss: float
    accuracy: float | None
    errors: np.ndarray


@dataclass(frozen=True, eq=False)
class Trial:
    """Some `rows` of a training set. They stay the same whatever is tried, and at any size."""

    data: TrainingSet
    rows: np.ndarray

    @classmethod
    def on(cls, data: TrainingSet, count: int) -> "Trial":
        """Pick about `count` learning images, or more for many classes."""
        count = max(count, min(_IMAGES_PER_CLASS * data.targets.outputs, _MOST_IMAGES))
        return cls(data, data.split.pick(count))

    @cached_property
    def targets(self) -> Targets:
        """What the images show."""
        return self.data.targets.take(self.rows)

    @cached_property
    def split(self) -> Split:
        """Their classes and units."""
        return self.data.split.take(self.rows)

    @cached_property
    def folds(self) -> list[np.ndarray]:
        """Runs of neighbouring files, so that what is chosen also works on another day's."""
        return self.split.folds(runs=2 * FOLDS * self.targets.runs_in_a_fold)

    def panel(self, size: PixelFormat | None = None) -> Sample:
        """The images, at the set's size or another."""
        return panel_of(self.data.images, self.rows, size or self.data.images.pixel_format)

    @cached_property
    def _truth(self) -> np.ndarray:
        return self.targets.ideal_scores

    def weigh(self, grams: Sequence[np.ndarray], prior: np.ndarray) -> tuple[np.ndarray, float]:
        """Weigh blocks' Gram matrices by the evidence, and give the ridge that suits them."""
        return weigh(self._truth, grams, prior)

    def scores(
        self, gram: np.ndarray, ridge: float, folds: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """Score each image with a ridge head that has not seen its fold."""
        return out_of_fold(self._truth, gram, ridge, folds or self.folds)

    def verdict(
        self, gram: np.ndarray, ridge: float, folds: list[np.ndarray] | None = None
    ) -> Verdict:
        """Judge a Gram matrix whose mean diagonal is about one, by default on the trial's folds."""
        scores = self.scores(gram, ridge, folds)
        fitted, accuracy = self.targets.calibrate(scores), self.targets.accuracy(scores)
        missed, spread = (
            self.targets.weights * np.square(self._truth - each).sum(axis=1)
            for each in (scores, self._truth.mean(axis=0))
        )
        return Verdict(self, fitted.losses, fitted.loss, accuracy, missed / (spread.sum() + 1e-9))

    @cached_property
    def _guessing(self) -> Verdict:
        fitted = self.targets.calibrate(np.tile(self.targets.guess(), (len(self.rows), 1)))
        return Verdict(self, fitted.losses, fitted.loss, None, np.ones(1))

    def _check(self, *verdicts: Verdict) -> None:
        assert all(each.trial is self for each in verdicts), "Verdicts on other images"

    def beats(self, one: Verdict, other: Verdict, gain: float = 0, errors: float = 1) -> bool:
        """Whether `one` saves the share `gain` of the loss, and so many standard `errors`."""
        self._check(one, other)
        noise = errors * (one.losses - other.losses).std() / np.sqrt(len(self.rows))
        few_mistakes = min(presets.EVIDENCE / len(self.rows), other.loss) / 2
        return other.loss - one.loss > max(gain * other.loss, noise, few_mistakes)

    def shows_signal(self, verdict: Verdict) -> bool:
        """Whether it surely beats guessing. Blocks are weighed on the folds too, which flatters."""
        return self.beats(verdict, self._guessing, errors=presets.SURE_SIGNAL)

    def excess(self, one: Verdict, other: Verdict, tolerance: tuple[float, float]) -> float:
        """How much error `one` adds to the other's, beyond an amount and a share that it may."""
        self._check(one, other)
        (amount, share), error = tolerance, other.errors.sum()
        if self.targets.measured:
            amount = min(amount, presets.MEASURED_TOLERANCE * error)
        return max(one.errors.sum() - amount - (1 + share) * error, 0)

    def harms_a_class(self, one: Verdict, other: Verdict) -> bool:
        """Whether `one` makes some class much harder, as a mirror does a left arrow."""
        self._check(one, other)
        rise, classes = one.losses - other.losses, self.targets.strata
        for harm in (rise[classes == number] for number in np.unique(classes) if classes.any()):
            error = harm.std() / np.sqrt(max(len(harm) - 1, 1))
            if harm.mean() - presets.HARM_EVIDENCE * error > presets.HARM:
                return True
        return False
