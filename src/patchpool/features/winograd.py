"""Filtering by Winograd's F(4×4, 5×5): 64 multiplications a band give 16 responses, not 400.

Filters and 8×8 windows of pixels are taken to 8×8 *points*, where filtering is a product. The
products are then taken back to a *tile* of 4×4 responses. Each transform acts on one axis at a
time.
"""

from typing import Any

import numpy as np

from patchpool.jit import subroutine
from patchpool.simd import LANES, advance, fma, has_wide_registers, load, padded, splat, store

PATCH = 5
TILE = 4
POINTS = 8  # The polynomials are evaluated at 0, ±1, ±2, ±½ and ∞.
GROUP = 3  # Filters that share each load of the inputs.
# One filter's products, once they are restored across but not yet down: (POINTS, TILE) vectors.
PRODUCTS_SIZE = POINTS * TILE * LANES

_FINITE_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
# With these scales, a mirrored filter has the same weights, each at the reciprocal point.
_POINT_SCALES = np.array([1, -2 / 9, -2 / 9, 1 / 90, 1 / 90, 8 / 45, 8 / 45])
_FILTER_TRANSFORM = np.vstack(
    [_POINT_SCALES[:, None] * _FINITE_POINTS[:, None] ** np.arange(PATCH), np.eye(PATCH)[-1]]
)


def transform_filters(filters: np.ndarray, group: int) -> np.ndarray:
    """Turn (n, 5, 5, bands) into (groups, POINTS, POINTS, bands, group), padding with zeros."""
    count, _, _, bands = filters.shape
    points = np.zeros((padded(count, group), POINTS**2, bands), np.float32)
    both_axes = np.kron(_FILTER_TRANSFORM, _FILTER_TRANSFORM)
    points[:count] = both_axes @ filters.reshape(count, PATCH**2, bands)
    return np.ascontiguousarray(np.moveaxis(points.reshape(-1, group, POINTS, POINTS, bands), 1, 4))


@subroutine
def load_four(source: Any, stride: int, less: Any) -> tuple[Any, Any, Any, Any]:
    """Read four vectors that lie `stride` apart, and subtract `less` from each."""
    return (
        load(source, 0) - less,
        load(source, stride) - less,
        load(source, 2 * stride) - less,
        load(source, 3 * stride) - less,
    )


@subroutine
def store_four(out: Any, offset: int, stride: int, values: Any) -> None:
    """Write four vectors `stride` apart."""
    store(out, offset, values[0])
    store(out, offset + stride, values[1])
    store(out, offset + 2 * stride, values[2])
    store(out, offset + 3 * stride, values[3])


@subroutine
def _transform(first: Any, last: Any, out: Any, stride: int) -> None:
    """Take eight values along one axis, given as two fours, to the eight points."""
    (d0, d1, d2, d3), (d4, d5, d6, d7) = first, last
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
    odd = fma(splat(8), d1, fma(splat(-10), d3, d5 + d5))
    store(out, 5 * stride, fma(splat(4), even, odd))
    store(out, 6 * stride, fma(splat(4), even, splat(0) - odd))


@subroutine
def transform_window(window: Any, out: Any) -> None:
    """Take 8×8 pixels to (POINTS, POINTS, bands) vectors.

    `window` is the address of their upper four rows and of their lower four, the distance between
    rows, the number of bands, and a value to subtract.
    """
    upper, lower, row_stride, bands, anchor = window
    across, zero = bands * LANES, splat(0)
    down = POINTS * across
    for at in range(0, down, LANES):
        first = load_four(advance(upper, at), row_stride, anchor)
        _transform(first, load_four(advance(lower, at), row_stride, anchor), advance(out, at), down)
    for row in range(POINTS):
        for band in range(bands):
            own = advance(out, row * down + band * LANES)
            last = load_four(advance(own, TILE * across), across, zero)
            _transform(load_four(own, across, zero), last, own, across)


@subroutine
def _restore(
    m0: Any, m1: Any, m2: Any, m3: Any, m4: Any, m5: Any, m6: Any, m7: Any
) -> tuple[Any, Any, Any, Any]:
    """Take products at the eight points of one axis back to four responses."""
    even_one, even_two, even_half = m1 + m2, m3 + m4, m5 + m6
    odd_one, odd_two, odd_half = m1 - m2, m3 - m4, m5 - m6
    return (
        (m0 + even_one) + (even_two + even_half),
        fma(splat(2), odd_two, fma(splat(0.5), odd_half, odd_one)),
        fma(splat(4), even_two, fma(splat(0.25), even_half, even_one)),
        fma(splat(8), odd_two, fma(splat(0.125), odd_half, odd_one + m7)),
    )


@subroutine
def _products(operands: Any, point: int) -> tuple[Any, Any, Any]:
    """Multiply three filters, `step` apart, by the inputs at one point, summing over the bands."""
    weights, inputs, bands, step = operands
    own, inputs = advance(weights, point * bands * GROUP), advance(inputs, point * bands * LANES)
    value = load(inputs, 0)
    a, b, c = splat(own[0]) * value, splat(own[step]) * value, splat(own[2 * step]) * value
    for band in range(1, bands):
        own, value = advance(own, GROUP), load(inputs, band * LANES)
        a, b = fma(splat(own[0]), value, a), fma(splat(own[step]), value, b)
        c = fma(splat(own[2 * step]), value, c)
    return a, b, c


@subroutine
def multiply_group(weights: Any, inputs: Any, bands: int, few: bool, rows: int, out: Any) -> None:
    """Store the products of a group of filters, as far as the tile's first `rows` need them.

    With `few` bands, it is cheaper to load the inputs again for each filter than to spill three
    filters' products from small registers. The compiler then drops `b` and `c`.
    """
    step = 1 if has_wide_registers() or not few else 0
    for first in range(1 if step else GROUP):
        for row in range(POINTS - (rows < TILE)):  # Only the last row needs the last point.
            at = row * POINTS * bands
            own = advance(weights, at * GROUP + first)
            operands = own, advance(inputs, at * LANES), bands, step
            (a1, b1, c1), (a2, b2, c2) = _products(operands, 1), _products(operands, 2)
            (a3, b3, c3), (a4, b4, c4) = _products(operands, 3), _products(operands, 4)
            (a5, b5, c5), (a6, b6, c6) = _products(operands, 5), _products(operands, 6)
            (a0, b0, c0), (a7, b7, c7) = _products(operands, 0), _products(operands, 7)
            at = first * PRODUCTS_SIZE + row * TILE * LANES
            store_four(out, at, LANES, _restore(a0, a1, a2, a3, a4, a5, a6, a7))
            if step:
                at += PRODUCTS_SIZE
                store_four(out, at, LANES, _restore(b0, b1, b2, b3, b4, b5, b6, b7))
                at += PRODUCTS_SIZE
                store_four(out, at, LANES, _restore(c0, c1, c2, c3, c4, c5, c6, c7))


@subroutine
def _crossed_products(operands: Any, point: int, reciprocal: int) -> tuple[Any, Any, Any, Any]:
    """Give a filter's products at two reciprocal points, and then those of its mirror image."""
    weights, inputs, bands = operands
    a = b = c = d = splat(0)
    for band in range(bands):
        first, second = point * bands + band, reciprocal * bands + band
        x, y = load(inputs, first * LANES), load(inputs, second * LANES)
        v, w = splat(weights[first]), splat(weights[second])
        a, b, c, d = fma(v, x, a), fma(w, y, b), fma(w, x, c), fma(v, y, d)
    return a, b, c, d


@subroutine
def multiply_mirrored(
    weights: Any, inputs: Any, bands: int, rows: int, flipped: bool, out: Any
) -> None:
    """As `multiply_group`, for one filter and its mirror image, which share every load.

    `flipped` says that the last two were these upside down. At ±1 that changes nothing, so those
    rows of products are already there.
    """
    skipped = 2 if flipped else 0
    for step in range(POINTS - (rows < TILE) - skipped):
        row = step + skipped if step else 0
        at = row * POINTS * bands
        operands = advance(weights, at), advance(inputs, at * LANES), bands
        a1, a2, _, _ = _crossed_products(operands, 1, 2)  # Each of ±1 is its own reciprocal.
        a3, a5, b3, b5 = _crossed_products(operands, 3, 5)
        a4, a6, b4, b6 = _crossed_products(operands, 4, 6)
        a0, a7, b0, b7 = _crossed_products(operands, 0, 7)
        at = row * TILE * LANES
        store_four(out, at, LANES, _restore(a0, a1, a2, a3, a4, a5, a6, a7))
        store_four(out, at + PRODUCTS_SIZE, LANES, _restore(b0, a1, a2, b3, b4, b5, b6, b7))


@subroutine
def restore_column(products: Any, column: int) -> tuple[Any, Any, Any, Any]:
    """Give one filter's responses in one column of the tile."""
    own, down = advance(products, column * LANES), TILE * LANES
    m0, m1, m2, m3 = load_four(own, down, splat(0))
    m4, m5, m6, m7 = load_four(advance(own, TILE * down), down, splat(0))
    return _restore(m0, m1, m2, m3, m4, m5, m6, m7)
