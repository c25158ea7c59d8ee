"""What every embedding does first: project an image's pooled features on a few axes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from patchpool.features.encoder import Encoder


def unit_length(points: np.ndarray) -> np.ndarray:
    """Scale each row to a length of one. A row of zeros stays so."""
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + np.float32(1e-12))


def numbered(prefix: str, count: int) -> list[str]:
    """Name some columns."""
    return [f"{prefix}{at}" for at in range(count)]


@dataclass(frozen=True, eq=False)
class Embedding(ABC):
    """An image's *point* is its features, less their `mean`, on the `axes`, at unit length.

    Its embedding is the point, then a few columns that draw images of one kind together.
    """

    encoder: Encoder
    mean: np.ndarray
    axes: np.ndarray | csr_array

    def points(self, pooled: np.ndarray) -> np.ndarray:
        """Place features (images, features)."""
        # In C's order, so that each row's length is summed alike in any batch.
        return unit_length(np.ascontiguousarray((pooled - self.mean) @ self.axes))

    def embed(self, pixels: np.ndarray) -> np.ndarray:
        """Give float32 (images, columns) for loaded images."""
        pooled = self.encoder(pixels)
        points = self.points(pooled)
        return np.hstack([points, self._further(pixels, pooled, points)], dtype=np.float32)

    @property
    def names(self) -> list[str]:
        """Each column's name."""
        return numbered("look", self.axes.shape[1]) + self._further_names()

    @abstractmethod
    def _further(
        self, pixels: np.ndarray, pooled: np.ndarray, points: np.ndarray
    ) -> np.ndarray: ...

    @abstractmethod
    def _further_names(self) -> list[str]: ...
