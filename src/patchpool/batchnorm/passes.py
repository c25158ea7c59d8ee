"""Running the kernels over a block, in parts, on threads.

The parts depend on the block's shape alone and are summed in order, so the number of threads
changes no bit of a result.
"""

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import ndarray

from patchpool.batchnorm import kernels
from patchpool.threads import available_threads, run_in_threads

# A part must outlast the waking of a thread, and a band's sums must be small beside its rows.
_PART_VALUES = 1 << 19
_BAND_ROWS = 64
_MOST_PARTS = 32


@lru_cache(maxsize=256)
def _parts(shape: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """Split planes into ranges of channels, or columns into bands of rows."""
    length, most = (shape[1], shape[1]) if len(shape) == 3 else (shape[0], shape[0] // _BAND_ROWS)
    count = max(1, min(int(np.prod(shape)) // _PART_VALUES, most, _MOST_PARTS))
    count += count % 2 if 1 < count < most else 0
    return tuple(pairwise(length * k // count for k in range(count + 1)))


def _run(kernel: Callable[..., Any], threads: int | None, X: ndarray, *arguments: Any) -> list[Any]:
    parts = _parts(X.shape)
    if len(parts) == 1:
        return [kernel(X, *arguments, *parts[0])]
    return run_in_threads(
        lambda part: kernel(X, *arguments, *part), parts, threads or available_threads()
    )


def _sum_bands(
    kernel: Callable[..., None], threads: int | None, X: ndarray, *arguments: Any
) -> ndarray:
    def sum_band(X: ndarray, start: int, stop: int) -> ndarray:
        sums = np.zeros((2, X.shape[1]))
        kernel(X, *arguments, sums, start, stop)
        return sums

    total, *others = _run(sum_band, threads, X)
    if others:
        with np.errstate(invalid="ignore", over="ignore"):  # The callers report what is not finite.
            total = sum(others, total)
    return total


def measure(X: ndarray, threads: int | None) -> tuple[ndarray, ndarray]:
    """Return each channel's mean and biased variance."""
    mean, variance = np.empty(X.shape[1]), np.empty(X.shape[1])
    if X.ndim == 3:
        _run(kernels.measure_planes, threads, X, mean, variance)
    else:
        kernels.column_moments(X, _sum_bands(kernels.sum_columns, threads, X), mean, variance)
    return mean, variance


def normalise(
    X: ndarray,
    mean: ndarray,
    variance: ndarray,
    gamma: ndarray,
    beta: ndarray,
    eps: float,
    threads: int | None,
) -> tuple[ndarray, bool]:
    """Normalise by the given statistics. Return the output and whether it is finite."""
    Y, terms = np.empty_like(X), np.empty((3, X.shape[1]), X.dtype)
    kernels.forward_terms(mean, variance, gamma, beta, eps, terms)
    kernel = kernels.normalise_planes if X.ndim == 3 else kernels.normalise_columns
    return Y, all(_run(kernel, threads, X, terms, Y))


def measure_and_normalise(
    X: ndarray, gamma: ndarray, beta: ndarray, eps: float, threads: int | None
) -> tuple[ndarray, ndarray, ndarray, bool]:
    """Return what `measure` and then `normalise` return, reading memory once where possible."""
    if X.ndim == 2:
        mean, variance = measure(X, threads)
        return mean, variance, *normalise(X, mean, variance, gamma, beta, eps, threads)
    mean, variance = np.empty(X.shape[1]), np.empty(X.shape[1])
    Y, terms = np.empty_like(X), np.empty((3, X.shape[1]), X.dtype)
    finite = _run(kernels.train_planes, threads, X, gamma, beta, eps, mean, variance, terms, Y)
    return mean, variance, Y, all(finite)


def backpropagate(
    X: ndarray,
    dY: ndarray,
    mean: ndarray,
    variance: ndarray,
    gamma: ndarray,
    eps: float,
    training: bool,
    threads: int | None,
) -> tuple[ndarray, ndarray]:
    """Return dX, and dγ and dβ as one array (2, C)."""
    channels = X.shape[1]
    saved = mean, variance, gamma, eps, channels / X.size if training else 0.0
    dX, terms = np.empty_like(X), np.empty((4, channels), X.dtype)
    if X.ndim == 3:
        gradients = np.empty((2, channels))
        _run(kernels.backpropagate_planes, threads, X, dY, *saved, gradients, terms, dX)
    else:
        gradients = _sum_bands(kernels.sum_column_gradients, threads, X, dY, mean)
        kernels.backward_terms(*saved, gradients, terms)
        _run(kernels.backpropagate_columns, threads, X, dY, terms, dX)
    return dX, gradients
