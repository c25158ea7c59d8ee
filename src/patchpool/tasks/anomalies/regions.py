"""From the cells' scores to the flaws: which there are, and how far each reaches.

A flaw raises the scores well beyond its edge, and the more so the plainer it is. So each *hill* of
joined cells is cut at a level of its own.
"""

from typing import NamedTuple

import numpy as np

from patchpool.features.spreading import spread_out
from patchpool.images.placement import resized

FOOT = 0.45  # Of the threshold's height. A hill is the cells above it.
# A hill is cut at `CUT` of its height plus `MARGIN` of the threshold's, less the height that is
# left of it when blurred over `BREADTH` cells. So a speck keeps only its top, and a wide flaw most
# of its hill. `CUTS` are the least and greatest shares of its height.
CUT, MARGIN, BREADTH, CUTS = 0.75, 0.2, 5.0, (FOOT, 0.85)
MOST_SPECKS = 16  # A part with more is rejected, however small they are.
FINER = 3  # Areas are counted on a grid so much finer. It is odd, so that peaks keep their height.


class Hills(NamedTuple):
    """`labels` numbers hills from 1, the highest first. Each has a peak, and a level to cut at."""

    labels: np.ndarray
    peaks: np.ndarray
    levels: np.ndarray

    def cut(self, labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Keep the `labels` whose `scores` reach their hill's level. Both may be enlarged."""
        return labels * (scores >= np.r_[np.inf, self.levels].astype(np.float32)[labels])

    def areas(self, cells: np.ndarray) -> np.ndarray:
        """Give the area of each hill's flaw, in cells."""
        labels = self.labels.repeat(FINER, axis=0).repeat(FINER, axis=1)
        inside = self.cut(labels, resized(cells, *labels.shape))
        return np.bincount(inside.ravel(), minlength=len(self.peaks) + 1)[1:] / FINER**2

    def take(self, kept: np.ndarray) -> "Hills":
        """Select hills by their positions, and number them again."""
        numbers = np.zeros(len(self.peaks) + 1, np.int32)
        numbers[kept + 1] = np.arange(len(kept)) + 1
        return Hills(numbers[self.labels], self.peaks[kept], self.levels[kept])


def find_hills(cells: np.ndarray, threshold: float) -> Hills:
    """Find the hills of `cells` that rise above the threshold."""
    from scipy import ndimage

    ground = min(threshold, 0.0)  # Heights are measured from here.
    labels, count = ndimage.label(cells > ground + FOOT * (threshold - ground), np.ones((3, 3)))
    peaks, broad = np.full((2, count + 1), ground)
    np.maximum.at(peaks, labels, cells)
    np.maximum.at(broad, labels, spread_out(cells.clip(ground), 1, BREADTH))
    peaks, heights = peaks[1:], peaks[1:] - ground
    levels = CUT * heights + MARGIN * (threshold - ground) - (broad[1:] - ground)
    levels = ground + levels.clip(*np.outer(CUTS, heights))
    order = np.argsort(-peaks, kind="stable")
    return Hills(labels, peaks, levels).take(order[peaks[order] > threshold])


def without_specks(cells: np.ndarray, threshold: float, least_area: float) -> np.ndarray:
    """Level every hill whose flaw covers fewer cells than `least_area`."""
    hills = find_hills(cells, threshold)
    specks = (hills.areas(cells) < least_area) & (np.arange(len(hills.peaks)) < MOST_SPECKS)
    small = np.r_[False, specks][hills.labels]
    return np.where(small, min(cells.mean(), threshold), cells)
