"""How unlike the training images an image is."""

from dataclasses import dataclass

import numpy as np

from patchpool.features.extractor import Extractor, Features

_WATCHED = 96
_RIDGE = 0.05
_FAMILIAR_SHARE = 0.98


@dataclass(frozen=True, eq=False)
class Novelty:
    """A Mahalanobis distance over some normalised features, scaled so that above 1 is unfamiliar.

    Every field is an array, and is stored in the model file under its own name.
    """

    watched: np.ndarray
    projection: np.ndarray

    @classmethod
    def fit(
        cls, normalised: np.ndarray, labels: np.ndarray | None, _: Extractor, features: Features
    ) -> "Novelty":
        """Learn from the normalised features (n, features) of some training images."""
        watched = np.unique(np.linspace(0, len(features) - 1, _WATCHED).astype(np.int32))
        seen = normalised[:, watched]
        values, vectors = np.linalg.eigh(seen.T @ seen / len(seen))
        projection = vectors / np.sqrt(values + _RIDGE)
        limit = np.quantile(np.linalg.norm(seen @ projection, axis=1), _FAMILIAR_SHARE) + 1e-6
        return cls(watched, (projection / limit).astype(np.float32))

    def distances(self, pooled: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Measure features (n, features), given the batch norm's `affine()`."""
        seen = pooled[:, self.watched] * scale[self.watched] + shift[self.watched]
        return np.linalg.norm(seen @ self.projection, axis=1)
