"""The inner loops of fitting a head, over one shard whose images lie along the vector lanes."""

from typing import Any

import numpy as np

from patchpool.jit import kernel, subroutine, vector_kernel
from patchpool.simd import (
    LANES,
    TILE_ROWS,
    advance,
    load,
    multiply_tile,
    pointer,
    store,
)

FEATURE_BLOCK = 48  # Features unpacked at a time: enough to hide the tile's stores.
OUTPUT_PAIR = 2


@vector_kernel
def score_features(
    features: np.ndarray, weights: np.ndarray, scratch: np.ndarray, scores: np.ndarray
) -> None:
    """Add weightsᵀ·features to `scores`, whose rows are padded to whole tiles.

    `weights` is (tiles, features, TILE_ROWS). `scratch` has FEATURE_BLOCK + 1 rows, and a tile.
    """
    count, width = features.shape
    products = pointer(scratch)
    block = advance(products, TILE_ROWS * LANES)
    group_stride = FEATURE_BLOCK + 1  # Odd, so that the groups spread over the cache's sets.
    for first in range(0, count, FEATURE_BLOCK):
        depth = min(FEATURE_BLOCK, count - first)
        for row in range(depth):
            packed = advance(pointer(features), (first + row) * width)
            for lane in range(0, width, LANES):
                store(block, lane * group_stride + row * LANES, load(packed, lane))
        for lane in range(0, width, LANES):
            for tile in range(len(weights)):
                column = advance(pointer(weights), (tile * count + first) * TILE_ROWS)
                inputs = advance(block, lane * group_stride)
                multiply_tile(column, inputs, LANES, depth, products, LANES)
                out = advance(pointer(scores), tile * TILE_ROWS * width + lane)
                for row in range(TILE_ROWS):
                    store(out, row * width, load(out, row * width) + load(products, row * LANES))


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
                store(rows, row * stride + lane, load(packed, lane))
        products = advance(pointer(out), first * outputs)
        dot_tile(rows, stride, pointer(residuals), outputs, width, products)
