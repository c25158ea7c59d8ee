"""A tagger's labels in training: their signs, their strata and the calibration."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any, Self

import numpy as np

from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError, OptionError
from patchpool.messages import percent, some_of
from patchpool.stats.calibration import Calibration, calibrate, calibrate_each
from patchpool.stats.thresholds import probability_for_f1
from patchpool.tasks.labels import class_name, class_number
from patchpool.tasks.tags.task import Tagging
from patchpool.tasks.tags.truth import marks_of, rarest_tags, tag_lists, tags_of
from patchpool.tasks.targets import Fit, Targets
from patchpool.tasks.task import UNKNOWN

_LOGIT = 6  # A ridge head's aim for a tag, so that scores are about the size of logits.
_DOUBTFUL = 0.2  # Among many tags, some label is below even odds by chance alone.
_FEW_TAGS = 5  # Among so few, those that cannot be learned do not drown the others.
_LEARNABLE = 0.3  # The correlation of a trial's scores with a tag, from which it has a full say.
_SAY_OF_THE_REST = 2  # In tags. A small trial may miss a tag that a larger size would show.


@dataclass(frozen=True, eq=False)
class TagTargets(Targets):
    """`values` (tags, images) are 1 for a tag, −1 for its absence, and 0 if it is unknown.

    Splits keep each image's `rarest` tag in proportion, so that every fold has some of each.
    `emphasis` is each tag's say in choosing settings and features. The head learns all alike.
    """

    losses = ("logistic", "logistic", "logistic")
    classes: np.ndarray
    rarest: np.ndarray
    emphasis: np.ndarray | float = 1.0

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray, options: Any) -> Self:
        if options.class_weight not in (None, "none"):
            raise OptionError(
                "`class_weight` does not apply to tags. To catch more of a rare tag, give it a "
                "threshold with `positive` and `recall`"
            )
        classes, marks = tags_of(matrix := TagMatrix.of(labels)), marks_of(matrix)
        used = marks[weights > 0]
        has, lacks, open_ = ((used == each).any(axis=0) for each in (1, 0, UNKNOWN))
        if undenied := list(map(class_name, classes[open_ & ~lacks])):
            raise DataError(
                f"No image is known to lack the tag {some_of(undenied)}, so it cannot be learned. "
                "An empty cell or NaN means unknown: write 0 where an image lacks a tag"
            )
        if not (has & lacks).any():
            raise DataError("Training needs a tag that some usable images have and others lack")
        if options.positive is not None:
            class_number(classes, options.positive, "tag")
        signs = np.where(marks == UNKNOWN, 0, 2 * marks - 1).astype(np.int8).T
        return cls(signs, weights * signs.any(axis=0), classes, rarest_tags(marks))

    def take(self, indices: np.ndarray) -> Self:
        return replace(super().take(indices), rarest=self.rarest[indices])

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def strata(self) -> np.ndarray:
        return self.rarest

    @property
    def truth(self) -> np.ndarray:
        return np.where(self.values == 0, UNKNOWN, self.values > 0).astype(np.int8).T

    @property
    def ideal_scores(self) -> np.ndarray:
        """An unknown tag gets the mean of the known ones, which pulls a ridge head neither way."""
        known, has = self.values != 0, self.values > 0
        shares = has.sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
        aims = _LOGIT * np.where(known, has - shares, 0).T
        return (aims * np.sqrt(self.emphasis)).astype(np.float32)

    def focused(self, probe: Callable[[], tuple[np.ndarray, Self]]) -> Self:
        """Many tags that are only noise would ask for a penalty that smothers the others."""
        if self.outputs <= _FEW_TAGS:
            return self
        scores, own = probe()
        scores, aims = (scores - scores.mean(axis=0)) * (own.values.T != 0), own.ideal_scores
        lengths = np.linalg.norm(scores, axis=0) * np.linalg.norm(aims, axis=0)
        say = np.square(((scores * aims).sum(axis=0) / (lengths + 1e-12) / _LEARNABLE).clip(0, 1))
        rarest = rarest_tags(self.truth * (say > 0.5))
        say += (1 - say) * _SAY_OF_THE_REST / max((1 - say).sum(), _SAY_OF_THE_REST)
        return replace(self, rarest=rarest, emphasis=say)

    def guess(self) -> np.ndarray:
        return np.zeros(self.outputs)

    def calibrate(self, scores: np.ndarray) -> Calibration:
        by_tag = calibrate_each(scores, self.values.T, self.weights).losses
        losses = (by_tag * self.emphasis).sum(axis=1)
        return Calibration(1, self.guess(), losses, float(np.average(losses, weights=self.weights)))

    def _logits(self, scores: np.ndarray) -> np.ndarray:
        fitted = calibrate_each(scores, self.values.T, self.weights)
        return scores * fitted.slopes + fitted.offsets

    def errors(self, scores: np.ndarray) -> np.ndarray:
        guessing = self.calibrate(0 * scores).loss
        return self.calibrate(scores).losses / guessing

    def doubts(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An image is doubted as much as its most doubtful tag, and only such tags are changed."""
        logits, signs = self._logits(scores), self.values.T
        doubts = np.logaddexp(0, -signs * logits) * (signs != 0)
        disputed = doubts > -np.log(_DOUBTFUL)
        answers = np.where(disputed | (signs == 0), logits > 0, signs > 0)
        return tag_lists(self.classes, answers), doubts.max(axis=1), disputed.any(axis=1)

    def chance(self, doubt: float) -> float:
        return float(np.exp(-doubt))

    def listed(self, labels: Any) -> list[Any]:
        return tag_lists(self.classes, np.asarray(labels)).tolist()

    def dispute(self, label: Any, answer: Any, chance: float | None) -> str:
        changes = [f"add {tag}" for tag in answer if tag not in label]
        changes += [f"drop {tag}" for tag in label if tag not in answer]
        odds = f"gives the most doubtful label {percent(chance)}"
        return f"The model would {some_of(changes, 6)}, and {odds}"

    def differ(self, others: np.ndarray) -> np.ndarray:
        return (self.values * self.values[:, others] < 0).any(axis=0)

    def fit(self, scores: np.ndarray, own: Self) -> Fit:
        if not len(scores):
            return Fit(np.ones(self.outputs), self.guess(), self)
        fitted = calibrate_each(scores, own.values.T, own.weights)
        return Fit(fitted.slopes, fitted.offsets, self)

    def task(self, scored: Sequence[tuple[np.ndarray, Self]]) -> Tagging:
        """Each tag's default threshold comes from the first scores."""
        task = Tagging(self.classes, self._temperature(scored))
        if not scored:
            return task
        scores, own = scored[0]
        columns = zip(task.probabilities(scores).T, own.weights * (own.values != 0), strict=True)
        return replace(task, defaults=tuple(starmap(probability_for_f1, columns)))

    @classmethod
    def _temperature(cls, scored: Sequence[tuple[np.ndarray, Self]]) -> float:
        """The scores are calibrated already, unless held-out groups show them to be too sure."""
        if len(scored) < 2:
            return 1.0
        signs = np.vstack([each.values.T for _, each in scored])
        logits = np.vstack([each for each, _ in scored])[signs != 0]
        weights = np.hstack([each.weights for _, each in scored])[np.nonzero(signs)[0]]
        fitted = calibrate(np.c_[0 * logits, logits], 1 * (signs[signs != 0] > 0), weights)
        return max(fitted.temperature, 1.0)

    def number(self, label: Any) -> int:
        return class_number(self.classes, label, "tag")

    def having(self, number: int) -> np.ndarray:
        return self.values[number] > 0

    def record(self) -> dict[str, Any]:
        return {"class_images": (1.0 * (self.values > 0) @ (self.weights > 0)).tolist()}
