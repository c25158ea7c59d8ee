"""Running the kernels over a block, in parts, on threads.

A part of planes is a group of channels, which is summed and then rewritten while it is still in
cache. A part of columns is a band of rows, so all must be summed before any is rewritten. Parts
depend on the shape alone and are added up in order, so the threads change no bit of a result.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy import ndarray

from patchpool.batchnorm import kernels, planes
from patchpool.batchnorm.planes import BACKPROPAGATE, MEASURE, NORMALISE
from patchpool.simd import aligned
from patchpool.threads import available_threads, run_in_threads

Layer = tuple[ndarray, ndarray, ndarray, ndarray, float]  # The mean, the variance, γ, β and ε.

# A part must outlast the waking of a thread, and a band's sums must be small beside its rows.
_PART_VALUES = 1 << 19
_BAND_ROWS = 128
_SMALL_PART_VALUES, _MOST_SMALL_PARTS = 1 << 17, 8
UNUSED, _NO_SUMS = np.empty(0), np.empty((2, 0))


def run(
    steps: int,
    X: ndarray,
    threads: int | None,
    layer: Layer = (UNUSED, UNUSED, UNUSED, UNUSED, 0.0),
    dY: ndarray | None = None,
    training: bool = False,
) -> tuple[ndarray, ndarray, bool]:
    """Take the `steps`. Return their output, two sums for each channel, and whether all is finite.

    MEASURE's sums are the mean and the biased variance, and it puts them in place of the `layer`'s.
    NORMALISE outputs Y. BACKPROPAGATE outputs dX, and its sums are dγ and dβ.
    """
    (mean, variance, gamma, beta, eps), channels = layer, X.shape[1]
    share, sums, finite = channels / X.size if training else 0.0, _NO_SUMS, True
    out, terms = _output_for(X[:0] if steps == MEASURE else X), np.empty((4, channels), X.dtype)
    dY = X if dY is None else dY
    if X.ndim == 3:
        sums = sums if steps == NORMALISE else np.zeros((2, channels))
        # Training needs only this, and so avoids compiling `planes.run`, which is slow.
        if steps == MEASURE and threads == 1:
            kernels.sum_planes(X, sums, 0, channels)
            kernels.finish_moments(X[0, :, 0].copy(), X.size // channels, sums, 0, channels)
            return out, sums, finite
        layer = (sums[0], sums[1], gamma, beta, eps) if steps & MEASURE else layer
        job = steps, X, dY, out, *layer, share, sums, terms
        return out, sums, planes.run(job, _parts(X.shape), threads or available_threads())
    if steps & MEASURE:
        sums = _sum_bands(partial(kernels.sum_columns, X), X, threads)
        kernels.finish_moments(X[0], len(X), sums, 0, channels)
        mean, variance = sums[0], sums[1]
    if steps & NORMALISE:
        kernels.forward_terms(mean, variance, gamma, beta, eps, terms, 0, channels)
        finite = all(_map_parts(partial(kernels.normalise_columns, X, terms, out), X, threads))
    if steps & BACKPROPAGATE:
        sums = _sum_bands(partial(kernels.sum_column_gradients, X, dY, mean), X, threads)
        finite = kernels.backward_terms(mean, variance, gamma, eps, share, sums, terms, 0, channels)
        _map_parts(partial(kernels.backpropagate_columns, X, dY, terms, out), X, threads)
    return out, sums, finite


def _output_for(X: ndarray) -> ndarray:
    """Aligned stores are faster, but for a small array, not by as much as aligning it takes."""
    return aligned(X.shape, X.dtype.type) if X.size >= _SMALL_PART_VALUES else np.empty_like(X)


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


def _map_parts(function: Callable[[int, int], Any], X: ndarray, threads: int | None) -> list[Any]:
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
