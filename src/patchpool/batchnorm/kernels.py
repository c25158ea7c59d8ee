"""The compiled loops. Each pass sums, works out a few terms a channel, and applies them.

Summing and applying come in two forms, for the two ways in which channels lie in memory: *planes*
(outer, C, inner), where `start` and `stop` bound channels, and *columns* (rows, C), where they
bound rows. Sums are added to a float64 array (2, C).

The statistics sum deviations from the channel's first value, so a large mean cancels nothing and
a constant channel has a variance of exactly zero. The forward loops return whether all they wrote
was finite: `value * 0` is zero if so and NaN if not, which saves a pass over the input.
"""

from typing import Any

import numpy as np
from numpy import ndarray

from patchpool.jit import kernel, subroutine
from patchpool.simd import LANES, pointer

# Columns are summed a few rows at a time, since loading and storing the sums is most of the work.
_ROWS = 4
_STRETCH_ROWS = 16 * _ROWS
_SHORT_PLANE, _TILE_VALUES = 64, 2048  # A tile's terms stay in the first cache.


@subroutine
def _span(start: int, stop: int) -> range:
    """Count without a sign: the test for a negative index stops a loop from vectorising."""
    return range(np.uint64(start), np.uint64(stop))


@kernel
def sum_planes(X: ndarray, sums: ndarray, start: int, stop: int) -> None:
    """Sum the deviations and their squares."""
    for n in range(X.shape[0]):
        for c in _span(start, stop):
            origin = np.float64(X[0, c, 0])
            total = squares = 0.0
            for i in range(X.shape[2]):
                deviation = X[n, c, i] - origin
                total += deviation
                squares += deviation * deviation
            sums[0, c] += total
            sums[1, c] += squares


@kernel
def sum_columns(X: ndarray, sums: ndarray, start: int, stop: int) -> None:
    """Sum the deviations and their squares."""
    for first in range(start, stop, _ROWS):
        for c in range(X.shape[1]):
            origin = np.float64(X[0, c])
            total = squares = 0.0
            for k in range(_ROWS):
                # Past the end, read row 0: it is the origin, so it adds nothing.
                n = np.uint64((first + k) * (first + k < stop))
                deviation = X[n, c] - origin
                total += deviation
                squares += deviation * deviation
            sums[0, c] += total
            sums[1, c] += squares


@kernel
def finish_moments(origin: ndarray, count: int, sums: ndarray, start: int, stop: int) -> None:
    """Turn the sums of channels `start` to `stop` into their means and variances."""
    for c in _span(start, stop):
        offset = sums[0, c] / count
        variance = sums[1, c] / count - offset * offset
        sums[0, c] = origin[c] + offset
        sums[1, c] = 0.0 if variance < 0 else variance


@kernel
def forward_terms(
    mean: ndarray,
    variance: ndarray,
    gamma: ndarray,
    beta: ndarray,
    eps: float,
    terms: ndarray,
    start: int,
    stop: int,
) -> None:
    """Set centre, scale and shift, such that y = (x - centre)·scale + shift."""
    for c in _span(start, stop):
        # An infinite variance must not pass as a scale of zero.
        scale = gamma[c] / np.sqrt(variance[c] + eps) + 0 * variance[c]
        centre = terms.dtype.type(mean[c])
        terms[0, c] = centre
        terms[1, c] = scale
        terms[2, c] = beta[c] - (mean[c] - centre) * scale  # Undoes the rounding of the centre.


@subroutine
def _normalise_rows(
    X: ndarray, terms: ndarray, Y: ndarray, rows: tuple[int, int], first: int, width: int
) -> bool:
    """Apply the forward terms to `width` columns, from the `first`."""
    probe = zero = X.dtype.type(0)
    for n in _span(rows[0], rows[1]):
        for c in _span(0, width):
            y = (X[n, np.uint64(first) + c] - terms[0, c]) * terms[1, c] + terms[2, c]
            Y[n, np.uint64(first) + c] = y
            probe += y * zero
    return probe == 0


@subroutine
def _fill_from(values: Any, start: int, length: int, value: float) -> None:
    """Set `length` values from `start` on, and up to a vector more."""
    whole = (start + LANES - 1) & -LANES
    if start < whole:
        for lane in range(LANES):  # The one store that crosses a cache line.
            values[start + lane] = value
    for at in range(whole, start + length, LANES):
        for lane in range(LANES):
            values[at + lane] = value


@subroutine
def _normalise_short_planes(X: ndarray, terms: ndarray, Y: ndarray, start: int, stop: int) -> bool:
    """A short plane would not fill the vectors, so treat a tile of them as columns."""
    outer, inner, finite = X.shape[0], X.shape[2], True
    rows, out = X.reshape(outer, -1), Y.reshape(outer, -1)
    # Tiles and their terms start on cache lines, since a store across two is several times slower.
    step = _TILE_VALUES // inner // LANES * LANES
    room = np.empty(3 * _TILE_VALUES + 2 * LANES, X.dtype)
    skipped = -np.int64(room.ctypes.data) % 64 // X.itemsize
    repeated = room[skipped : skipped + 3 * _TILE_VALUES].reshape(3, _TILE_VALUES)
    for first in range(start, stop, step):
        count = min(step, stop - first)
        for k in range(3):
            own, given = pointer(repeated[k]), pointer(terms[k, first:])
            for c in range(count):
                _fill_from(own, c * inner, inner, given[c])
        finite &= _normalise_rows(rows, repeated, out, (0, outer), first * inner, count * inner)
    return finite


@kernel
def normalise_planes(X: ndarray, terms: ndarray, Y: ndarray, start: int, stop: int) -> bool:
    """Apply the forward terms."""
    if X.shape[2] <= _SHORT_PLANE and len(X) > 1:
        return _normalise_short_planes(X, terms, Y, start, stop)
    probe = zero = X.dtype.type(0)
    for n in range(X.shape[0]):
        for c in _span(start, stop):
            centre, scale, shift = terms[0, c], terms[1, c], terms[2, c]
            for i in range(X.shape[2]):
                y = (X[n, c, i] - centre) * scale + shift
                Y[n, c, i] = y
                probe += y * zero
    return probe == 0


@kernel
def normalise_columns(X: ndarray, terms: ndarray, Y: ndarray, start: int, stop: int) -> bool:
    """Apply the forward terms."""
    return _normalise_rows(X, terms, Y, (start, stop), 0, X.shape[1])


@subroutine
def _sum_row_gradients(
    X: ndarray, dY: ndarray, mean: ndarray, sums: ndarray, rows: tuple[int, int], left: int
) -> None:
    """Sum a column for each `mean`, from `left` on: for speed, in X's type over a few rows."""
    real, (start, stop), width = X.dtype.type, rows, len(mean)
    work = np.empty((3, width), X.dtype)  # The two sums, and the rounded mean.
    for top in range(start, stop, _STRETCH_ROWS):
        for c in range(width):
            work[0, c], work[1, c], work[2, c] = 0, 0, mean[c]
        for first in range(top, min(top + _STRETCH_ROWS, stop), _ROWS):
            for c in _span(0, width):
                products = total = real(0)
                for k in range(_ROWS):
                    # Past the end, read the last row again with a weight of zero.
                    n, column = np.uint64(min(first + k, stop - 1)), np.uint64(left) + c
                    dy = dY[n, column] * real(first + k < stop)
                    products += dy * (X[n, column] - work[2, c])
                    total += dy
                work[0, c] += products
                work[1, c] += total
        for c in range(width):
            sums[0, c] += work[0, c] - (mean[c] - work[2, c]) * work[1, c]
            sums[1, c] += work[1, c]


@subroutine
def _sum_short_plane_gradients(
    X: ndarray, dY: ndarray, mean: ndarray, sums: ndarray, start: int, stop: int
) -> None:
    """Sum a tile of short planes as columns, and then each plane's columns."""
    outer, inner = X.shape[0], X.shape[2]
    rows, slopes, step = X.reshape(outer, -1), dY.reshape(outer, -1), _TILE_VALUES // inner
    for first in range(start, stop, step):
        count = min(step, stop - first)
        means, own = np.repeat(mean[first : first + count], inner), np.zeros((2, count * inner))
        _sum_row_gradients(rows, slopes, means, own, (0, outer), first * inner)
        for k in range(2):
            for c in range(count):
                total = 0.0
                for at in _span(c * inner, (c + 1) * inner):
                    total += own[k, at]
                sums[k, first + c] += total


@kernel
def sum_plane_gradients(
    X: ndarray, dY: ndarray, mean: ndarray, sums: ndarray, start: int, stop: int
) -> None:
    """Sum dy·(x - mean) and dy."""
    if X.shape[2] <= _SHORT_PLANE and len(X) > 1:
        _sum_short_plane_gradients(X, dY, mean, sums, start, stop)
        return
    for n in range(X.shape[0]):
        for c in _span(start, stop):
            products = total = 0.0
            for i in range(X.shape[2]):
                products += dY[n, c, i] * (X[n, c, i] - mean[c])
                total += dY[n, c, i]
            sums[0, c] += products
            sums[1, c] += total


@kernel
def sum_column_gradients(
    X: ndarray, dY: ndarray, mean: ndarray, sums: ndarray, start: int, stop: int
) -> None:
    """Sum dy·(x - mean) and dy."""
    _sum_row_gradients(X, dY, mean, sums, (start, stop), 0)


@kernel
def backward_terms(
    mean: ndarray,
    variance: ndarray,
    gamma: ndarray,
    eps: float,
    share: float,
    sums: ndarray,
    terms: ndarray,
    start: int,
    stop: int,
) -> bool:
    """Set centre, slope, shift and scale, such that dx = (x - centre)·slope + shift + dy·scale.

    The sums become dγ and dβ. `share` is each value's weight in the statistics: zero in inference.
    Returns whether the sums were finite.
    """
    probe = 0.0
    for c in _span(start, stop):
        inverse_deviation = 1 / np.sqrt(variance[c] + eps)
        dgamma, dbeta = sums[0, c] * inverse_deviation, sums[1, c]
        scale = gamma[c] * inverse_deviation
        slope = -scale * share * dgamma * inverse_deviation
        centre = terms.dtype.type(mean[c])
        terms[0, c] = centre
        terms[1, c] = slope
        terms[2, c] = -scale * share * dbeta - (mean[c] - centre) * slope
        terms[3, c] = scale
        sums[0, c] = dgamma
        probe += 0 * dgamma + 0 * dbeta
    return probe == 0


@kernel
def backpropagate_planes(
    X: ndarray, dY: ndarray, terms: ndarray, dX: ndarray, start: int, stop: int
) -> None:
    """Apply the backward terms."""
    for n in range(X.shape[0]):
        for c in _span(start, stop):
            centre, slope, shift, scale = terms[0, c], terms[1, c], terms[2, c], terms[3, c]
            for i in range(X.shape[2]):
                dX[n, c, i] = (X[n, c, i] - centre) * slope + shift + dY[n, c, i] * scale


@kernel
def backpropagate_columns(
    X: ndarray, dY: ndarray, terms: ndarray, dX: ndarray, start: int, stop: int
) -> None:
    """Apply the backward terms."""
    for n in _span(start, stop):
        for c in range(X.shape[1]):
            dX[n, c] = (X[n, c] - terms[0, c]) * terms[1, c] + terms[2, c] + dY[n, c] * terms[3, c]
