"""Describing images by a few hundred numbers, with no labels, so that a head refits in a moment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from patchpool.batchnorm import BatchNorm
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import NO_FEATURES
from patchpool.model.explanation import explain
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.tasks import Regression
from patchpool.training.atoms.learning import DictionaryPlan, affordable_atoms, mixed_banks
from patchpool.training.presets import Preset
from patchpool.training.selection.blocks import make_blocks, prior_weights
from patchpool.training.selection.panel import Sample
from patchpool.training.selection.ridge import mix

# Chosen by replaying the labels of the suite's training images.
_AXES, _LANDMARKS = 200, 384
_WHITENING, _WIDTH, _UNITS_WEIGHT = 0.5, 0.8, 1.5
_NEIGHBOURS, _IMAGES_A_NEIGHBOUR = 6, 40


@dataclass(frozen=True, eq=False)
class Embedding:
    """An image's *point* is its features on principal `axes`, less their `mean`, at unit length.

    The point is moved halfway to its nearest `references`, which are the points of a sample. So
    images with no label also teach. Its description is the result, then whitened Gaussian units,
    then a 1.
    """

    encoder: Encoder
    mean: np.ndarray
    axes: np.ndarray
    references: np.ndarray

    @cached_property
    def landmarks(self) -> np.ndarray:
        """The centres of the units."""
        return self._smoothed(self.references[:_LANDMARKS])

    def _smoothed(self, points: np.ndarray) -> np.ndarray:
        if not (count := min(_NEIGHBOURS, len(self.references) // _IMAGES_A_NEIGHBOUR)):
            return points
        likeness = points @ self.references.T
        likeness[likeness > 0.9999] = -1  # The image itself
        nearest = np.argpartition(-likeness, count)[:, :count]
        return _unit_length(points + self.references[nearest].mean(axis=1))

    @cached_property
    def _whitening(self) -> np.ndarray:
        own = self._units(self.landmarks).astype(float) + 1e-3 * np.eye(len(self.landmarks))
        inverse = solve_triangular(cholesky(own, lower=True), np.eye(len(own)), lower=True)
        return (_UNITS_WEIGHT * inverse.T).astype(np.float32)

    def _units(self, points: np.ndarray) -> np.ndarray:
        return np.exp(2 * _WIDTH * (points @ self.landmarks.T - 1))

    def describe(self, points: np.ndarray) -> np.ndarray:
        """Give the descriptions of points of any length."""
        points = self._smoothed(_unit_length(points))
        ones = np.ones((len(points), 1), np.float32)
        return np.hstack([points, self._units(points) @ self._whitening, ones])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Describe loaded images."""
        return self.describe((self.encoder(pixels) - self.mean) @ self.axes)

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


def _unit_length(points: np.ndarray) -> np.ndarray:
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + np.float32(1e-12))


def learn_embedding(
    sample: Sample, symmetry: str, preset: Preset, seed: int
) -> tuple[Embedding, np.ndarray]:
    """Learn atoms and axes from a sample. Also give the sample's own descriptions."""
    banks = mixed_banks(affordable_atoms(preset, sample.size), symmetry, sample.size)
    atoms = DictionaryPlan(banks, symmetry).learn(sample.some(), seed, sample.threads)
    extractor, blocks = make_blocks(sample, atoms, preset.entries)
    weights, count = prior_weights(blocks).astype(np.float32), len(sample.pixels)
    rank, gram = min(_AXES, count), mix([block.gram for block in blocks], weights)
    values, vectors = eigh(gram, subset_by_index=(count - rank, count - 1))
    values = values[::-1].clip(0) + 1e-4 * values[-1] + 1e-12
    duals = (vectors[:, ::-1] * values ** (-(1 + _WHITENING) / 2)).astype(np.float32)
    axes, points = [], np.zeros((count, rank), np.float32)
    for block, weight in zip(blocks, weights, strict=True):
        own = weight * (block.values @ duals)
        points += block.values.T @ own
        axes.append((block.prior_scales * block.norm.affine()[0]).astype(np.float32)[:, None] * own)
    features = sum((block.features for block in blocks), NO_FEATURES)
    encoder = Encoder(sample.size, extractor, features)
    mean = np.concatenate([block.norm.moving_mean for block in blocks], dtype=np.float32)
    embedding = Embedding(encoder, mean, np.vstack(axes), _unit_length(points))
    return embedding, embedding.describe(points)
