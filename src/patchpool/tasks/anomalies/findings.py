"""What a detector finds in an image."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from patchpool.images.placement import Box, Placement, find_regions


@dataclass(frozen=True, eq=False)
class Finding:
    """One image's `score` and the detector's `threshold`. `cells` is its coarse map."""

    score: float
    threshold: float
    cells: np.ndarray = field(repr=False)
    placement: Placement = field(repr=False)

    @property
    def anomalous(self) -> bool:
        """Whether the part is rejected."""
        return self.score > self.threshold

    @property
    def heat(self) -> np.ndarray:
        """How unusual each pixel is: float32, at the image's own size."""
        return self.placement.laid(self.cells, self.cells.min())

    @property
    def boxes(self) -> list[Box]:
        """A box round each flaw, the worst first. A part that passes has none."""
        return self._regions[0] if self.anomalous else []

    @property
    def mask(self) -> np.ndarray:
        """The flaws' pixels: booleans, at the image's own size."""
        if not self.anomalous:
            return np.zeros(self.placement.size, bool)
        return self.placement.laid(self._regions[1], 0) >= 0.5

    @cached_property
    def _regions(self) -> tuple[list[Box], np.ndarray]:
        # A lower peak counts if it alone would reject the part.
        peak, ground = float(self.cells.max()), float(np.quantile(self.cells, 0.25))
        share = np.clip((self.threshold - ground) / max(self.score - ground, 1e-6), 0, 1)
        return find_regions(self.cells, ground, ground + share * (peak - ground), self.placement)
