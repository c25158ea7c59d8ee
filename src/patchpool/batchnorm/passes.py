"""Running the kernels over a block, in parts, on threads.

A part of planes is a group of channels, which is summed and then rewritten while it is still in
cache. A part of columns is a band of rows, so all must be summed before any is rewritten. Parts
depend on the shape alone and are added up in order, so the threads change no bit of a result.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from typing import TypeVar

import numpy as np
from numpy import ndarray

from patchpool.batchnorm import kernels
from patchpool.threads import available_threads, run_in_threads

Result = TypeVar("Result")

# A part must outlast the waking of a thread, and a band's sums must be small beside its rows.
_PART_VALUES = 1 << 19
_BAND_ROWS = 128


def measure(X: ndarray, threads: int | None) -> tuple[ndarray, ndarray]:
    """Return each channel's mean and biased variance."""
    if X.ndim == 3:
        moments = np.zeros((2, X.shape[1]))
        _map_parts(partial(_measure_planes, X, moments), X, threads)
    else:
        moments = _sum_bands(partial(kernels.sum_columns, X), X, threads)
        kernels.finish_moments(X[0], len(X), moments, 0, X.shape[1])
    return moments[0], moments[1]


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
    kernels.forward_terms(mean, variance, gamma, beta, eps, terms, 0, X.shape[1])
    kernel = kernels.normalise_planes if X.ndim == 3 else kernels.normalise_columns
    return Y, all(_map_parts(partial(kernel, X, terms, Y), X, threads))


def measure_and_normalise(
    X: ndarray, gamma: ndarray, beta: ndarray, eps: float, threads: int | None
) -> tuple[ndarray, ndarray, ndarray, bool]:
    """Return what `measure` and then `normalise` would."""
    if X.ndim == 2:
        mean, variance = measure(X, threads)
        return mean, variance, *normalise(X, mean, variance, gamma, beta, eps, threads)
    Y, terms = np.empty_like(X), np.empty((3, X.shape[1]), X.dtype)
    mean, variance = moments = np.zeros((2, X.shape[1]))

    def finish_planes(start: int, stop: int) -> bool:
        _measure_planes(X, moments, start, stop)
        kernels.forward_terms(mean, variance, gamma, beta, eps, terms, start, stop)
        return kernels.normalise_planes(X, terms, Y, start, stop)

    return mean, variance, Y, all(_map_parts(finish_planes, X, threads))


def backpropagate(
    X: ndarray,
    dY: ndarray,
    mean: ndarray,
    variance: ndarray,
    gamma: ndarray,
    eps: float,
    training: bool,
    threads: int | None,
) -> tuple[ndarray, ndarray, bool]:
    """Return dX, then dγ and dβ as one array (2, C), then whether those are finite."""
    channels = X.shape[1]
    share = channels / X.size if training else 0.0
    set_terms = partial(kernels.backward_terms, mean, variance, gamma, eps, share)
    dX, terms = np.empty_like(X), np.empty((4, channels), X.dtype)
    if X.ndim == 2:
        sums = _sum_bands(partial(kernels.sum_column_gradients, X, dY, mean), X, threads)
        finite = set_terms(sums, terms, 0, channels)
        _map_parts(partial(kernels.backpropagate_columns, X, dY, terms, dX), X, threads)
        return dX, sums, finite
    sums = np.zeros((2, channels))

    def finish_planes(start: int, stop: int) -> bool:
        kernels.sum_plane_gradients(X, dY, mean, sums, start, stop)
        finite = set_terms(sums, terms, start, stop)
        kernels.backpropagate_planes(X, dY, terms, dX, start, stop)
        return finite

    return dX, sums, all(_map_parts(finish_planes, X, threads))


def _measure_planes(X: ndarray, moments: ndarray, start: int, stop: int) -> None:
    kernels.sum_planes(X, moments, start, stop)
    kernels.finish_moments(X[0, :, 0], X.shape[0] * X.shape[2], moments, start, stop)


def _sum_bands(
    add_band: Callable[[ndarray, int, int], None], X: ndarray, threads: int | None
) -> ndarray:
    def sum_band(start: int, stop: int) -> ndarray:
        sums = np.zeros((2, X.shape[1]))
        add_band(sums, start, stop)
        return sums

    total, *others = _map_parts(sum_band, X, threads)
    if others:
        with np.errstate(invalid="ignore", over="ignore"):  # The callers report what is not finite.
            total = sum(others, total)
    return total


def _map_parts(
    function: Callable[[int, int], Result], X: ndarray, threads: int | None
) -> list[Result]:
    parts = _parts(X.shape)
    if len(parts) == 1:
        return [function(*parts[0])]
    return run_in_threads(lambda part: function(*part), parts, threads or available_threads())


@lru_cache(maxsize=256)
def _parts(shape: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """Split planes into groups of channels, or columns into bands of rows."""
    length, most = (shape[1], shape[1]) if len(shape) == 3 else (shape[0], shape[0] // _BAND_ROWS)
    # A power of two shares out evenly on most machines.
    bits = max(1, min(prod(shape) // _PART_VALUES, most)).bit_length() - 1
    parts = list(pairwise(length * k >> bits for k in range(2**bits + 1)))
    # Bit-reversed order keeps the threads far apart. Side by side, they would fault on the same
    # fresh huge page of the output, and each would clear it.
    return tuple(parts[int(f"{k:0{bits}b}"[::-1], 2)] for k in range(len(parts)))
