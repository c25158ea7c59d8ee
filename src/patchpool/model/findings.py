"""What a detector finds in each image."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from patchpool.images import Images
from patchpool.images.batches import Rows, map_pixels
from patchpool.model.boxes import Box, Placement, find_regions
from patchpool.model.detector import Detector
from patchpool.shards import Executor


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


def findings_of(detector: Detector, rows: Rows) -> list[Finding | str]:
    """Read the rows that a detector gave. An image that failed gives the reason instead."""
    assert rows.sizes is not None
    return [
        rows.failures.get(at)
        or Finding(
            float(row[0]),
            detector.task.limit,
            row[1:].reshape(detector.grid),
            Placement.of(detector.pixel_format, *size),
        )
        for at, (row, size) in enumerate(zip(rows.values, rows.sizes.tolist(), strict=True))
    ]


def stream_findings(
    detector: Detector, images: Images, executor: Executor
) -> Iterator[list[Finding | str]]:
    """Yield `findings_of` successive runs of `images`."""
    runs = map_pixels(detector, images, detector.pixel_format, executor, "Predicting")
    return (findings_of(detector, rows) for rows in runs)
