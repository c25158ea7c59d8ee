"""A low-rank sketch of a stream's features, as an estimate of the loss's Hessian."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from patchpool.model.stream import Stream
from patchpool.training import presets

RANK = 128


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
