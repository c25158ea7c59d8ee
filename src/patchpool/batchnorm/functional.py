"""Batch normalisation as functions of the caller's arrays."""

from typing import NamedTuple, NoReturn

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from patchpool.batchnorm import passes
from patchpool.batchnorm.batch import (
    Batch,
    checked_eps,
    checked_momentum,
    real_array,
    require_finite,
)
from patchpool.batchnorm.planes import BACKPROPAGATE, MEASURE, NORMALISE
from patchpool.errors import DataError


class Trace(NamedTuple):
    """What a forward pass used, which is what its backward pass needs."""

    batch: Batch
    layer: passes.Layer
    training: bool


def pure_batch_norm(X: ArrayLike, gamma: ArrayLike, beta: ArrayLike, eps: float = 1e-5) -> ndarray:
    """Normalise each channel by the batch's own statistics: γ·(x − μ)/sqrt(σ² + ε) + β.

    Parameters
    ----------
    X : array_like of shape (N, C) or (N, C, ...)
        Needs at least two values in each channel.
    gamma, beta : array_like of shape (C,) or (1, C, 1, ...)
    eps : float
        Added to the variance, which is biased.

    Returns
    -------
    ndarray of X's shape
        float32 for float32 or float16 input, otherwise float64.
    """
    return _normalise(Batch(X, 1), gamma, beta, None, eps, None)[0]


def batch_norm(
    X: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    is_training: bool,
    moving_mean: ndarray,
    moving_variance: ndarray,
    eps: float = 1e-5,
    moving_momentum: float = 0.9,
) -> ndarray:
    """Normalise by the batch's statistics in training, and by the moving ones in inference.

    Parameters
    ----------
    X : array_like of shape (N, C) or (N, C, ...)
        Training needs at least two values in each channel. Inference takes one sample.
    gamma, beta : array_like of shape (C,) or (1, C, 1, ...)
    is_training : bool
    moving_mean, moving_variance : ndarray of shape (C,) or (1, C, 1, ...)
        Training updates them in place, so they must then be writable floating-point arrays.
        After an error they are as they were.
    eps : float
        Added to the variance, which is biased.
    moving_momentum : float
        The weight of the past: moving = momentum·moving + (1 − momentum)·batch.

    Returns
    -------
    ndarray of X's shape
        float32 for float32 or float16 input, otherwise float64.
    """
    return forward(
        Batch(X, 1), gamma, beta, is_training, moving_mean, moving_variance, eps, moving_momentum
    )[0]


def forward(
    batch: Batch,
    gamma: ArrayLike,
    beta: ArrayLike,
    training: bool,
    moving_mean: ndarray,
    moving_variance: ndarray,
    eps: float,
    momentum: float,
    threads: int | None = None,
) -> tuple[ndarray, Trace]:
    """Do the work of `batch_norm`, and also return the trace for `backward`."""
    if not training:
        return _normalise(batch, gamma, beta, (moving_mean, moving_variance), eps, threads)
    batch.require_per_channel(np.shape(moving_mean), "moving_mean")
    batch.require_per_channel(np.shape(moving_variance), "moving_variance")
    Y, trace = _normalise(batch, gamma, beta, None, eps, threads)
    move(moving_mean, moving_variance, *trace.layer[:2], momentum)
    return Y, trace


def backward(trace: Trace, dY: ArrayLike, threads: int | None) -> tuple[ndarray, ndarray, ndarray]:
    """Return dX, dγ and dβ for the forward pass that left `trace`."""
    batch, layer, training = trace
    dY = real_array(dY, "dY")
    if dY.shape != batch.array.shape:
        raise DataError(f"dY must have the output's shape, {batch.array.shape}, not {dY.shape}")
    dX, gradients, finite = passes.run(
        BACKPROPAGATE, batch.block, threads, layer, batch.to_block(dY), training
    )
    if not finite:
        _blame(dY=dY, X=batch.array)
    return batch.from_block(dX), gradients[0], gradients[1]


def move(
    moving_mean: ndarray,
    moving_variance: ndarray,
    mean: ndarray,
    variance: ndarray,
    momentum: float,
) -> None:
    """Take the moving arrays one step towards `mean` and `variance`, both or neither."""
    momentum = checked_momentum(momentum)
    _require_updatable(moving_mean, mean, "moving_mean")
    _require_updatable(moving_variance, variance, "moving_variance")
    if np.shares_memory(moving_mean, moving_variance):
        raise DataError("moving_mean and moving_variance must not share memory")
    for moving, target in (moving_mean, mean), (moving_variance, variance):
        moving *= momentum
        moving += (1 - momentum) * target.reshape(moving.shape)


def _normalise(
    batch: Batch,
    gamma: ArrayLike,
    beta: ArrayLike,
    moving: tuple[ArrayLike, ArrayLike] | None,
    eps: float,
    threads: int | None,
) -> tuple[ndarray, Trace]:
    """Normalise by the `moving` mean and variance, or else by the batch's own."""
    gamma, beta = batch.per_channel(gamma, "gamma"), batch.per_channel(beta, "beta")
    steps, mean, variance = MEASURE | NORMALISE, passes.UNUSED, passes.UNUSED
    if moving:
        steps, mean = NORMALISE, batch.per_channel(moving[0], "moving_mean")
        variance = batch.per_channel(moving[1], "moving_variance")
    layer = mean, variance, gamma, beta, checked_eps(eps)
    if not moving and batch.count < 2:
        raise DataError(
            f"training needs more than one value per channel, but X has shape {batch.array.shape}; "
            "use a larger batch, or inference"
        )
    Y, moments, finite = passes.run(steps, batch.block, threads, layer)
    if not finite:
        if (variance < 0).any():
            raise DataError("moving_variance cannot be negative")
        _blame(X=batch.array, gamma=gamma, beta=beta, moving_mean=mean, moving_variance=variance)
    used = layer if moving else (moments[0], moments[1], *layer[2:])
    return batch.from_block(Y), Trace(batch, used, not moving)


def _require_updatable(moving: object, target: ndarray, name: str) -> None:
    if not isinstance(moving, ndarray):
        fault = f"a {type(moving).__name__}"
    elif moving.dtype.kind != "f":
        fault = f"of type {moving.dtype}"
    elif not moving.flags.writeable:
        fault = "read-only"
    elif moving.itemsize < 8 and np.abs(target).max() > np.finfo(moving.dtype).max:
        raise DataError(f"the statistics are too large for {name}, which is {moving.dtype}")
    else:
        return
    raise DataError(
        f"{name} is updated in place, so it must be a writable NumPy array of floats; it is {fault}"
    )


def _blame(**arrays: ndarray) -> NoReturn:
    """Find why a result was not finite. Only a call that has already failed pays for the search."""
    for name, array in arrays.items():
        require_finite(array, name)
    raise DataError("the values are too large: the result overflows")
