"""What training asks of a task's labels, and the checks of what comes one to an image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError
from patchpool.messages import percent
from patchpool.stats.calibration import Calibration
from patchpool.tasks.task import Task

# Of the commonest class's images. Chosen on tasks cut from the benchmarks' training images.
_RARE_SHARE = 0.25


class Fit(NamedTuple):
    """A task's scores are a head's times `scale`, plus `shift`, under the weights of `targets`.

    A classifier's shift is `adjustment` times its classes' rarity.
    """

    scale: np.ndarray
    shift: np.ndarray
    targets: Any
    adjustment: float = 0


@dataclass(frozen=True, eq=False)
class Targets(ABC):
    """Labels as the losses take them, with the images along the last axis, and their weights.

    `losses` are those of the presets, of the paper, and of the paper's fixed poolings.
    """

    losses: ClassVar[tuple[str, str, str]]
    runs_in_a_fold: ClassVar[int] = 1
    measured: ClassVar[bool] = False  # If so, no error is too small to matter, and pose may count.
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    @abstractmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray, options: Any) -> Self:
        """Check labels, and training's `options` that concern them."""

    def take(self, indices: np.ndarray) -> Self:
        """Select images."""
        return replace(self, values=self.values[..., indices], weights=self.weights[indices])

    @property
    @abstractmethod
    def outputs(self) -> int:
        """Scores for each image."""

    @property
    @abstractmethod
    def strata(self) -> np.ndarray:
        """What splits keep in proportion."""

    @property
    def images(self) -> np.ndarray:
        """How many of each stratum's images have any weight."""
        return np.bincount(self.strata, self.weights > 0, self.outputs)

    @property
    @abstractmethod
    def truth(self) -> np.ndarray:
        """What the task's metrics compare its scores with."""

    @property
    @abstractmethod
    def ideal_scores(self) -> np.ndarray:
        """What a ridge head aims at: (images, outputs)."""

    @abstractmethod
    def guess(self) -> np.ndarray:
        """The best scores for an image that is not looked at."""

    @abstractmethod
    def calibrate(self, scores: np.ndarray) -> Calibration:
        """Measure the loss of a head's scores (images, outputs), at their best temperature."""

    @abstractmethod
    def errors(self, scores: np.ndarray) -> np.ndarray:
        """Give each image's error, on a scale where guessing has about 1."""

    @abstractmethod
    def doubts(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give the answers, how much each label is doubted, and which are likely mistakes."""

    def chance(self, doubt: float) -> float | None:
        """The probability of a label with this doubt, if labels have one."""
        return None

    def listed(self, labels: Any) -> list[Any]:
        """Give each image's label as `review` shows it."""
        return np.asarray(labels).tolist()

    def dispute(self, label: Any, answer: Any, chance: float | None) -> str:
        """Word why a label is likely to be a mistake."""
        gives = "" if chance is None else f", and gives {label} {percent(chance)}"
        return f"The model answers {answer}{gives}"

    def differ(self, others: np.ndarray) -> np.ndarray:
        """Mark the images whose labels contradict those of the images at `others`."""
        return np.atleast_2d(self.values != self.values[..., others]).max(axis=0)

    @property
    def needs_rehearsal(self) -> bool:
        """Whether `partial_fit` would forget a rare class, unless some images are remembered."""
        return False

    def focused(self, probe: Callable[[], tuple[np.ndarray, Self]]) -> Self:
        """Give less say, in choosing settings and features, to outputs that cannot be learned.

        `probe` costs a small trial, and gives its out-of-fold scores with their targets.
        """
        return self

    def accuracy(self, scores: np.ndarray) -> float | None:
        """The share of right answers, if answers can be right."""
        return None

    @abstractmethod
    def fit(self, scores: np.ndarray, own: Self) -> Fit:
        """Find how a head's scores become the task's, from those of the images with `own`."""

    @abstractmethod
    def task(self, scored: Sequence[tuple[np.ndarray, Self]]) -> Task:
        """Make the task, calibrated on any of its scores, each with their images' targets."""

    def number(self, label: Any) -> int:
        """Find the class that an option names."""
        raise NotImplementedError

    def having(self, number: int) -> np.ndarray:
        """Mark the images of the class with this `number`."""
        return self.values == number

    def record(self) -> dict[str, Any]:
        """Give its part of the training record."""
        return {}


def rare_classes(images: np.ndarray) -> np.ndarray:
    """Mark the classes that have some images, but far fewer than the commonest."""
    return (images > 0) & (images <= _RARE_SHARE * images.max())


def is_lopsided(images: np.ndarray) -> bool:
    """Whether all classes but one are rare even together, so that plain accuracy means little."""
    return bool(images.sum() - images.max() <= _RARE_SHARE * images.max())


def one_each(values: Any, count: int, name: str) -> np.ndarray:
    """Check that there is one of `values` for each image."""
    values = values if isinstance(values, TagMatrix) else np.asarray(values)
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
