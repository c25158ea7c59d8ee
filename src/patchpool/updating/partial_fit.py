"""Going on learning from labelled images, with the atoms, regions and prototypes fixed.

Each minibatch takes one Newton step on its own loss plus a quadratic that stands for every earlier
image, so an image counts as much as it would have in training, whatever the batch size. A model
with a rare class rehearses instead.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from patchpool.batchnorm import BatchNorm, Moments
from patchpool.errors import DataError
from patchpool.images import Images
from patchpool.images.batches import measure_all
from patchpool.images.fingerprints import split_fingerprints, with_fingerprints
from patchpool.model.memories import Stream, remember
from patchpool.model.model import Model
from patchpool.shards import Executor
from patchpool.tasks import Classification
from patchpool.tasks.classes.targets import class_factors
from patchpool.tasks.targets import checked_weights, one_each
from patchpool.training.head.losses import LOSSES
from patchpool.updating.rehearsing import rehearse
from patchpool.updating.staleness import revised
from patchpool.updating.streaming import (
    absorb,
    begin_stream,
    caution,
    inverse_hessian,
    restrained_step,
    tally,
)

_MINIBATCH = 256
_BLOCK_VALUES = 2**25
_LEAST_CURVATURE = 0.1  # Divided by the number of outputs.
_LARGEST_GAMMA_STEP = 0.01
_HALVINGS = 20


def partial_fit(
    model: Model,
    images: Images,
    labels: Any,
    executor: Executor,
    *,
    sample_weight: Any = None,
    class_weight: str | Mapping[Any, float] | None = None,
) -> Model:
    """Return a model that has also learned from these images. A weight of 1 is a typical image."""
    model.task.allow(partial_fit=True)
    count = len(images)
    truth = model.task.truth(one_each(labels, count, "labels"))
    if unseen := truth.names[len(model.task.names) :]:
        raise DataError(f"The model has no class {unseen[0]!r}, and only fit can add one")
    weights = checked_weights(sample_weight, count)
    if sample_weight is not None:  # Batches must stay comparable, so they are not rescaled.
        weights = np.asarray(sample_weight, np.float64)
    used = np.flatnonzero(weights)
    blocks = -(-len(used) * len(model.encoder.features) // _BLOCK_VALUES)
    for start in range(blocks):
        block = used[start::blocks]  # Interleaved, in case the images are sorted by class.
        own, size = images.take(block), model.pixel_format
        each = partial(with_fingerprints, model.encoder)
        pooled, hashes = split_fingerprints(measure_all(each, own, size, executor, "Encoding"))
        model = replace(model, seen=remember(model.seen, hashes))
        model = learn_from_features(
            model, pooled, truth.values[block].T, weights[block], class_weight
        )
    return revised(model, "partial_fit", again=False)


def learn_from_features(
    model: Model,
    pooled: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    class_weight: str | Mapping[Any, float] | None = None,
) -> Model:
    """The arithmetic of `partial_fit`, on features (images, features) and the losses' targets."""
    order = np.random.default_rng(0).permutation(len(pooled))
    for rows in np.array_split(order, -(-len(order) // _MINIBATCH)):
        batch, own, factors = pooled[rows], targets[..., rows], np.ones(1)
        if isinstance(task := model.task, Classification):
            counts = np.bincount(own, None, len(task.classes)) + np.array(model.record.class_images)
            factors = class_factors(task.classes, counts, class_weight or model.record.class_weight)
        model = replace(
            model,
            head=replace(model.head, norm=_moved(model.head.norm, model.record.images, batch)),
        )
        if model.rehearsal is not None:
            model = rehearse(model, batch, own, weights[rows], factors)
        else:
            model = _learn(
                model, batch, own, weights[rows] * (factors[own] if own.ndim == 1 else 1)
            )
    return model


def _moved(norm: BatchNorm, seen: int, pooled: np.ndarray) -> BatchNorm:
    """Merge a batch into the moving statistics, changing γ and β so that the output holds still.

    Otherwise a run of one class would gradually subtract its own signal.
    """
    moved, (scale, shift) = copy.deepcopy(norm), norm.affine()
    moved.threads = 1
    past = Moments(seen, norm.moving_mean, norm.moving_variance)
    moved.move(past + Moments.of(pooled, threads=1), momentum=0)
    moved.gamma = scale * np.sqrt(moved.moving_variance + norm.eps)
    moved.beta = shift + scale * moved.moving_mean
    return moved


def _best_length(objective: Callable[[float], float]) -> float:
    """Halve a step for as long as that lowers a convex objective."""
    length, value = 1.0, objective(1.0)
    for _ in range(_HALVINGS):
        if (shorter := objective(length / 2)) >= value:
            break
        length, value = length / 2, shorter
    return length


def _counted(
    model: Model, targets: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> tuple[Model, Stream]:
    """Add a batch to the model's counts, and to the stream's."""
    outputs, task = model.head.outputs, model.task
    record = replace(model.record, images=model.record.images + len(weights))
    if not isinstance(task, Classification):  # The outputs stand in for evenly mixed classes.
        even = np.full(outputs, 1 / outputs)
        stream = model.stream or begin_stream(model, even * model.record.images)
        return replace(model, record=record), tally(stream, even * weights.sum(), 0 * even)
    stream = model.stream or begin_stream(model, task.counts)
    added = np.bincount(targets, weights, outputs)
    errors = np.bincount(targets, weights * (scores.argmax(axis=0) != targets), outputs)
    class_images = np.array(record.class_images) + np.bincount(targets, None, outputs)
    record = replace(record, class_images=class_images.tolist())
    return replace(model, task=replace(task, counts=task.counts + added), record=record), tally(
        stream, added, errors
    )


def _step_norm(
    norm: BatchNorm, head: np.ndarray, slopes: np.ndarray, pull: Any, rate: float, top: float
) -> None:
    """Descend in γ and β, in place. `top` is the features' greatest variance along any axis.

    W and b can do all that these can, so the steps are short enough to be safe in any direction.
    """
    _, gamma_gradient, beta_gradient = norm.backward(slopes.T @ head.T)
    sizes = np.square(head).sum(axis=1, dtype=np.float64) + 1e-20
    step = rate * (gamma_gradient + pull * norm.gamma * sizes) / (top * (sizes + sizes.mean()))
    limit = _LARGEST_GAMMA_STEP * np.abs(norm.gamma)
    norm.gamma -= step.clip(-limit, limit)
    norm.beta -= rate * beta_gradient / sizes.sum()


def _learn(model: Model, pooled: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Model:
    old = model.head
    head, loss = old.weights, LOSSES[old.loss]
    norm = old.norm  # This batch's own copy, which is stepped in place.
    # Steps are taken, and weights penalised, on standardised features times their prior scales.
    prior_scales = 1 if old.prior_scales is None else old.prior_scales.astype(np.float64)
    gamma = (norm.gamma / prior_scales).astype(np.float32)[:, None]
    normalised = norm.forward(pooled, training=False)
    products = normalised @ head + old.prototype_scores(pooled)
    scores = (products + old.bias).T
    _, slopes, curvatures = loss(scores, targets)
    slopes = (slopes * weights).astype(np.float32)
    columns = np.hstack([slopes.T, products * weights[:, None]], dtype=np.float32)
    gradient, covariance = np.hsplit(normalised.T @ columns, 2)

    model, stream = _counted(model, targets, weights, scores)
    stream = replace(
        absorb(stream, normalised / gamma.T),
        covariance=stream.covariance + covariance,
        curvature=stream.curvature + curvatures @ weights,
    )
    total = float(stream.trained.sum() + stream.streamed.sum())
    past = 1 - float(weights.sum()) / total
    # More images need less of a penalty. It acts on γ·W, which is also what the step is taken in.
    # A softmax's λ was tuned to the images so far, and so stands for a fixed prior.
    penalty = old.penalty * past ** (1 if old.loss == "softmax" else 0.5)
    pull = total * (penalty - old.penalty * past)
    gradient = gradient / gamma + pull * gamma * head

    damping, freedom, least_variance = caution(stream)
    curvature = float(stream.curvature[0] / stream.streamed.sum())
    stiffness = damping * total * max(curvature, _LEAST_CURVATURE / model.head.outputs)
    solve = inverse_hessian(stream, stiffness, penalty * total, least_variance)
    step = restrained_step(solve, gradient, stream.covariance / gamma, freedom)
    bias_step = freedom * slopes.sum(axis=1) / stiffness

    change = (normalised @ (step / gamma) + bias_step).T
    penalty_slope = pull * np.vdot(gamma * head, step)
    past_curvature = past * (np.vdot(gradient, step) + slopes.sum(axis=1) @ bias_step) / 2
    length = _best_length(
        lambda t: (
            loss(scores - t * change, targets)[0] @ weights
            - penalty_slope * t
            + past_curvature * t * t
        )
    )
    rate = length * freedom / (stiffness + penalty * total)
    _step_norm(norm, head, slopes, pull / prior_scales**2, rate, stream.variances.max(initial=1))
    head, bias = head - length * step / gamma, old.bias - length * bias_step
    return replace(
        model, head=replace(old, norm=norm, weights=head, bias=bias, penalty=penalty), stream=stream
    )
