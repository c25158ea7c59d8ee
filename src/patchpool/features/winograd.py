"""Filters in the form that the encoder multiplies by: fewer operations for the same responses.

Down the image, Winograd's F(4, 5) gives four rows of responses for 8 multiplications a tap
instead of 20. Across it, the five taps are split into three even and two odd parts, so that a
filter and its mirror image, even + odd and even − odd, share one filter's arithmetic.
"""

from typing import Any

import numpy as np

from patchpool.features.simd import LANES, TILE_ROWS, fma, load, padded, splat, store
from patchpool.jit import subroutine

PATCH = 5
STRIP = 4  # Rows of responses from one transform.
POINTS = 8  # The polynomials are evaluated at 0, ±1, ±2, ±½ and ∞.
EVEN_TAPS = 3

_FINITE_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
_POINT_SCALES = np.array([1, -2 / 9, -2 / 9, 1 / 90, 1 / 90, 32 / 45, 32 / 45])
_FILTER_TRANSFORM = np.vstack(
    [_POINT_SCALES[:, None] * _FINITE_POINTS[:, None] ** np.arange(PATCH), np.eye(PATCH)[-1]]
)
# The inputs are p₀ + p₄, p₁ + p₃, p₂, p₀ − p₄ and p₁ − p₃.
_TAP_TRANSFORM = 0.5 * np.array(
    [[1, 0, 0, 0, 1], [0, 1, 0, 1, 0], [0, 0, 2, 0, 0], [1, 0, 0, 0, -1], [0, 1, 0, -1, 0]]
)


def split_taps(filters: np.ndarray) -> np.ndarray:
    """Turn filters (n, 5, 5, bands) into (n, 5·bands, 5): even taps, then odd, by row."""
    count, _, _, bands = filters.shape
    return np.einsum("jx,nyxc->njcy", _TAP_TRANSFORM, filters).reshape(count, PATCH * bands, PATCH)


def tile_filters(taps: np.ndarray) -> np.ndarray:
    """Turn split filters into (tiles, POINTS, depth, TILE_ROWS), padding with zero filters."""
    count, depth, _ = taps.shape
    transformed = np.zeros((padded(count, TILE_ROWS), depth, POINTS), np.float32)
    transformed[:count] = taps @ _FILTER_TRANSFORM.T
    tiles = transformed.reshape(-1, TILE_ROWS, depth, POINTS)
    return np.ascontiguousarray(tiles.transpose(0, 3, 2, 1))


@subroutine
def transform_rows(rows: Any, out: Any, stride: int) -> None:
    """Take eight vectors of pixels, `stride` apart, to the eight points."""
    d0, d1 = load(rows, 0), load(rows, stride)
    d2, d3 = load(rows, 2 * stride), load(rows, 3 * stride)
    d4, d5 = load(rows, 4 * stride), load(rows, 5 * stride)
    d6, d7 = load(rows, 6 * stride), load(rows, 7 * stride)
    store(out, 0, fma(splat(5.25), d4 - d2, d0 - d6))
    store(out, 7 * stride, fma(splat(5.25), d3 - d5, d7 - d1))
    even, odd = fma(splat(-4.25), d4, d2 + d6), fma(splat(-4.25), d3, d1 + d5)
    store(out, stride, even + odd)
    store(out, 2 * stride, even - odd)
    even = fma(splat(0.25), d2, fma(splat(-1.25), d4, d6))
    odd = fma(splat(0.5), d1, fma(splat(-2.5), d3, d5 + d5))
    store(out, 3 * stride, even + odd)
    store(out, 4 * stride, even - odd)
    even = fma(splat(4), d2, fma(splat(-5), d4, d6))
    odd = fma(splat(0.5), d5, fma(splat(-2.5), d3, d1 + d1))
    store(out, 5 * stride, even + odd)
    store(out, 6 * stride, even - odd)


@subroutine
def restore_rows(points: Any) -> tuple[Any, Any, Any, Any]:
    """Take one filter's products at the eight points back to four rows of responses."""
    m1, m2 = load(points, LANES), load(points, 2 * LANES)
    m3, m4 = load(points, 3 * LANES), load(points, 4 * LANES)
    m5, m6 = load(points, 5 * LANES), load(points, 6 * LANES)
    even_one, even_two, even_half = m1 + m2, m3 + m4, m5 + m6
    odd_one, odd_two, odd_half = m1 - m2, m3 - m4, m5 - m6
    return (
        (load(points, 0) + even_one) + (even_two + even_half),
        fma(splat(2), odd_two, fma(splat(0.5), odd_half, odd_one)),
        fma(splat(4), even_two, fma(splat(0.25), even_half, even_one)),
        fma(splat(8), odd_two, fma(splat(0.125), odd_half, odd_one + load(points, 7 * LANES))),
    )
