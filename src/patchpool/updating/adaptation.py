"""Re-estimating the batch norm's statistics from unlabelled images.

A change of class mix moves the statistics just as a change of camera does, and normalising it away
would hide the commoner class. So images are weighted back to the training mix by their predicted
classes, and the result is kept only if the scores then fall into distinct classes.
"""

import copy
from dataclasses import replace
from typing import cast

import numpy as np

from patchpool import progress
from patchpool.batchnorm import Moments
from patchpool.eigen import leading_axes
from patchpool.errors import DataError
from patchpool.images import Images
from patchpool.images.batches import measure_all
from patchpool.model.model import Model
from patchpool.shards import Executor
from patchpool.tasks import Classification
from patchpool.updating.staleness import revised

MIN_IMAGES = 100
MAX_IMAGES = 5000  # More would not make the statistics noticeably better.

_MOST_VALUES = 2**26
_LEAST_VARIANCE = 0.01  # As a share of the trained variance.
_ROUNDS = 5
_MIX_STEPS = 10
_PRIOR_IMAGES = 2  # Of each class, so that chance gaps in a small batch get no extreme weights.
_FEWEST_EFFECTIVE = 50
_CLOUD_POINTS = 8000
_NOVELTY_GROWTH = 1.1
_CHANCE = 3

_PROMISE = "say so with `same_mix=True`"


def adapt(model: Model, images: Images, executor: Executor, *, same_mix: bool = False) -> Model:
    """Return a model with the statistics of `images`, or raise DataError if that is unsafe.

    `same_mix` promises that their classes or targets are distributed as in training, which
    turns off the weighting and the checks. Of many images, a fixed random sample is read.
    """
    model.task.allow(adapt=True)
    if len(images) < MIN_IMAGES:
        raise DataError(f"Adapting needs at least {MIN_IMAGES} images, and got {len(images)}")
    if not (same_mix or len(model.task.classes)):
        raise DataError(
            "A regressor cannot tell a change of camera from a change in its targets. If these "
            f"images' targets are spread as in training, {_PROMISE}"
        )
    if len(images) > (most := min(MAX_IMAGES, _MOST_VALUES // len(model.encoder.features))):
        images = images.take(np.sort(np.random.default_rng(0).choice(len(images), most, False)))
    pooled = measure_all(model.encoder, images, model.pixel_format, executor, "Encoding")
    adapted = adapt_to_features(model, pooled, same_mix)
    record = replace(adapted.record, adapted_on=len(images))
    return revised(replace(adapted, record=record), "adapting")


def adapt_to_features(model: Model, pooled: np.ndarray, same_mix: bool = False) -> Model:
    """The arithmetic of `adapt`, on features (images, features)."""
    batch = _Batch(model, pooled)
    even = np.full(len(pooled), 1 / len(pooled))
    plain = batch.normalised_by(even)
    if same_mix:
        return plain
    # The plain model is the better start if the camera changed most, the old one if the mix did.
    outcomes = [batch.rebalanced(start) for start in (plain, model)]
    doubts = [_doubt(batch.scores(each), weights) for each, weights in outcomes]
    adapted, weights = outcomes[np.argmin(doubts)]
    if _effective_count(weights) < _FEWEST_EFFECTIVE:
        reason = "some classes seem to have too few images"
    elif min(doubts) > 1:
        reason = "the images do not fall into distinct classes, so most may be of one class"
    elif _strangeness(adapted, pooled) > _NOVELTY_GROWTH * _strangeness(model, pooled):
        reason = "they would become less like the training images, so a class may be missing"
    else:
        return adapted
    if batch.significance(batch.moments(even), even) < _CHANCE:
        progress.note("These images are like those that the model knows, so it is unchanged.")
        return model
    shares = np.bincount(batch.scores(model).argmax(axis=1)) / len(pooled)
    raise DataError(
        f"Adapting could normalise a class away: {reason} (the model now calls {shares.max():.0%} "
        f"of them {model.task.names[shares.argmax()]!r}). Adapt on every class, mixed "
        f"about as in training. If these are, {_PROMISE}"
    )


class _Batch:
    """Features, with what is needed to take their weighted statistics again and again."""

    def __init__(self, model: Model, pooled: np.ndarray) -> None:
        self.model, self.pooled = model, pooled
        self._centre = pooled.mean(axis=0)
        self._offsets = pooled - self._centre
        self._squares = np.square(self._offsets)

    def moments(self, weights: np.ndarray) -> Moments:
        """Measure the features, under weights that add up to one."""
        offset, square = (weights.astype(np.float32) @ x for x in (self._offsets, self._squares))
        variance = np.maximum(
            square - offset**2, _LEAST_VARIANCE * self.model.head.norm.moving_variance
        )
        return Moments(len(weights), self._centre + offset, variance)

    def scores(self, model: Model) -> np.ndarray:
        """Score the features as `model` does. Centred, they need only float32, which is faster."""
        weights, bias = model.head.folded
        linear = self._offsets @ weights.astype(np.float32) + (self._centre @ weights + bias)
        return linear + model.head.prototype_scores(self.pooled)

    def significance(self, moments: Moments, weights: np.ndarray) -> float:
        """The squared change of the means, relative to what sampling alone would give."""
        norm = self.model.head.norm
        spread = (norm.moving_variance + moments.variance) / 2 + norm.eps
        change = float(np.mean((moments.mean - norm.moving_mean) ** 2 / spread))
        return change * _effective_count(weights)

    def normalised_by(self, weights: np.ndarray) -> Model:
        """Move the model's statistics to the weighted ones, with James and Stein's shrinkage."""
        norm, moments = copy.deepcopy(self.model.head.norm), self.moments(weights)
        norm.move(moments, momentum=1 / max(self.significance(moments, weights), 1))
        return replace(self.model, head=replace(self.model.head, norm=norm))

    def rebalanced(self, start: Model) -> tuple[Model, np.ndarray]:
        """Alternately classify the images, and weigh them back to the training mix."""
        task = cast(Classification, start.task)
        adapted, counts = start, np.array(start.record.class_images) + 1e-9
        trained_mix = counts / counts.sum()
        # Class weights make the head expect another mix than the statistics came from.
        expected = task.counts if start.stream is None else start.stream.trained
        correction = counts / np.maximum(np.asarray(expected), 1e-9)
        for _ in range(_ROUNDS):
            probabilities = task.probabilities(self.scores(adapted))
            weights = _balancing_weights(probabilities * correction, trained_mix)
            adapted = self.normalised_by(weights)
        return adapted, weights


def _balancing_weights(probabilities: np.ndarray, trained_mix: np.ndarray) -> np.ndarray:
    """Estimate the batch's mix by expectation-maximisation, and weigh each image to undo it."""
    growth = np.ones(len(trained_mix))
    for _ in range(_MIX_STEPS):
        posteriors = probabilities * growth
        posteriors /= posteriors.sum(axis=1, keepdims=True)
        growth = (posteriors.sum(axis=0) + _PRIOR_IMAGES) / (
            len(posteriors) * trained_mix + _PRIOR_IMAGES
        )
    weights = posteriors @ (1 / growth)
    return weights / weights.sum()


def _effective_count(weights: np.ndarray) -> float:
    return 1 / float(weights @ weights)


def _strangeness(model: Model, pooled: np.ndarray) -> float:
    novelty = model.novelty
    return float(np.median(novelty.distances(pooled, *model.head.affine))) if novelty else 0


def _doubt(scores: np.ndarray, weights: np.ndarray) -> float:
    """The crowding of the scores, scaled so that above 1 is too much to trust.

    The limits are empirical. Uneven weights, two classes and few images each let a single class
    look less crowded, so each lowers the limit.
    """
    effective = _effective_count(weights)
    limit = 0.74 + 0.19 * (effective / len(weights)) ** 2
    limit *= 1 - 0.3 / scores.shape[1]
    return (_crowding(scores, weights) + 0.5 / effective**0.5) / limit


def _crowding(scores: np.ndarray, weights: np.ndarray) -> float:
    """How many close calls the scores have, relative to one Gaussian cloud of the same spread.

    Distinct classes leave gaps at the boundaries, and give well under 1. A single class that has
    been spread over all the labels has none, and gives about 1.
    """
    centre = weights @ scores
    values, vectors = leading_axes((scores - centre).T * weights @ (scores - centre))
    draws = np.random.default_rng(0).standard_normal((_CLOUD_POINTS, len(centre)))
    cloud = _margins(centre + draws * np.sqrt(values) @ vectors.T)
    close = np.median(cloud) / 2 + 1e-12
    return float(weights @ np.exp(-_margins(scores) / close) / np.exp(-cloud / close).mean())


def _margins(scores: np.ndarray) -> np.ndarray:
    second, best = np.partition(scores, -2, axis=1)[:, -2:].T
    return best - second
