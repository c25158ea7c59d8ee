"""A stream's sketch of the Hessian, and keeping a lopsided stream from overturning the head.

The gradient of a single class is far from zero even at the best head, because only the other
classes cancel it. What they would cancel lies along the features' covariance with the scores, so
while the stream's mix differs from training's, that part of each step is held back.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchpool.model.memories import Stream
from patchpool.model.model import Model
from patchpool.training import presets

RANK = 128
_RECENT_IMAGES = 200
_RECENT_PER_CLASS = 20
_DOUBTED_IMAGES = 10  # A few errors in a row are no surprise.
_ASSUMED_ERRORS = 0.3  # For a class with no held-out estimate.


def absorb(stream: Stream, rows: np.ndarray) -> Stream:
    """Add normalised features (images, features). The axes are redone once enough have waited."""
    pending, seen = np.vstack([stream.pending, rows]), stream.sketched[0]
    if len(pending) < min(seen / 2, RANK):
        return replace(stream, pending=pending)
    share = len(pending) / (seen + len(pending))
    sample = pending[-RANK:]
    factor = np.vstack(
        [
            stream.axes * np.sqrt(stream.variances * np.float32(1 - share))[:, None],
            sample * np.float32(np.sqrt(share / len(sample))),
        ]
    )
    values, vectors = np.linalg.eigh(factor @ factor.T)
    kept = np.flatnonzero(values > 1e-5 * values[-1] + 1e-12)[-RANK:]
    return replace(
        stream,
        axes=(vectors[:, kept] / np.sqrt(values[kept])).T @ factor,
        variances=values[kept],
        pending=pending[:0].copy(),
        sketched=stream.sketched + len(pending),
    )


def inverse_hessian(
    stream: Stream, stiffness: float, penalty: float, floor: float = 0
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that solves (stiffness·second moment + penalty·I)·x = its argument.

    No direction is taken to vary less than `floor`.
    """
    least = float(stream.variances[0]) if len(stream.variances) else 1.0
    rest = stiffness * max(presets.REST_SHARE * least, floor) + penalty
    shrink = (1 / (stiffness * stream.variances.clip(floor) + penalty) - 1 / rest)[:, None]
    return lambda columns: columns / rest + stream.axes.T @ (shrink * (stream.axes @ columns))


def begin_stream(model: Model, trained: np.ndarray) -> Stream:
    """The record of no images, after training on so much of each class."""
    features, outputs = model.head.weights.shape
    recalls = (model.record.expected or {}).get("recalls", [None] * outputs)
    nothing = np.empty((0, features), np.float32)
    return Stream(
        axes=nothing,
        variances=np.empty(0, np.float32),
        pending=nothing,
        sketched=np.zeros(1),
        covariance=np.zeros((features, outputs), np.float32),
        curvature=np.zeros(1),
        trained=trained,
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
