"""The pooled encoder: the one path from loaded pixels to a row of features for each image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchpool.features.extractor import Extractor, Features, pool
from patchpool.features.pooling_kernels import lanes_to_rows
from patchpool.images import PixelFormat
from patchpool.simd import LANES, aligned, padded

_BATCH = LANES  # Images whose float32 pixels and cells are held at once.


@dataclass(frozen=True, eq=False)
class Encoder:
    """Scales pixels, codes them with the extractor's banks, and pools the chosen features."""

    pixel_format: PixelFormat
    extractor: Extractor
    features: Features

    map_shape: ClassVar[tuple[int, int]] = (0, 0)  # It gives one row for a whole image.

    @property
    def atoms(self) -> int:
        """How many filters it applies."""
        return self.extractor.atoms

    def describe(self) -> dict[str, object]:
        """Give its part of what `inspect --json` prints."""
        symmetry = self.extractor.banks[0].symmetry
        return {"features": len(self.features), "grid": self.extractor.grid, "symmetry": symmetry}

    @cached_property
    def _plan(self) -> np.ndarray:
        return self.extractor.plan(self.features)

    def _batches(self, pixels: np.ndarray, dtype: type) -> Iterator[tuple[slice, np.ndarray]]:
        for start in range(0, len(pixels), _BATCH):
            batch = slice(start, start + _BATCH)
            working = self.pixel_format.to_working(pixels[batch])
            yield batch, pool(self.extractor.cells(working, dtype), self._plan)

    def lanes(self, pixels: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """Encode (n, H, W, bands) as (features, n padded to whole vectors), packed if uint16."""
        out = aligned((len(self.features), padded(len(pixels))), dtype)
        for batch, features in self._batches(pixels, dtype):
            out[:, batch] = features
        return out

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Encode (n, H, W, bands) as float32 (n, features)."""
        out = aligned((padded(len(pixels)), len(self.features)))
        for batch, features in self._batches(pixels, np.float32):
            lanes_to_rows(features, out[batch])
        return out[: len(pixels)]
