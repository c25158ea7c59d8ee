"""How unlike the training images an image is: its distance from the nearest cluster of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchpool.stored import ArrayPart, shaped


@dataclass(frozen=True, eq=False)
class Novelty(ArrayPart):
    """A Mahalanobis distance to the nearest cluster, over the `limit`: above 1 is unfamiliar.

    A *channel* is the sum of the features in a row of `watched`: one source, over several regions.
    `gain` and `offset` standardise the channels. A *point* is their coordinates on the `axes`, then
    the length of what those miss. From cluster k it lies ‖point @ whitenings[k] − centres[k]‖.
    """

    watched: np.ndarray = shaped("channels regions")
    gain: np.ndarray = shaped("channels")
    offset: np.ndarray = shaped("channels")
    axes: np.ndarray = shaped("channels axes")
    whitenings: np.ndarray = shaped("clusters values values")
    centres: np.ndarray = shaped("clusters values")
    limit: np.ndarray = shaped("1")

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        return self.axes.astype(np.float32), np.hstack(list(self.whitenings), dtype=np.float32)

    def measure(self, standard: np.ndarray) -> np.ndarray:
        """Measure standardised channels (n, channels)."""
        axes, whitenings = self._matrices
        points = novelty_points(standard, axes)
        gaps = (points @ whitenings).reshape(len(points), *self.centres.shape) - self.centres
        return np.sqrt(np.einsum("nkd,nkd->nk", gaps, gaps).min(axis=1)) / self.limit

    def channel_affine(self, scale: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The float32 scale and shift that standardise the channels.

        They follow the batch norm's `affine()`, so an adapted model finds its new images familiar.
        """
        scale = scale[self.watched]
        shares = channel_shares(scale)
        gain = shares[:, 0] * scale[:, 0] * self.gain
        offset = np.einsum("cr,cr->c", shares, shift[self.watched]) * self.gain + self.offset
        return gain.astype(np.float32), offset.astype(np.float32)

    def distances(self, pooled: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Measure features (n, features), given the batch norm's `affine()`."""
        gain, offset = self.channel_affine(scale, shift)
        return self.measure(pooled.T[self.watched].sum(axis=1).T * gain + offset)


def channel_shares(scale: np.ndarray) -> np.ndarray:
    """Weights that make a channel of normalised features proportional to their plain sum.

    With equal weights, a region that was always empty in training would drown the others.
    """
    spread = 1 / scale
    return spread / spread.sum(axis=1, keepdims=True)


def novelty_points(standard: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Give the channels' coordinates on the axes, then the length of what those miss."""
    along = standard @ axes
    missed = standard - along @ axes.T
    return np.column_stack([along, np.sqrt(np.einsum("nc,nc->n", missed, missed))])
