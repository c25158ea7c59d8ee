"""Leading eigenvectors, with signs that do not depend on how a machine rounds."""

import numpy as np
from scipy.linalg import eigh


def leading_axes(matrix: np.ndarray, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Give a scatter matrix's `count` largest eigenvalues, descending, and their column vectors."""
    size = len(matrix)
    if count is None or count >= size:
        values, vectors = np.linalg.eigh(matrix)
    else:
        values, vectors = eigh(matrix, subset_by_index=(size - count, size - 1))
    # The largest component would not do, since in symmetric data two of opposite sign tie for it.
    reference = np.sin(np.square(np.arange(1.0, size + 1)))
    vectors = np.where(reference @ vectors < 0, -vectors, vectors)
    return values[::-1].clip(0), np.ascontiguousarray(vectors[:, ::-1])
