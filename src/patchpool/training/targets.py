"""Labels, weights and groups, checked and turned into what the losses take."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from patchpool.errors import DataError
from patchpool.model.labels import class_name, class_number
from patchpool.training import presets
from patchpool.training.options import MAX_CLASSES


@dataclass(frozen=True, eq=False)
class _Weighted:
    values: np.ndarray
    weights: np.ndarray

    def take(self, indices: np.ndarray) -> Self:
        """Select images."""
        return replace(self, values=self.values[..., indices], weights=self.weights[indices])


@dataclass(frozen=True, eq=False)
class ClassTargets(_Weighted):
    """Each image's class number and weight."""

    runs_in_a_fold: ClassVar[int] = 1
    classes: np.ndarray
    weighting: str | None = None  # "balanced", "given", or None if that is still open.

    @property
    def outputs(self) -> int:
        """Scores for each image."""
        return len(self.classes)

    @property
    def strata(self) -> np.ndarray:
        """What splits keep in proportion."""
        return self.values

    @property
    def truth(self) -> np.ndarray:
        """What a model's answers are compared with."""
        return self.values

    @property
    def counts(self) -> np.ndarray:
        """Each class's total weight."""
        return np.bincount(self.values, self.weights, self.outputs)

    @property
    def images(self) -> np.ndarray:
        """How many of each class's images have any weight."""
        return np.bincount(self.values[self.weights > 0], minlength=self.outputs)

    def balanced(self) -> "ClassTargets":
        """Give every class the same total weight."""
        factors = self.counts.mean() / self.counts.clip(1e-12)
        return replace(self, weights=self.weights * factors[self.values], weighting="balanced")


@dataclass(frozen=True, eq=False)
class RegressionTargets(_Weighted):
    """Standardised values (outputs, images), and each image's weight."""

    # A set may be sorted by its target, and a long run is then a gap in it.
    runs_in_a_fold: ClassVar[int] = 10
    centre: np.ndarray
    spread: np.ndarray

    @property
    def outputs(self) -> int:
        """Scores for each image."""
        return len(self.values)

    @property
    def strata(self) -> np.ndarray:
        """What splits keep in proportion: nothing."""
        return np.zeros(len(self.weights), int)

    @property
    def truth(self) -> np.ndarray:
        """The values in their own units: (images, outputs)."""
        return self.values.T * self.spread + self.centre


Targets = ClassTargets | RegressionTargets


def rare_classes(images: np.ndarray) -> np.ndarray:
    """Mark the classes that have some images, but far fewer than the commonest."""
    return (images > 0) & (images <= presets.RARE_SHARE * images.max())


def is_lopsided(images: np.ndarray) -> bool:
    """Whether all classes but one are rare even together, so that plain accuracy means little."""
    return bool(images.sum() - images.max() <= presets.RARE_SHARE * images.max())


def one_each(values: Any, count: int, name: str) -> np.ndarray:
    """Check that there is one of `values` for each image."""
    values = np.asarray(values)
    if values.shape[:1] != (count,) or (name != "labels" and values.ndim != 1):
        raise DataError(f"There are {count:,} images, but {name} have shape {values.shape}")
    return values


def checked_weights(sample_weight: Any, count: int) -> np.ndarray:
    """Return float64 weights with a mean of 1 among those that are not zero."""
    if sample_weight is None:
        return np.ones(count)
    weights = one_each(sample_weight, count, "the sample weights")
    try:
        weights = weights.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(f"Sample weights must be numbers: {error}") from error
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
        raise DataError("Sample weights must be finite, not negative, and not all zero")
    return weights / weights[weights > 0].mean()


def regression_targets(labels: np.ndarray, weights: np.ndarray) -> RegressionTargets:
    """Standardise numeric targets."""
    try:
        values = labels.astype(np.float64).reshape(len(labels), -1)
    except (TypeError, ValueError) as error:
        raise DataError(f"Regression needs numeric targets: {error}") from error
    if not np.isfinite(values).all():
        raise DataError("The targets contain NaN or infinity")
    centre, spread = values[weights > 0].mean(axis=0), values[weights > 0].std(axis=0)
    spread[spread == 0] = 1
    return RegressionTargets(
        ((values - centre) / spread).T.astype(np.float32), weights, centre, spread
    )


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


def class_targets(
    labels: np.ndarray, weights: np.ndarray, class_weight: str | Mapping[Any, float] | None
) -> ClassTargets:
    """Number the classes, and weigh their images."""
    classes, numbers = _number_classes(labels)
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"There are {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "If the labels are measurements, ask for regression"
        )
    counts = np.bincount(numbers, weights)
    if np.count_nonzero(counts) < 2:
        raise DataError(
            f"Training needs two or more classes, but the usable images are all of one class, "
            f"{classes.tolist()[counts.argmax()]!r}. To learn from good parts alone, use "
            "--anomaly, or in Python PatchPoolAnomalyDetector"
        )
    factors = np.ones(len(classes))
    if isinstance(class_weight, Mapping):
        for label, factor in class_weight.items():
            factors[class_number(classes, label)] = factor
    given = class_weight is not None or np.ptp(weights[weights > 0]) > 0
    targets = ClassTargets(numbers, weights * factors[numbers], classes, "given" if given else None)
    return targets.balanced() if class_weight == "balanced" else targets
