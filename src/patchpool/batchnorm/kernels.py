"""The compiled loops, for the two ways in which a channel can lie in memory.

*Planes* are shaped (outer, C, inner): a channel is a few long runs, so it is summed and then
rewritten while it is still in cache. *Columns* are shaped (rows, C): a channel is spread over the
whole array, so bands of rows are summed in one pass and rewritten in another.

Sums are float64, of deviations from the channel's first value, so a large mean cancels nothing
and a constant channel has a variance of exactly zero. Loops that write return whether all they
wrote was finite: `value * 0` is zero if so and NaN if not, which saves a pass over the input.
"""

import numpy as np
from numpy import ndarray

from patchpool.jit import kernel, subroutine


@subroutine
def _moments(origin: float, total: float, squares: float, count: int) -> tuple[float, float]:
    offset = total / count
    variance = squares / count - offset * offset
    return origin + offset, 0.0 if variance < 0 else variance


@subroutine
def _set_forward_terms(
    terms: ndarray, c: int, mean: float, variance: float, gamma: float, beta: float, eps: float
) -> None:
    """Set centre, scale and shift, such that y = (x - centre)·scale + shift."""
    scale = gamma / np.sqrt(variance + eps)
    terms[0, c] = mean
    terms[1, c] = scale
    terms[2, c] = beta - (mean - terms[0, c]) * scale  # Undoes the rounding of the centre.


@subroutine
def _set_backward_terms(
    terms: ndarray,
    gradients: ndarray,
    c: int,
    mean: float,
    variance: float,
    gamma: float,
    eps: float,
    share: float,
) -> None:
    """Set centre, slope, shift and scale, such that dx = (x - centre)·slope + shift + dy·scale.

    `gradients` comes with Σdy·(x - mean) and Σdy, and leaves with dγ and dβ. `share` is each
    value's weight in the statistics: zero in inference.
    """
    inverse_deviation = 1 / np.sqrt(variance + eps)
    gradients[0, c] *= inverse_deviation
    scale = gamma * inverse_deviation
    slope = -scale * share * gradients[0, c] * inverse_deviation
    terms[0, c] = mean
    terms[1, c] = slope
    terms[2, c] = -scale * share * gradients[1, c] - (mean - terms[0, c]) * slope
    terms[3, c] = scale


@kernel
def forward_terms(
    mean: ndarray, variance: ndarray, gamma: ndarray, beta: ndarray, eps: float, terms: ndarray
) -> None:
    for c in range(mean.size):
        _set_forward_terms(terms, c, mean[c], variance[c], gamma[c], beta[c], eps)


@kernel
def backward_terms(
    mean: ndarray,
    variance: ndarray,
    gamma: ndarray,
    eps: float,
    share: float,
    gradients: ndarray,
    terms: ndarray,
) -> None:
    for c in range(mean.size):
        _set_backward_terms(terms, gradients, c, mean[c], variance[c], gamma[c], eps, share)


@kernel
def measure_planes(X: ndarray, mean: ndarray, variance: ndarray, start: int, stop: int) -> None:
    """Set the mean and variance of channels `start` to `stop`."""
    outer, _, inner = X.shape
    for c in range(start, stop):
        origin = np.float64(X[0, c, 0])
        total = squares = 0.0
        for n in range(outer):
            for i in range(inner):
                deviation = X[n, c, i] - origin
                total += deviation
                squares += deviation * deviation
        mean[c], variance[c] = _moments(origin, total, squares, outer * inner)


@kernel
def normalise_planes(X: ndarray, terms: ndarray, Y: ndarray, start: int, stop: int) -> bool:
    """Apply the forward terms to channels `start` to `stop`."""
    probe = zero = X.dtype.type(0)
    for n in range(X.shape[0]):
        for c in range(start, stop):
            centre, scale, shift = terms[0, c], terms[1, c], terms[2, c]
            for i in range(X.shape[2]):
                y = (X[n, c, i] - centre) * scale + shift
                Y[n, c, i] = y
                probe += y * zero
    return probe == 0


@kernel
def train_planes(
    X: ndarray,
    gamma: ndarray,
    beta: ndarray,
    eps: float,
    mean: ndarray,
    variance: ndarray,
    terms: ndarray,
    Y: ndarray,
    start: int,
    stop: int,
) -> bool:
    """Measure and normalise channels `start` to `stop`."""
    finite = True
    for c in range(start, stop):
        measure_planes(X, mean, variance, c, c + 1)
        _set_forward_terms(terms, c, mean[c], variance[c], gamma[c], beta[c], eps)
        finite &= normalise_planes(X, terms, Y, c, c + 1)
    return finite


@kernel
def backpropagate_planes(
    X: ndarray,
    dY: ndarray,
    mean: ndarray,
    variance: ndarray,
    gamma: ndarray,
    eps: float,
    share: float,
    gradients: ndarray,
    terms: ndarray,
    dX: ndarray,
    start: int,
    stop: int,
) -> None:
    """Set dX, dγ and dβ for channels `start` to `stop`."""
    outer, _, inner = X.shape
    for c in range(start, stop):
        origin = mean[c]
        products = total = 0.0
        for n in range(outer):
            for i in range(inner):
                products += dY[n, c, i] * (X[n, c, i] - origin)
                total += dY[n, c, i]
        gradients[0, c], gradients[1, c] = products, total
        _set_backward_terms(terms, gradients, c, origin, variance[c], gamma[c], eps, share)
        centre, slope, shift, scale = terms[0, c], terms[1, c], terms[2, c], terms[3, c]
        for n in range(outer):
            for i in range(inner):
                dX[n, c, i] = (X[n, c, i] - centre) * slope + shift + dY[n, c, i] * scale


@kernel
def sum_columns(X: ndarray, sums: ndarray, start: int, stop: int) -> None:
    """Add the deviations of rows `start` to `stop`, and their squares, to `sums` (2, C)."""
    for n in range(start, stop):
        for c in range(X.shape[1]):
            deviation = X[n, c] - np.float64(X[0, c])
            sums[0, c] += deviation
            sums[1, c] += deviation * deviation


@kernel
def column_moments(X: ndarray, sums: ndarray, mean: ndarray, variance: ndarray) -> None:
    """Set the mean and variance from the `sum_columns` of all rows."""
    for c in range(X.shape[1]):
        mean[c], variance[c] = _moments(np.float64(X[0, c]), sums[0, c], sums[1, c], len(X))


@kernel
def normalise_columns(X: ndarray, terms: ndarray, Y: ndarray, start: int, stop: int) -> bool:
    """Apply the forward terms to rows `start` to `stop`."""
    probe = zero = X.dtype.type(0)
    for n in range(start, stop):
        for c in range(X.shape[1]):
            y = (X[n, c] - terms[0, c]) * terms[1, c] + terms[2, c]
            Y[n, c] = y
            probe += y * zero
    return probe == 0


@kernel
def sum_column_gradients(
    X: ndarray, dY: ndarray, mean: ndarray, sums: ndarray, start: int, stop: int
) -> None:
    """Add dy·(x - mean) and dy of rows `start` to `stop` to `sums` (2, C)."""
    for n in range(start, stop):
        for c in range(X.shape[1]):
            sums[0, c] += dY[n, c] * (X[n, c] - mean[c])
            sums[1, c] += dY[n, c]


@kernel
def backpropagate_columns(
    X: ndarray, dY: ndarray, terms: ndarray, dX: ndarray, start: int, stop: int
) -> None:
    """Apply the backward terms to rows `start` to `stop`."""
    for n in range(start, stop):
        for c in range(X.shape[1]):
            dX[n, c] = (X[n, c] - terms[0, c]) * terms[1, c] + terms[2, c] + dY[n, c] * terms[3, c]
