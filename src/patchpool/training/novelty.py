"""Fitting the measure of novelty, from features that are already stored."""

from dataclasses import replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import vq

from patchpool.batchnorm import BatchNorm, Moments
from patchpool.eigen import leading_axes
from patchpool.features.extractor import KINDS, Extractor, Features
from patchpool.features.geometry import areas
from patchpool.model.novelty import Novelty, channel_shares, novelty_points
from patchpool.training import presets
from patchpool.training.head.fitter import normalise_rows
from patchpool.training.selection.selector import Selection
from patchpool.training.splits import Split

_SMALLEST_CLUSTER = 8
_RIDGE = 0.1
_LEAST_VARIANCE = 3e-3
_MOST_IMAGES = 1000
_MARKED_SHARE = 0.02  # Of new images that are like the training images.

# These sizes keep the arrays under 25 kB.
_CHANNELS = 192
_WATCHED_BYTES = 5376
_AXES = 18
_CLUSTERS = 14

_SMALLEST_CLASS = 12
_FEWEST_IMAGES = 4
_FOLDS = (4, 12)  # Few images need more folds, because each one left out is missed more.
_FOLD_WORK = 1000
_LEAST_SPREAD = 0.1  # Of a channel, so that one that never varied does not decide everything.
_SHORTEST_TAIL = 3
_LEAST_DISTANCE = 1.0  # A typical one. Identical images would otherwise leave no room for rounding.


def find_clusters(points: np.ndarray, most: int) -> np.ndarray:
    """Number each point's cluster, by Ward's method. A tiny cluster's points join the others."""
    points = points / (points.var(axis=0) + _LEAST_VARIANCE) ** presets.PARTIAL_WHITENING
    found = fcluster(ward(points), most, "maxclust")
    sizes = np.bincount(found)
    large = np.flatnonzero(sizes >= min(_SMALLEST_CLUSTER, sizes.max()))
    centres = np.array([points[found == number].mean(axis=0) for number in large])
    return np.unique(vq(points, centres)[0], return_inverse=True)[1]


def whiten_clusters(points: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each cluster's mean, and a matrix that takes its new members to a length of about 1."""
    identity = np.eye(points.shape[1])
    groups = [points[clusters == number] for number in range(clusters.max() + 1)]
    means = np.array([group.mean(axis=0) for group in groups])
    gaps = [group - mean for group, mean in zip(groups, means, strict=True)]
    scatters = np.array([gap.T @ gap + len(gap) * _LEAST_VARIANCE * identity for gap in gaps])
    sizes = np.bincount(clusters)[:, None, None]
    shapes = scatters / np.trace(scatters, axis1=1, axis2=2)[:, None, None] * len(identity)
    shared = (shapes * sizes).sum(axis=0) / len(points) + _RIDGE * identity
    spreads = (scatters * np.linalg.inv(shared)).sum(axis=(1, 2), keepdims=True) / sizes
    whitenings = np.linalg.cholesky(
        np.linalg.inv(scatters + presets.BORROWED_SHAPE * spreads * shared)
    )
    for whitening, gap in zip(whitenings, gaps, strict=True):
        # A member's own leverage makes it look nearer than a new point would.
        leverage = np.square(gap @ whitening).sum(axis=1)
        leverage = np.sort(leverage)[len(gap) // 2].clip(1 / len(gap) / 10, 0.99)
        whitening /= np.sqrt(leverage / (1 - leverage))
    return means, whitenings


def learn_novelty(selection: Selection) -> Novelty | None:
    """Fit to some of the learning images."""
    split, norm = selection.data.split, selection.fitter.norm
    chosen = split.pick(_MOST_IMAGES)
    normalised = normalise_rows(selection.fitter.design.fetch(chosen), norm).T
    watched = choose_watched(selection.choice.extractor, selection.choice.features)
    return fit_novelty(normalised, split.take(chosen), norm.affine()[0], watched)


def fit_novelty(
    normalised: np.ndarray, split: Split, scale: np.ndarray, watched: np.ndarray
) -> Novelty | None:
    """Learn from normalised features (n, features), or return None if there are too few images.

    `scale` is the batch norm's. Neighbouring images are often of one part or day, so a fold is a
    run of each class: that tests the limit on days that were not seen.
    """
    if len(normalised) < _FEWEST_IMAGES:
        return None
    shares = channel_shares(scale[watched]).astype(np.float32)
    channels = np.einsum("crn,cr->nc", normalised.T[watched], shares)
    count, kinds, held_out = len(channels), _kinds(split.strata), []
    runs = int(np.clip(_FOLD_WORK // count, *_FOLDS))
    sizes = [fold.sum() for fold in split.folds(runs, runs=runs)]
    if sum(sizes) < count / 2 or max(sizes) > count - 2:  # Too few would be scored, or be left.
        split = replace(split, strata=0 * kinds, units=np.arange(count))
    for fold in split.folds(runs, runs=runs):
        partial = _describe(watched, channels[~fold], kinds[~fold], count)
        held_out.append(partial.measure(channels[fold] * partial.gain + partial.offset))
    limit = np.array([_tail_limit(np.concatenate(held_out))], np.float32)
    return replace(_describe(watched, channels, kinds, count), limit=limit)


def _describe(watched: np.ndarray, channels: np.ndarray, kinds: np.ndarray, count: int) -> Novelty:
    """Fit everything but the limit, in as much detail as suits `count` images."""
    norm = BatchNorm.from_moments(Moments.of(channels, threads=1), eps=_LEAST_SPREAD**2)
    gain, offset = (each.astype(np.float32) for each in norm.affine())
    standard = channels * gain + offset
    rank = max(min(_AXES, len(gain) - 1, count // presets.IMAGES_PER_AXIS), 1)
    axes = leading_axes(standard.T @ standard, rank)[1].astype(np.float16)
    points = novelty_points(standard, axes.astype(np.float32)).astype(np.float64)
    means, whitenings = whiten_clusters(points, _cluster_within(points, kinds, count))
    whitenings = whitenings.astype(np.float16)
    centres = (means[:, None] @ whitenings)[:, 0].astype(np.float32)
    return Novelty(watched, gain, offset, axes, whitenings, centres, np.ones(1, np.float32))


def _kinds(classes: np.ndarray) -> np.ndarray:
    """Keep classes apart, as far as they are large enough and few enough to have clusters."""
    kinds = np.where(np.bincount(classes)[classes] < _SMALLEST_CLASS, -1, classes)
    return kinds if len(np.unique(kinds)) <= _CLUSTERS else np.zeros_like(kinds)


def _cluster_within(points: np.ndarray, kinds: np.ndarray, count: int) -> np.ndarray:
    """Divide each kind into as many clusters as its share of `count` images can support."""
    clusters, present = np.full(len(points), -1), np.unique(kinds)
    for kind in present:
        own = kinds == kind
        most = min(_CLUSTERS // len(present), int(own.mean() * count / presets.IMAGES_PER_CLUSTER))
        found = find_clusters(points[own], most) if most > 1 else 0
        clusters[own] = clusters.max() + 1 + found
    return clusters


def choose_watched(extractor: Extractor, features: Features) -> np.ndarray:
    """Group features by source, preferring the steadiest: means, and sums of small regions."""
    sources, counts = np.unique(features.sources, return_counts=True)
    starts = np.cumsum(counts) - counts
    kinds = extractor.sources.kind[sources]
    # Single entries of a covariance are too noisy to show that an image is strange.
    usable = (kinds != KINDS["covariance"]) | (kinds == KINDS["covariance"]).all()
    chosen = np.flatnonzero(kinds == KINDS["mean"])
    if len(chosen) < min(_CHANNELS, usable.sum()) / 2:
        chosen = np.flatnonzero(usable)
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
    tail = min(max(round(presets.TAIL_SHARE * count), _SHORTEST_TAIL), count - 1)
    logs = np.log(np.sort(distances)[-tail - 1 :].clip(_LEAST_DISTANCE))
    # The median, so that a few stray training images do not set the limit.
    slope = np.median(logs[1:] - logs[0]) / np.log(2)
    slope = (tail * slope + presets.TAIL_SLOPE_IMAGES * presets.TAIL_SLOPE) / (
        tail + presets.TAIL_SLOPE_IMAGES
    )
    return float(np.exp(logs[0] + slope * np.log((tail + 1) / (count + 1) / _MARKED_SHARE)))
