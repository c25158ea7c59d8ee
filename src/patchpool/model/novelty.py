"""How unlike the training images an image is: its distance from the nearest cluster of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Novelty:
    """A Mahalanobis distance to the nearest cluster, scaled so that above 1 is unfamiliar.

    Every field is an array, and is stored in the model file under its own name.

    Attributes
    ----------
    watched : (channels, regions) unsigned integers
        A *channel* is the sum of these features: one source, over several regions.
    gain, offset : (channels,) float32
        Standardise the channels, once batch norm has; see `channel_affine`.
    axes : (channels, axes) float16
        A *point* is the channels' coordinates on these axes, then the length of what they miss.
    whitenings : (clusters, axes + 1, axes + 1) float16
    centres : (clusters, axes + 1) float32
        The distance to cluster k is ‖point @ whitenings[k] − centres[k]‖.
    limit : (1,) float32
        The distance beyond which an image is unfamiliar.
    """

    watched: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    axes: np.ndarray
    whitenings: np.ndarray
    centres: np.ndarray
    limit: np.ndarray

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
