"""Enlarging and blurring small maps by products of matrices, which a graph can do too."""

from functools import lru_cache

import numpy as np


@lru_cache(maxsize=64)
def spreading(cells: int, repeat: int, blur: float) -> np.ndarray:
    """The matrix (cells·repeat, cells) that repeats a line's values, and then blurs them."""
    steps = np.arange(cells * repeat)
    weights = np.exp(-np.square((steps[:, None] - steps) / max(blur, 0.01)) / 2)
    weights = (weights * (weights > 1e-6)).reshape(len(steps), cells, repeat).sum(axis=2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def spread_out(values: np.ndarray, repeat: int, blur: float) -> np.ndarray:
    """Apply `spreading` to both axes of a map (rows, columns), or (rows, columns, channels)."""
    down, across = (spreading(side, repeat, blur) for side in values.shape[:2])
    tall = (down @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
    return np.asarray(tall @ across.T if values.ndim == 2 else across @ tall)
