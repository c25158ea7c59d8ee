"""The embedding of a classifier or regressor, made from its file alone, whatever its version."""

from dataclasses import dataclass
from functools import singledispatch
from hashlib import shake_128

import numpy as np
from scipy.sparse import csr_array, hstack

from patchpool.errors import OptionError
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.training.embedding.projection import Embedding, numbered, unit_length

_FOLDED_FEATURES, _MOST_OUTPUTS = 192, 64
# Chosen on validation images of the suite.
_PROBABILITY_WEIGHT = 1.5
_MOST_GAIN, _FEATURES_A_GAIN = 16, 25


@dataclass(frozen=True, eq=False)
class ModelEmbedding(Embedding):
    """The point, then the roots of any probabilities, which `outputs` may fold into fewer."""

    model: Model
    outputs: csr_array | None

    def _further(self, pixels: np.ndarray, pooled: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self.outputs is None:
            return points[:, :0]
        # One image at a time, since BLAS rounds a product differently for each size of batch.
        scores = np.vstack([self.model.head.scores(row[None]) for row in pooled])
        return _PROBABILITY_WEIGHT * np.sqrt(self.model.task.answer(scores)[0]) @ self.outputs

    def _further_names(self) -> list[str]:
        return [] if self.outputs is None else numbered("answer", self.outputs.shape[1])


def _folding(scales: np.ndarray, most: int) -> csr_array:
    """Scale each input and, if there are over `most`, add it to one column with a random sign.

    This is a count sketch, which keeps distances on average. Its draws come from a hash, so they
    are the same in every release of NumPy.
    """
    count = len(scales)
    rows = columns = np.arange(count)
    if count > most:
        draws = np.frombuffer(shake_128(b"patchpool").digest(4 * count), "<u4")
        scales, columns = np.where(draws & 1, scales, -scales), (draws >> 1) % most
    return csr_array((scales, (rows, columns)), shape=(count, min(count, most)))


def embedding_of(model: Model) -> Embedding:
    """Give a model's embedding, or say why it has none."""
    return _embedding_of(model.head, model)


@singledispatch
def _embedding_of(head: object, model: Model) -> Embedding:
    raise OptionError(
        f"The model is {model.task.noun}, which describes each place and not the whole image. "
        "Give a classifier or a regressor, or leave out `model` to embed with no labels"
    )


@_embedding_of.register
def _(head: Head, model: Model) -> Embedding:
    # The prior scales are how much the labels made each block of features weigh.
    priors = np.ones(len(head.weights)) if head.prior_scales is None else head.prior_scales
    scales = head.affine[0] * priors
    axes, outputs = (
        _folding(scales, _FOLDED_FEATURES),
        _folding(np.ones(head.outputs), _MOST_OUTPUTS),
    )
    encoder, mean = model.encoder, head.norm.moving_mean
    if model.task.answer(head.bias[None])[0] is not None:
        return ModelEmbedding(encoder, mean, axes, model, outputs)
    # Values may be in any unit, so the directions in which they grow stand in for them.
    # Among many features, a direction holds so little of the variance that it needs a gain.
    gain = min(np.sqrt(len(scales) / _FEATURES_A_GAIN), _MOST_GAIN)
    directions = gain * scales[:, None] * unit_length(head.weights.T / priors).T
    axes = csr_array(hstack([axes, csr_array(directions @ outputs)]))
    return ModelEmbedding(encoder, mean, axes, model, None)
