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

from patchpool.batchnorm import kernels, planes
from patchpool.simd import aligned
from patchpool.threads import available_threads, run_in_threads

Result = TypeVar("Result")

# A part must outlast the waking of a thread, and a band's sums must be small beside its rows.
_PART_VALUES = 1 << 19
_BAND_ROWS = 128
_SMALL_PART_VALUES, _MOST_SMALL_PARTS = 1 << 17, 8
_NO_LAYER = np.empty(0), np.empty(0), np.empty(0), np.empty(0), 0.0
_NO_SUMS = np.empty((0, 0))


def measure(X: ndarray, threads: int | None) -> tuple[ndarray, ndarray]:
    """Return each channel's mean and biased variance."""
    if X.ndim == 3:
        moments = np.zeros((2, X.shape[1]))
        _run_planes(planes.MEASURE, X, threads, sums=moments)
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
    if X.ndim == 3:
        return _run_planes(planes.NORMALISE, X, threads, (mean, variance, gamma, beta, eps))
    Y, terms = _output_for(X), np.empty((3, X.shape[1]), X.dtype)
    kernels.forward_terms(mean, variance, gamma, beta, eps, terms, 0, X.shape[1])
    return Y, all(_map_parts(partial(kernels.normalise_columns, X, terms, Y), X, threads))


def measure_and_normalise(
    X: ndarray, gamma: ndarray, beta: ndarray, eps: float, threads: int | None
) -> tuple[ndarray, ndarray, ndarray, bool]:
    """Return what `measure` and then `normalise` would."""
    if X.ndim == 2:
        mean, variance = measure(X, threads)
        return mean, variance, *normalise(X, mean, variance, gamma, beta, eps, threads)
    mean, variance = moments = np.zeros((2, X.shape[1]))
    steps, layer = planes.MEASURE | planes.NORMALISE, (mean, variance, gamma, beta, eps)
    return mean, variance, *_run_planes(steps, X, threads, layer, moments)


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
    if X.ndim == 3:
        sums, layer = np.zeros((2, channels)), (mean, variance, gamma, gamma, eps)
        dX, finite = _run_planes(planes.BACKPROPAGATE, X, threads, layer, sums, dY, share)
        return dX, sums, finite
    dX, terms = _output_for(X), np.empty((4, channels), X.dtype)
    sums = _sum_bands(partial(kernels.sum_column_gradients, X, dY, mean), X, threads)
    finite = kernels.backward_terms(mean, variance, gamma, eps, share, sums, terms, 0, channels)
    _map_parts(partial(kernels.backpropagate_columns, X, dY, terms, dX), X, threads)
    return dX, sums, finite


def _output_for(X: ndarray) -> ndarray:
    """Aligned stores are faster, but for a small array, not by as much as aligning it takes."""
    return aligned(X.shape, X.dtype.type) if X.size >= _SMALL_PART_VALUES else np.empty_like(X)


def _run_planes(
    steps: int,
    X: ndarray,
    threads: int | None,
    layer: tuple[ndarray, ndarray, ndarray, ndarray, float] = _NO_LAYER,
    sums: ndarray = _NO_SUMS,
    dY: ndarray | None = None,
    share: float = 0.0,
) -> tuple[ndarray, bool]:
    """Return the output and whether it is finite. `layer` is the mean, variance, γ, β and ε."""
    out = _output_for(X[:0] if steps == planes.MEASURE else X)
    terms, parts = np.empty((4, X.shape[1]), X.dtype), _parts(X.shape)
    arrays = sums, terms, parts, np.empty(len(parts), bool)
    job = planes.Job(steps, X, X if dY is None else dY, out, *layer, share, *arrays)
    return out, planes.run(job, threads or available_threads())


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
    parts = _parts(X.shape).tolist()
    if len(parts) == 1:
        return [function(*parts[0])]
    return run_in_threads(lambda part: function(*part), parts, threads or available_threads())


@lru_cache(maxsize=256)
def _parts(shape: tuple[int, ...]) -> ndarray:
    """Split planes into groups of channels, or columns into bands of rows."""
    length, most = (shape[1], shape[1]) if len(shape) == 3 else (shape[0], shape[0] // _BAND_ROWS)
    count = prod(shape) // _PART_VALUES
    if len(shape) == 3:  # Their helpers are usually awake, so smaller parts pay.
        count = max(count, min(prod(shape) // _SMALL_PART_VALUES, _MOST_SMALL_PARTS))
    bits = max(1, min(count, most)).bit_length() - 1  # A power of two usually shares out evenly.
    parts = list(pairwise(length * k >> bits for k in range(2**bits + 1)))
    # Bit-reversed order keeps the threads far apart. Side by side, they would fault on the same
    # fresh huge page of the output, and each would clear it.
    return np.array([parts[int(f"{k:0{bits}b}"[::-1], 2)] for k in range(len(parts))])
