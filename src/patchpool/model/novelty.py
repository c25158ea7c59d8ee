"""How unlike the training images an image is: its distance from the nearest cluster of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from patchpool.features.extractor import KINDS, Extractor, Features
from patchpool.features.geometry import areas
from patchpool.training.novelty.clusters import find_clusters, principal_axes, whiten_clusters

_MARKED_SHARE = 0.02  # Of new images that are like the training images.

# These sizes keep the arrays under 25 kB.
_CHANNELS = 192
_WATCHED_BYTES = 5376
_AXES = 18
_CLUSTERS = 14

_IMAGES_PER_CLUSTER = 60
_SMALLEST_CLASS = 12
_IMAGES_PER_AXIS = 4
_FEWEST_IMAGES = 4
_FOLDS = (4, 12)  # Few images need more folds, because each one left out is missed more.
_FOLD_WORK = 1000
_LEAST_SPREAD = 0.1  # Of a channel, so that one that never varied does not decide everything.
_TAIL_SHARE = 0.05
_SHORTEST_TAIL = 3
_LEAST_DISTANCE = 1.0  # A typical one. Identical images would otherwise leave no room for rounding.
# How the logarithm of the distance usually grows in the tail, and how many images that is worth.
_PRIOR_SLOPE = 0.2
_PRIOR_IMAGES = 8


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

    @classmethod
    def fit(
        cls,
        normalised: np.ndarray,
        classes: np.ndarray,
        scale: np.ndarray,
        extractor: Extractor,
        features: Features,
    ) -> "Novelty | None":
        """Learn from the normalised features (n, features) of some training images.

        `classes` are their class numbers, all zero for a regressor, and `scale` is the batch
        norm's. With too few images to cross-validate the limit, the result is None.

        Images should come in their original order. Neighbours are often of one part or session,
        so a fold is a run of each class, which tests the limit on sessions that were not seen.
        """
        if len(normalised) < _FEWEST_IMAGES:
            return None
        watched = _choose_watched(extractor, features)
        shares = _shares(scale[watched]).astype(np.float32)
        channels = np.einsum("crn,cr->nc", normalised.T[watched], shares)
        count, held_out = len(channels), []
        folds = _runs(classes, int(np.clip(_FOLD_WORK // count, *_FOLDS)))
        kinds = _kinds(classes)
        for fold in np.unique(folds):
            partial = cls._describe(watched, channels[folds != fold], kinds[folds != fold], count)
            held_out.append(
                partial._measure(channels[folds == fold] * partial.gain + partial.offset)
            )
        limit = np.array([_tail_limit(np.concatenate(held_out))], np.float32)
        return replace(cls._describe(watched, channels, kinds, count), limit=limit)

    @classmethod
    def _describe(
        cls, watched: np.ndarray, channels: np.ndarray, kinds: np.ndarray, count: int
    ) -> "Novelty":
        """Fit everything but the limit, in as much detail as suits `count` images."""
        width = channels.shape[1]
        gain = 1 / np.maximum(channels.std(axis=0), _LEAST_SPREAD)
        offset = -channels.mean(axis=0) * gain
        standard = channels * gain + offset
        axes = principal_axes(standard, max(min(_AXES, width - 1, count // _IMAGES_PER_AXIS), 1))
        axes = axes.astype(np.float16)
        points = _points(standard, axes.astype(np.float32)).astype(np.float64)
        means, whitenings = whiten_clusters(points, _cluster_within(points, kinds, count))
        whitenings = whitenings.astype(np.float16)
        centres = (means[:, None] @ whitenings)[:, 0].astype(np.float32)
        return cls(watched, gain, offset, axes, whitenings, centres, np.ones(1, np.float32))

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        return self.axes.astype(np.float32), np.hstack(list(self.whitenings), dtype=np.float32)

    def _measure(self, standard: np.ndarray) -> np.ndarray:
        axes, whitenings = self._matrices
        points = _points(standard, axes)
        gaps = (points @ whitenings).reshape(len(points), *self.centres.shape) - self.centres
        return np.sqrt(np.einsum("nkd,nkd->nk", gaps, gaps).min(axis=1)) / self.limit

    def channel_affine(self, scale: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The float32 scale and shift that standardise the channels.

        They follow the batch norm's `affine()`, so an adapted model finds its new images familiar.
        """
        scale = scale[self.watched]
        shares = _shares(scale)
        gain = shares[:, 0] * scale[:, 0] * self.gain
        offset = np.einsum("cr,cr->c", shares, shift[self.watched]) * self.gain + self.offset
        return gain.astype(np.float32), offset.astype(np.float32)

    def distances(self, pooled: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Measure features (n, features), given the batch norm's `affine()`."""
        gain, offset = self.channel_affine(scale, shift)
        return self._measure(pooled.T[self.watched].sum(axis=1).T * gain + offset)


def _runs(classes: np.ndarray, folds: int) -> np.ndarray:
    """Cut each class into runs, one for each fold. Classes start at different folds."""
    order, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
    ranks = np.argsort(order) - (np.cumsum(sizes) - sizes)[classes]
    starts = np.unique(classes, return_inverse=True)[1]
    return (ranks * folds // sizes[classes] + starts) % folds


def _kinds(classes: np.ndarray) -> np.ndarray:
    """Keep classes apart, as far as they are large enough and few enough to have clusters."""
    kinds = np.where(np.bincount(classes)[classes] < _SMALLEST_CLASS, -1, classes)
    return kinds if len(np.unique(kinds)) <= _CLUSTERS else np.zeros_like(kinds)


def _cluster_within(points: np.ndarray, kinds: np.ndarray, count: int) -> np.ndarray:
    """Divide each kind into as many clusters as its share of `count` images can support."""
    clusters, present = np.full(len(points), -1), np.unique(kinds)
    for kind in present:
        own = kinds == kind
        most = min(_CLUSTERS // len(present), int(own.mean() * count / _IMAGES_PER_CLUSTER))
        found = find_clusters(points[own], most) if most > 1 else 0
        clusters[own] = clusters.max() + 1 + found
    return clusters


def _shares(scale: np.ndarray) -> np.ndarray:
    """Weights that make a channel of normalised features proportional to their plain sum.

    With equal weights, a region that was always empty in training would drown the others.
    """
    spread = 1 / scale
    return spread / spread.sum(axis=1, keepdims=True)


def _points(standard: np.ndarray, axes: np.ndarray) -> np.ndarray:
    along = standard @ axes
    missed = standard - along @ axes.T
    return np.column_stack([along, np.sqrt(np.einsum("nc,nc->n", missed, missed))])


def _choose_watched(extractor: Extractor, features: Features) -> np.ndarray:
    """Group features by source, preferring the steadiest: means, and sums of small regions."""
    sources, counts = np.unique(features.sources, return_counts=True)
    starts = np.cumsum(counts) - counts
    chosen = np.flatnonzero(extractor.sources.kind[sources] == KINDS["mean"])
    if len(chosen) < min(_CHANNELS, len(sources)) / 2:
        chosen = np.arange(len(sources))
    chosen = chosen[np.unique(np.arange(_CHANNELS) * len(chosen) // _CHANNELS)]
    dtype = np.dtype(np.uint16 if len(features) <= 2**16 else np.uint32)
    regions = min(counts[chosen].max(), _WATCHED_BYTES // dtype.itemsize // len(chosen))
    picks = starts[chosen, None] + np.arange(regions) % counts[chosen, None]
    return np.lexsort([areas(features.boxes), features.sources])[picks].astype(dtype)


def _tail_limit(distances: np.ndarray) -> float:
    """The distance that `_MARKED_SHARE` of such distances pass, if the largest follow a power law.

    Unlike a quantile, this can lie beyond the largest of a few distances.
    """
    count = len(distances)
    tail = min(max(round(_TAIL_SHARE * count), _SHORTEST_TAIL), count - 1)
    logs = np.log(np.sort(distances)[-tail - 1 :].clip(_LEAST_DISTANCE))
    # The median, so that a few stray training images do not set the limit.
    slope = np.median(logs[1:] - logs[0]) / np.log(2)
    slope = (tail * slope + _PRIOR_IMAGES * _PRIOR_SLOPE) / (tail + _PRIOR_IMAGES)
    return float(np.exp(logs[0] + slope * np.log((tail + 1) / (count + 1) / _MARKED_SHARE)))
