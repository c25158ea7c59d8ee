"""What a detector finds in an image."""

import zlib
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from patchpool.images.objects import Measured, PixelSize, measure_objects
from patchpool.images.placement import MOST_BOXES, Box, Placement
from patchpool.tasks.anomalies.regions import find_hills

# What each of the frame check's measures shows when it is high.
FAULTS = ("blank", "dark", "bright", "blurred", "blurred", "blurred", "moved")
# In place of "blurred", for a sharp frame whose coarse detail has risen, as a broad flaw makes it.
PATCHY = "patchy"
REASONS = (None, *FAULTS, PATCHY)
# The score of an unfamiliar frame. Every threshold is lower, so whatever compares them rejects it.
UNFAMILIAR_SCORE = 10_000.0


def familiar(scores: np.ndarray) -> np.ndarray:
    """Mark the scores that are measurements, and not the verdict on a frame."""
    return scores < UNFAMILIAR_SCORE


def fault_text(reason: str) -> str:
    """Word one of the `REASONS`."""
    known = {"moved": "the subject or the camera has moved", "blank": "the frame is blank"}
    known[PATCHY] = "the frame is sharp, but has a broad flaw or pattern"
    return known.get(reason, f"the frame is too {reason}")


@dataclass(frozen=True, eq=False)
class Finding:
    """One image's `score`, the detector's `threshold`, and any `reason` to distrust the frame.

    `cells` is the coarse map, which is the high `cell_scores` blurred.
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

    @property
    def flaws(self) -> list[Measured]:
        """Each flaw's box, centre, area, length and score, the worst first."""
        return self._outlined[0] if self.anomalous else []

    @property
    def boxes(self) -> list[Box]:
        """A box round each of the worst flaws, in that order. A part that passes has none."""
        return [flaw.box for flaw in self.flaws[:MOST_BOXES]]

    @property
    def mask(self) -> np.ndarray:
        """The flaws' pixels: booleans, at the image's own size."""
        if not self.anomalous:
            return np.zeros(self.placement.size, bool)
        height, width = self.placement.size
        bits = np.frombuffer(zlib.decompress(self._outlined[1]), np.uint8)
        return np.unpackbits(bits.reshape(height, -1), 1, width).view(bool)

    @cached_property
    def _outlined(self) -> tuple[list[Measured], bytes]:
        """The flaws, and their mask compressed, since a whole run of findings is kept."""
        hills = find_hills(self.cell_scores, self.threshold)
        labels = self.placement.laid(hills.labels, 0, blend=False).astype(np.int32)
        scores = self.placement.laid(self.cell_scores, -np.inf)
        # In a small image, no pixel may fall near enough to a peak to reach its level.
        where, highest = labels > 0, np.full(len(hills.peaks) + 1, -np.inf, np.float32)
        np.maximum.at(highest, own := labels[where], reached := scores[where])
        labels[where] = hills._replace(levels=hills.levels.clip(max=highest[1:])).cut(own, reached)
        mask = zlib.compress(np.packbits(labels > 0, 1).tobytes(), 1)
        return measure_objects(labels, hills.peaks, self.pixel_size), mask
