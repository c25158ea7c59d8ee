"""The inner loops of fitting a head, over one shard whose images lie along the vector lanes."""

from typing import Any

import numpy as np

from patchpool.jit import kernel, subroutine, vector_kernel
from patchpool.simd import (
    LANES,
    TILE_ROWS,
    advance,
    aligned,
    load,
    multiply_pair,
    multiply_tile,
    pointer,
    prefetch,
    store,
)

_DEPTH = 48  # Features unpacked at a time: enough to hide the tile's stores.
_PAIR = 2 * LANES
OUTPUT_PAIR = 2


def scoring_scratch(width: int) -> np.ndarray:
    """Make room for `score_features` to unpack features of `width` images, and for one tile."""
    return aligned(((_DEPTH + 1) * width + TILE_ROWS * _PAIR,))


@vector_kernel
def score_features(
    features: np.ndarray, weights: np.ndarray, scratch: np.ndarray, scores: np.ndarray
) -> None:
    """Add weightsᵀ·features to `scores`, whose rows are padded to whole tiles.

    `weights` is (tiles, features, TILE_ROWS). `scratch` comes from `scoring_scratch`.
    """
    count, width = features.shape
    group_stride = _DEPTH + 1  # Odd, so that the groups spread over the cache's sets.
    block, products = pointer(scratch), advance(pointer(scratch), group_stride * width)
    for first in range(0, count, _DEPTH):
        depth, packed = min(_DEPTH, count - first), advance(pointer(features), first * width)
        for lane in range(0, width, _PAIR):
            lanes, inputs = min(_PAIR, width - lane), advance(block, lane * group_stride)
            for row in range(depth):
                for at in range(0, lanes, LANES):
                    prefetch(packed, (_DEPTH + row) * width + lane + at)
                    store(inputs, row * lanes + at, load(packed, row * width + lane + at))
            for tile in range(len(weights)):
                column = advance(pointer(weights), (tile * count + first) * TILE_ROWS)
                if lanes == _PAIR:
                    multiply_pair(column, (1, TILE_ROWS), inputs, _PAIR, depth, products, _PAIR)
                else:
                    multiply_tile(column, inputs, LANES, depth, products, LANES)
                for at in range(0, lanes, LANES):
                    out = advance(pointer(scores), tile * TILE_ROWS * width + lane + at)
                    for row in range(TILE_ROWS):
                        total = load(out, row * width) + load(products, row * lanes + at)
                        store(out, row * width, total)


@subroutine
def dot_tile(rows: Any, stride: int, residuals: Any, outputs: int, width: int, out: Any) -> None:
    """Store the dot products of six rows with each residual, in `out` of shape (6, outputs)."""
    for output in range(0, outputs, OUTPUT_PAIR):
        first, second = advance(residuals, output * width), advance(residuals, (output + 1) * width)
        a0 = a1 = a2 = a3 = a4 = a5 = b0 = b1 = b2 = b3 = b4 = b5 = np.float32(0)
        for i in range(width):
            a, b = first[i], second[i]
            x = rows[i]
            a0, b0 = a0 + x * a, b0 + x * b
            x = rows[stride + i]
            a1, b1 = a1 + x * a, b1 + x * b
            x = rows[2 * stride + i]
            a2, b2 = a2 + x * a, b2 + x * b
            x = rows[3 * stride + i]
            a3, b3 = a3 + x * a, b3 + x * b
            x = rows[4 * stride + i]
            a4, b4 = a4 + x * a, b4 + x * b
            x = rows[5 * stride + i]
            a5, b5 = a5 + x * a, b5 + x * b
        at = advance(out, output)
        at[0], at[outputs], at[2 * outputs] = a0, a1, a2
        at[3 * outputs], at[4 * outputs], at[5 * outputs] = a3, a4, a5
        at = advance(at, 1)
        at[0], at[outputs], at[2 * outputs] = b0, b1, b2
        at[3 * outputs], at[4 * outputs], at[5 * outputs] = b3, b4, b5


@kernel
def correlate_features(
    features: np.ndarray, residuals: np.ndarray, scratch: np.ndarray, out: np.ndarray
) -> None:
    """Store features·residualsᵀ in `out`, whose rows are padded to whole tiles."""
    count, width = features.shape
    rows, stride, outputs = pointer(scratch), scratch.shape[1], len(residuals)
    for first in range(0, count, TILE_ROWS):
        for row in range(TILE_ROWS):
            packed = advance(pointer(features), min(first + row, count - 1) * width)
            for lane in range(0, width, LANES):
                prefetch(packed, 2 * TILE_ROWS * width + lane)
                store(rows, row * stride + lane, load(packed, lane))
        products = advance(pointer(out), first * outputs)
        dot_tile(rows, stride, pointer(residuals), outputs, width, products)
