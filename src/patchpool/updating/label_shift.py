"""Keeping a lopsided stream of images from overturning what the head knows.

The gradient of a single class is far from zero even at the best head, because only the other
classes cancel it. What they would cancel lies along the features' covariance with the scores, so
while the stream's mix differs from training's, that part of each step is held back.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchpool.model.model import Model
from patchpool.model.stream import Stream
from patchpool.model.task import Classification
from patchpool.training import presets

_RECENT_IMAGES = 200
_RECENT_PER_CLASS = 20
_DOUBTED_IMAGES = 10  # A few errors in a row are no surprise.
_ASSUMED_ERRORS = 0.3  # For a class with no held-out estimate.


def begin_stream(model: Model) -> Stream:
    """The record of no images. A regressor's outputs stand in for evenly mixed classes."""
    features, outputs = model.head.weights.shape
    recalls = (model.record.expected or {}).get("recalls", [None] * outputs)
    nothing, even = (
        np.empty((0, features), np.float32),
        np.full(outputs, model.record.images / outputs),
    )
    return Stream(
        axes=nothing,
        variances=np.empty(0, np.float32),
        pending=nothing,
        sketched=np.zeros(1),
        covariance=np.zeros((features, outputs), np.float32),
        curvature=np.zeros(1),
        trained=model.task.counts if isinstance(model.task, Classification) else even,
        streamed=np.zeros(outputs),
        recent=np.zeros(outputs),
        usual_errors=np.array([_ASSUMED_ERRORS if r is None else 1.0 - r for r in recalls]),
        recent_errors=np.zeros(outputs),
    )


def tally(stream: Stream, added: np.ndarray, errors: np.ndarray) -> Stream:
    """Count a batch, given each class's weight in it and the weight of those answered wrongly."""
    fade = np.exp(-added.sum() / max(_RECENT_IMAGES, _RECENT_PER_CLASS * len(added)))
    return replace(
        stream,
        streamed=stream.streamed + added,
        recent=fade * stream.recent + added,
        recent_errors=fade * stream.recent_errors + errors,
    )


class Caution(NamedTuple):
    """How warily to step."""

    damping: float  # Divides the step.
    freedom: float  # For `restrained_step`.
    least_variance: float  # Absent classes vary in directions that the stream does not show.


def caution(stream: Stream) -> Caution:
    """Judge the stream. Unusually many errors are news that no other class would cancel."""
    unusual = (stream.recent_errors - stream.recent * stream.usual_errors).sum()
    rate = unusual / (stream.recent.sum() + _DOUBTED_IMAGES)
    surprise = float(np.clip(2 * (rate - presets.CHANCE_ERRORS), 0, 1))
    lopsided = _mix_distance(stream.streamed, stream.trained)
    evenness = 1 - 2 * _mix_distance(stream.recent, stream.trained)
    return Caution(
        1 + presets.DAMPING * (1 - surprise) * lopsided,
        max(evenness, surprise, presets.LEAST_FREEDOM),
        presets.HIDDEN_VARIANCE * lopsided,
    )


def _mix_distance(counts: np.ndarray, trained: np.ndarray) -> float:
    return float(np.abs(counts / counts.sum() - trained / trained.sum()).sum() / 2)


def restrained_step(
    solve: Callable[[np.ndarray], np.ndarray],
    gradient: np.ndarray,
    covariance: np.ndarray,
    freedom: float,
) -> np.ndarray:
    """Take `solve(gradient)`, keeping the share `freedom` of the part that `covariance` sees."""
    covariance = covariance / (np.linalg.norm(covariance, axis=0) + np.float32(1e-20))
    step, responses = np.hsplit(solve(np.hstack([gradient, covariance])), 2)
    gram = (covariance.T @ responses).astype(np.float64)
    gram += (1e-5 * gram.diagonal().mean() + 1e-30) * np.eye(len(gram))
    held = (1 - freedom) * np.linalg.solve(gram, covariance.T @ step)
    return step - responses @ held.astype(np.float32)
