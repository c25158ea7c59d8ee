"""Describing images so that a head on them refits in a moment."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from patchpool.batchnorm import BatchNorm
from patchpool.model.explanation import explain
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.tasks import Regression
from patchpool.training.embedding.of_pile import PileEmbedding
from patchpool.training.embedding.projection import unit_length

# Chosen by replaying the labels of the suite's training images.
_LANDMARKS, _WIDTH, _UNITS_WEIGHT = 384, 0.8, 1.5
_NEIGHBOURS, _IMAGES_A_NEIGHBOUR = 6, 40


@dataclass(frozen=True, eq=False)
class Describer(PileEmbedding):
    """A pile's embedding, with the descriptions that the page's head is fitted to.

    An image's point is moved halfway to its nearest references, so images with no label also teach.
    Its description is the result, then whitened Gaussian units, then a 1.
    """

    @classmethod
    def of(cls, embedding: PileEmbedding) -> "Describer":
        """Extend an embedding."""
        return cls(*(getattr(embedding, each.name) for each in fields(embedding)))

    @cached_property
    def landmarks(self) -> np.ndarray:
        """The centres of the units."""
        return self._smoothed(self.references[:_LANDMARKS])

    def _smoothed(self, points: np.ndarray) -> np.ndarray:
        if not (count := min(_NEIGHBOURS, len(self.references) // _IMAGES_A_NEIGHBOUR)):
            return points
        nearest = self.nearest(points, count)[0]
        return unit_length(points + self.references[nearest].mean(axis=1))

    @cached_property
    def _whitening(self) -> np.ndarray:
        own = self._units(self.landmarks).astype(float) + 1e-3 * np.eye(len(self.landmarks))
        inverse = solve_triangular(cholesky(own, lower=True), np.eye(len(own)), lower=True)
        return (_UNITS_WEIGHT * inverse.T).astype(np.float32)

    def _units(self, points: np.ndarray) -> np.ndarray:
        return np.exp(2 * _WIDTH * (points @ self.landmarks.T - 1))

    def describe(self, points: np.ndarray) -> np.ndarray:
        """Give the descriptions of points."""
        points = self._smoothed(points)
        ones = np.ones((len(points), 1), np.float32)
        return np.hstack([points, self._units(points) @ self._whitening, ones])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Describe loaded images."""
        return self.describe(self.points(self.encoder(pixels)))

    def heat(self, pixels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Map the evidence for one class's `weights`, by their slope at this image."""
        count = self.axes.shape[1]
        point = self(pixels[None])[:, :count]
        units = self._units(point)[0] * (self._whitening @ weights[count:-1])
        slope = self.axes @ (weights[:count] + 2 * _WIDTH * units @ self.landmarks)
        norm = BatchNorm(len(slope)).eval()
        norm.moving_mean = self.mean.astype(float)
        head = Head(norm, slope[:, None], np.zeros(1), "squared", 1)
        record = TrainingRecord("", 0, 0, 0, [], "", 0)
        return explain(Model(self.encoder, head, Regression(1), record), pixels, 0).heat
