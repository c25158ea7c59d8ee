"""What a model's scores mean: a choice among classes, or numbers."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchpool.model.labels import class_name

UNKNOWN = -1


@dataclass(frozen=True)
class Threshold:
    """Answer class number `positive` whenever its probability is at least `probability`.

    It was chosen for a `recall`, or else for a share of `false_alarms`. In that case the class is
    never answered below it, even where it is the likeliest.
    """

    positive: int
    probability: float
    recall: float | None
    false_alarms: float | None = None


@dataclass(frozen=True, eq=False)
class Classification:
    """One score for each class. Probabilities are the softmax of scores / `temperature`.

    `counts` is the weight of each class among the images that the head has learned from.
    """

    kind: ClassVar[str] = "classifier"
    classes: np.ndarray
    counts: np.ndarray
    temperature: float = 1.0
    threshold: Threshold | None = None

    @cached_property
    def names(self) -> list[str]:
        """Each class as text."""
        return [class_name(each) for each in self.classes]

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Calibrate scores (images, classes)."""
        return np.exp(log_softmax(scores / self.temperature))

    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[np.ndarray, ...]:
        """Give the probabilities, and each image's class number or UNKNOWN."""
        probabilities = self.probabilities(scores)
        rule, allowed = self.threshold, probabilities
        if rule and rule.false_alarms:
            allowed = np.where(np.arange(len(self.classes)) == rule.positive, -1, probabilities)
        decisions = allowed.argmax(axis=1)
        decisions[probabilities.max(axis=1) < min_confidence] = UNKNOWN
        if rule:  # The promised recall holds whatever the confidence.
            decisions[probabilities[:, rule.positive] >= rule.probability] = rule.positive
        return probabilities, decisions


@dataclass(frozen=True)
class Regression:
    """The scores are the predictions, in the targets' own units."""

    kind: ClassVar[str] = "regressor"
    threshold: ClassVar[None] = None
    outputs: int

    @property
    def names(self) -> list[str]:
        """What tables call each output."""
        return ["value"] if self.outputs == 1 else [f"value_{n + 1}" for n in range(self.outputs)]

    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[None, None]:
        """There are no probabilities, and no decisions."""
        return None, None


@dataclass(frozen=True)
class Detection:
    """One score, which marks an anomaly above `limit`. Class 0 is good, and class 1 is not.

    The limit was chosen for a share of `false_alarms`, or else for a `recall`. `good` names the
    training classes that were good parts.
    """

    kind: ClassVar[str] = "detector"
    names: ClassVar[list[str]] = ["good", "anomaly"]
    classes: ClassVar[np.ndarray] = np.array(names)
    limit: float
    false_alarms: float | None = None
    recall: float | None = None
    good: tuple[str, ...] = ("good",)

    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[None, np.ndarray]:
        """There are no probabilities, only decisions."""
        return None, (scores[:, 0] > self.limit).astype(np.intp)


Task = Classification | Regression


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """The logarithm of the softmax along the last axis."""
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
