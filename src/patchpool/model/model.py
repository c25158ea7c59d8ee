"""A fitted model: pixels → cells → chosen regions → batch norm → linear head."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from patchpool.batchnorm import BatchNorm
from patchpool.features.extractor import Extractor, Features, pool
from patchpool.features.simd import LANES
from patchpool.images import PixelFormat
from patchpool.model.novelty import Novelty
from patchpool.model.stream import Stream

_BATCH = 2 * LANES  # Images whose cells are held at once.


@dataclass(frozen=True)
class Threshold:
    """Answer class number `positive` whenever its probability is at least `probability`."""

    positive: int
    probability: float
    recall: float  # What it was chosen to reach.


@dataclass(frozen=True, eq=False)
class Model:
    """Everything that prediction needs. Make changed copies with `dataclasses.replace`.

    Attributes
    ----------
    weights, bias : (features, outputs) and (outputs,) float32
        The head, on normalised features. A regressor's scores are its predictions.
    classes : (outputs,) array, or None for a regressor
    temperature : float
        Probabilities are the softmax of scores / temperature.
    loss, penalty
        What the head minimises: the mean of `loss` + (penalty/2)·‖weights‖².
    class_counts : (outputs,) float array, or None for a regressor
        The weight of each class among the images that the head has learned from.
    summary : dict
        Plain values that record how training went. Prediction never reads them.
    stream : Stream, or None
        What `partial_fit` needs in order to go on. Prediction never reads it.
    """

    pixel_format: PixelFormat
    extractor: Extractor
    features: Features
    norm: BatchNorm
    weights: np.ndarray
    bias: np.ndarray
    classes: np.ndarray | None
    loss: str
    penalty: float
    class_counts: np.ndarray | None = None
    temperature: float = 1.0
    threshold: Threshold | None = None
    novelty: Novelty | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    stream: Stream | None = None

    @property
    def atoms(self) -> int:
        """How many filters the model applies."""
        return int(self.extractor.orbit_sizes.sum())

    @cached_property
    def folded(self) -> tuple[np.ndarray, np.ndarray]:
        """The float64 head on features that are not normalised."""
        return self.norm.fold(self.weights, self.bias)

    @cached_property
    def affine(self) -> tuple[np.ndarray, np.ndarray]:
        """Batch norm as a scale and a shift of each feature."""
        return self.norm.affine()

    @cached_property
    def _plan(self) -> np.ndarray:
        return self.extractor.plan(self.features)

    def pooled(self, pixels: np.ndarray) -> np.ndarray:
        """Turn loaded pixels (n, H, W, bands) into float32 features (n, features)."""
        out = np.empty((len(self.features), len(pixels)), np.float32)
        for start in range(0, len(pixels), _BATCH):
            working = self.pixel_format.to_working(pixels[start : start + _BATCH])
            pooled = pool(self.extractor.cells(working), self._plan)
            out[:, start : start + _BATCH] = pooled[:, : len(working)]
        return out.T

    def scores(self, pooled: np.ndarray) -> np.ndarray:
        """Apply batch norm and the head to features: (n, outputs), before calibration."""
        weights, bias = self.folded
        return pooled @ weights + bias

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Calibrate a classifier's scores."""
        return np.exp(log_softmax(scores / self.temperature))

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """Choose each image's class number, obeying the threshold."""
        chosen = probabilities.argmax(axis=1)
        if (threshold := self.threshold) is not None:
            caught = probabilities[:, threshold.positive] >= threshold.probability
            chosen[caught] = threshold.positive
        return chosen


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """The logarithm of the softmax along the last axis."""
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
