"""How well maps find the pixels that masks mark, counted in bounded memory."""

import numpy as np

from patchpool.datasets.masks import marked_pixels
from patchpool.evaluation.curves import area, roc_of_counts
from patchpool.images import resize_pixels

LONGEST_SIDE = 512  # Maps and masks are compared at no more than this.
_BINS, _REACH = 4096, 8  # Of the scores' inverse hyperbolic sine.
_MOST_FALSE_ALARMS = 0.3  # The range of the per-region overlap, as Bergmann et al. set it.


def reduced_mask(mask: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bring a mask (H, W, bands) to a size."""
    marked = marked_pixels(mask)
    shares = resize_pixels(marked[None, ..., None] * np.uint8(255), height, width)[0, ..., 0]
    return shares > shares.max() // 2


def pixel_counts(heat: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Count pixels by falling score: flawed ones, the others, and shares of each flaw."""
    from scipy.ndimage import label

    bins = ((_REACH - np.arcsinh(heat)) * (_BINS / 2 / _REACH)).clip(0, _BINS - 1).astype(np.intp)
    regions = label(mask, np.ones((3, 3)))[0] if mask.any() else mask.astype(np.intp)
    own, flawed = regions[mask], np.bincount(bins[mask], None, _BINS)
    overlap = np.bincount(bins[mask], 1 / np.bincount(own)[own], _BINS)
    return np.array([flawed, np.bincount(bins.ravel(), None, _BINS) - flawed, overlap])


def pixel_metrics(counts: np.ndarray) -> dict[str, float]:
    """Give `pixel_auroc` and `aupro` from the sum of `pixel_counts`, if any pixel is flawed."""
    flawed, others, overlap = counts
    if not (flawed.any() and others.any()):
        return {}
    alarms, overlaps = roc_of_counts(overlap, others)
    early = alarms < _MOST_FALSE_ALARMS
    end = [[_MOST_FALSE_ALARMS], [np.interp(_MOST_FALSE_ALARMS, alarms, overlaps)]]
    return {
        "pixel_auroc": area(roc_of_counts(flawed, others)),
        "aupro": area(np.hstack([[alarms[early], overlaps[early]], end])) / _MOST_FALSE_ALARMS,
    }
