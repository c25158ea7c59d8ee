"""A classifier's labels in training: their numbers, their weights and the calibration."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from patchpool.errors import DataError
from patchpool.stats.calibration import Calibration, calibrate, log_softmax, rarity
from patchpool.tasks.classes.task import Classification
from patchpool.tasks.labels import class_name, class_number
from patchpool.tasks.targets import Fit, Targets, is_lopsided, rare_classes

MAX_CLASSES = 1000
_LOGIT = 8  # A ridge head's aim for the right class, so that scores are about the size of logits.
_UNEVEN = 0.1  # In the logarithms of the classes' sizes.
_BALANCING_GAIN = 2.0  # Points of balanced accuracy that are worth one of plain accuracy.


def _number_classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the classes, each in one of its spellings, and every image's class number."""
    if labels.size != len(labels):
        raise DataError(f"Each image needs one label, but the labels have shape {labels.shape}")
    labels = labels.ravel()
    try:
        missing = np.flatnonzero((labels != labels) | (labels == np.array(None)))
        if len(missing):
            raise DataError(f"Image {missing[0]} has no label: it is {labels[missing[0]]}")
        spellings, numbers = np.unique(labels, return_inverse=True)
    except TypeError as error:
        raise DataError("The labels must be all text or all numbers, with none missing") from error
    firsts: dict[str, int] = {}
    merged = [firsts.setdefault(class_name(each), at) for at, each in enumerate(spellings)]
    kept, renumbered = np.unique(merged, return_inverse=True)
    return spellings[kept], renumbered[numbers]


def class_factors(classes: np.ndarray, counts: np.ndarray, class_weight: Any) -> np.ndarray:
    """Give what `class_weight` multiplies each class's weights by, if they now total `counts`."""
    if class_weight == "balanced":
        return counts.mean() / counts.clip(1e-12)
    factors = np.ones(len(classes))
    for label, factor in class_weight.items() if isinstance(class_weight, Mapping) else ():
        factors[class_number(classes, label)] = factor
    return factors


@dataclass(frozen=True, eq=False)
class ClassTargets(Targets):
    """`values` are class numbers. `weighting` is "balanced", "given", or None while it is open."""

    losses = ("softmax", "one-versus-all", "squared-hinge")
    classes: np.ndarray
    weighting: str | None = None

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray, options: Any) -> Self:
        classes, numbers = _number_classes(labels)
        if len(classes) > MAX_CLASSES:
            raise DataError(
                f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
                "If the labels are measurements, ask for regression"
            )
        plain = cls(numbers, weights, classes)
        if np.count_nonzero(plain.counts) < 2:
            raise DataError(
                f"Training needs two or more classes, but the usable images are all of one class, "
                f"{classes.tolist()[plain.counts.argmax()]!r}. To learn from good images alone, "
                "use --anomaly, or in Python PatchPoolAnomalyDetector"
            )
        if options.positive is not None:
            class_number(classes, options.positive)
        if options.class_weight is not None or np.ptp(weights[weights > 0]) > 0:
            return plain.weighted(options.class_weight)
        return plain.weighted("balanced") if is_lopsided(plain.images) else plain

    def weighted(self, class_weight: Any) -> Self:
        """Apply a `class_weight`, which settles the weighting."""
        weights = self.weights * class_factors(self.classes, self.counts, class_weight)[self.values]
        weighting = "balanced" if class_weight == "balanced" else "given"
        return replace(self, weights=weights, weighting=weighting)

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def strata(self) -> np.ndarray:
        return self.values

    @property
    def truth(self) -> np.ndarray:
        return self.values

    @property
    def counts(self) -> np.ndarray:
        """Each class's total weight."""
        return np.bincount(self.values, self.weights, self.outputs)

    @property
    def ideal_scores(self) -> np.ndarray:
        return np.eye(self.outputs, dtype=np.float32)[self.values] * _LOGIT

    @property
    def needs_rehearsal(self) -> bool:
        return bool(rare_classes(self.images).any())

    def guess(self) -> np.ndarray:
        return np.log(np.average(self.ideal_scores, axis=0, weights=self.weights).clip(1e-3))

    def calibrate(self, scores: np.ndarray, images: np.ndarray | None = None) -> Calibration:
        """Given each class's number of `images`, also adjust the logits for how rare they are."""
        pattern = np.zeros(self.outputs)
        if images is not None and np.ptp(rarity(images)) > _UNEVEN:
            pattern = rarity(images)
        elif images is not None and self.counts.all() and np.ptp(np.log(self.counts)) > 1:
            # A head that fits every image of a small set takes no notice of their weights.
            pattern = np.log(self.counts) - np.log(self.counts).mean()
        return calibrate(scores, self.values, self.weights, pattern)

    def errors(self, scores: np.ndarray) -> np.ndarray:
        offsets = self.calibrate(scores, self.images).offsets
        return 1.0 * ((scores + offsets).argmax(axis=1) != self.values)

    def doubts(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        fitted = self.calibrate(scores, self.images)
        logs = log_softmax((scores + fitted.offsets) / fitted.temperature)
        answers, own = logs.argmax(axis=1), logs[np.arange(len(logs)), self.values]
        return self.classes[answers], -own, answers != self.values

    def chance(self, doubt: float) -> float:
        return float(np.exp(-doubt))

    def accuracy(self, scores: np.ndarray) -> float:
        return round(float(np.mean(scores.argmax(axis=1) == self.values)), 4)

    def fit(self, scores: np.ndarray, own: Self) -> Fit:
        """Adjust the logits. A rare class is balanced too, if that is open and clearly pays."""
        ones, targets = np.ones(self.outputs), self
        if not len(scores):
            return Fit(ones, 0 * ones, self)
        # A class with no image here says nothing of how it would be scored.
        images = np.where(own.images > 0, self.images, self.images.max())
        fitted = own.calibrate(scores, images)
        if self.weighting is None and rare_classes(images).any():
            even = (balanced := own.weighted("balanced")).calibrate(scores, images)
            before, after = ((scores + e.offsets).argmax(1) == own.values for e in (fitted, even))
            gain = np.average(1.0 * after - before, weights=balanced.weights)
            if gain > _BALANCING_GAIN * max(before.mean() - after.mean(), 0):
                fitted, targets = even, self.weighted("balanced")
        return Fit(ones, fitted.offsets, targets, fitted.adjustment)

    def task(self, scored: Sequence[tuple[np.ndarray, Self]]) -> Classification:
        scores, temperature = np.vstack([each for each, _ in scored]), 1.0
        if len(scores):
            own = [
                each if each.weighting == self.weighting else each.weighted(self.weighting)
                for _, each in scored
            ]
            classes, weights = np.hstack([(each.values, each.weights) for each in own])
            temperature = calibrate(scores, classes.astype(int), weights).temperature
        return Classification(self.classes, self.counts, temperature)

    def number(self, label: Any) -> int:
        return class_number(self.classes, label)

    def record(self) -> dict[str, Any]:
        balanced = "balanced" if self.weighting == "balanced" else None
        return {"class_images": self.images.tolist(), "class_weight": balanced}
