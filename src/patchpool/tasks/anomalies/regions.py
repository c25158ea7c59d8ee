"""From the cells' scores to the flaws: which there are, and how far each reaches.

A flaw raises the scores well beyond its edge, and the more so the plainer it is. So each *hill* of
joined cells is cut at a level of its own.
"""

from typing import NamedTuple

import numpy as np

from patchpool.images.placement import resized

FOOT = 0.45  # Of the way from the mean score to the threshold. A hill is the cells above it.
# A hill is cut at a share of its peak: `CUT`, less `BREADTH` times the share that is left of the
# peak on the blurred map. So a speck keeps only its top, and a wide flaw most of its hill.
CUT, BREADTH, CUTS = 0.97, 0.5, (0.56, 0.85)
PLAIN = 3  # Times the way to the threshold. No level is higher, as far as the `CUTS` allow.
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


def find_hills(cells: np.ndarray, heat: np.ndarray, threshold: float) -> Hills:
    """Find the hills of `cells` that rise above the threshold. `heat` is the same map, blurred."""
    from scipy import ndimage

    ground = min(float(cells.mean()), threshold)
    labels, count = ndimage.label(cells > ground + FOOT * (threshold - ground), np.ones((3, 3)))
    peaks, broad = np.full((2, count + 1), ground)
    np.maximum.at(peaks, labels, cells)
    np.maximum.at(broad, labels, heat)
    peaks, heights = peaks[1:], peaks[1:] - ground
    levels = (CUT * heights - BREADTH * (broad[1:] - ground)).clip(max=PLAIN * (threshold - ground))
    levels = ground + levels.clip(*np.outer(CUTS, heights))
    order = np.argsort(-peaks, kind="stable")
    return Hills(labels, peaks, levels).take(order[peaks[order] > threshold])


def without_specks(
    cells: np.ndarray, heat: np.ndarray, threshold: float, least_area: float
) -> np.ndarray:
    """Level every hill whose flaw covers fewer cells than `least_area`."""
    hills = find_hills(cells, heat, threshold)
    specks = (hills.areas(cells) < least_area) & (np.arange(len(hills.peaks)) < MOST_SPECKS)
    small = np.r_[False, specks][hills.labels]
    return np.where(small, min(cells.mean(), threshold), cells)
