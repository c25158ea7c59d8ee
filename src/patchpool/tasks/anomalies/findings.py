"""What a detector finds in an image."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from patchpool.images.objects import Measured, PixelSize, measure_objects
from patchpool.images.placement import MOST_BOXES, Box, Placement
from patchpool.tasks.anomalies.regions import find_hills

REASONS = (None, "blank", "dark", "bright", "blurred", "moved")
# The score of an unfamiliar frame. Every threshold is lower, so whatever compares them rejects it.
UNFAMILIAR_SCORE = 10_000.0


def fault_text(reason: str) -> str:
    """Word one of the `REASONS`."""
    known = {"moved": "the part or the camera has moved", "blank": "the frame is blank"}
    return known.get(reason, f"the frame is too {reason}")


@dataclass(frozen=True, eq=False)
class Finding:
    """One image's `score`, the detector's `threshold`, and any `reason` to distrust the frame.

    `cells` is the coarse map, which is the `cell_scores` blurred.
    """

    score: float
    threshold: float
    reason: str | None
    cells: np.ndarray = field(repr=False)
    cell_scores: np.ndarray = field(repr=False)
    placement: Placement = field(repr=False)
    pixel_size: PixelSize = field(repr=False)

    @property
    def anomalous(self) -> bool:
        """Whether the part is rejected."""
        return self.score > self.threshold

    @property
    def unfamiliar(self) -> bool:
        """Whether the frame is unlike the training frames, which also rejects the part."""
        return self.reason is not None

    @property
    def heat(self) -> np.ndarray:
        """How unusual each pixel is: float32, at the image's own size."""
        return self.placement.laid(self.cells, self.cells.min())

    @cached_property
    def flaws(self) -> list[Measured]:
        """Each flaw's box, centre, area, length and score, the worst first."""
        return measure_objects(*self._numbered(), self.pixel_size) if self.anomalous else []

    @property
    def boxes(self) -> list[Box]:
        """A box round each of the worst flaws, in that order. A part that passes has none."""
        return [flaw.box for flaw in self.flaws[:MOST_BOXES]]

    @property
    def mask(self) -> np.ndarray:
        """The flaws' pixels: booleans, at the image's own size."""
        return self._numbered()[0] > 0 if self.anomalous else np.zeros(self.placement.size, bool)

    def _numbered(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the number of the flaw at each pixel, and the flaws' scores."""
        hills = find_hills(self.cell_scores, self.cells, self.threshold)
        labels = self.placement.laid(hills.labels, 0, blend=False).astype(np.int32)
        scores = self.placement.laid(self.cell_scores, -np.inf)
        # In a small image, no pixel may fall near enough to a peak to reach its level.
        where, highest = labels > 0, np.full(len(hills.peaks) + 1, -np.inf, np.float32)
        np.maximum.at(highest, own := labels[where], reached := scores[where])
        labels[where] = hills._replace(levels=hills.levels.clip(max=highest[1:])).cut(own, reached)
        return labels, hills.peaks
