"""How well maps find the pixels that masks mark, counted in bounded memory."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from patchpool.datasets.masks import marked_pixels
from patchpool.images import resize_pixels
from patchpool.images.entries import Entry
from patchpool.images.placement import Box, Placement
from patchpool.messages import counted, naming, some_of
from patchpool.stats.curves import area, roc_of_counts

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


def image_counts(cells: np.ndarray, placement: Placement, entry: Entry | None) -> np.ndarray:
    """Give `pixel_counts` for one image's map, beside its mask or else beside no flaw."""
    scale = min(LONGEST_SIDE / max(placement.size), 1)
    height, width = (max(round(side * scale), 1) for side in placement.size)
    mask = np.zeros((height, width), bool)
    if entry is not None:
        with naming(entry.name):
            mask = reduced_mask(entry.picture().flattened(backdrop=0), height, width)
    left, top, right, bottom = (round(edge * scale) for edge in placement.extent)
    extent = Box(left, top, max(right, left + 1), max(bottom, top + 1))
    return pixel_counts(Placement((height, width), extent).laid(cells, cells.min()), mask)


def masks_by_row(
    names: Sequence[str], flawed: np.ndarray, paired: dict[str, Entry]
) -> tuple[dict[int, Entry | None], list[str]]:
    """List the images whose pixels can be scored, and warn of flawed ones with no mask."""
    rows = np.flatnonzero(flawed).tolist()
    own = {row: paired[names[row]] for row in rows if names[row] in paired}
    claims = Counter(entry.name for entry in own.values())
    masks = {row: entry for row, entry in own.items() if claims[entry.name] == 1}
    left = [names[row] for row in rows if row not in masks]
    warning = (
        f"Pixels are not scored in {counted(len(left), 'flawed image')} with no mask of its own: "
        f"{some_of(left)}. Name each mask as its image, in a folder named as its class."
    )
    good = dict.fromkeys(np.flatnonzero(flawed == 0).tolist() if masks else ())
    return {**good, **masks}, [warning] * bool(paired and left)
