"""From a map to boxes and a mask, in an image's own pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from patchpool.images import PixelFormat

MOST_BOXES = 20
_FINEST = 192  # The side at which a map's regions are traced.


class Box(NamedTuple):
    """Pixels from the top left. `right` and `bottom` are excluded."""

    left: int
    top: int
    right: int
    bottom: int


def resized(
    values: np.ndarray, height: int, width: int, how: Image.Resampling = Image.Resampling.BILINEAR
) -> np.ndarray:
    """Resize a map, as float32."""
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize((width, height), how))


@dataclass(frozen=True)
class Placement:
    """Where a model's working image lies in an image of `size`. It may reach past the edges."""

    size: tuple[int, int]
    extent: Box

    @classmethod
    def of(cls, pixel_format: PixelFormat, height: int, width: int) -> "Placement":
        """Allow for the format's crop or frame."""
        rows, columns = pixel_format.window(height, width)
        extent = Box(columns.start, rows.start, columns.stop, rows.stop)
        if frame := pixel_format.frame:
            scale = max(height / frame[0], width / frame[1], 1)
            top, left = (
                round((side - scale * own) / 2)
                for side, own in zip((height, width), frame, strict=True)
            )
            extent = Box(left, top, width - left, height - top)
        return cls((height, width), extent)

    def laid(self, values: np.ndarray, outside: float, *, blend: bool = True) -> np.ndarray:
        """Stretch a map over the image: float32, at the image's own size."""
        how = Image.Resampling.BILINEAR if blend else Image.Resampling.NEAREST
        left, top, right, bottom = self.extent
        laid = np.full(self.size, outside, np.float32)
        stretched = resized(values, bottom - top, right - left, how)[
            max(-top, 0) :, max(-left, 0) :
        ]
        window = laid[max(top, 0) : bottom, max(left, 0) : right]
        window[...] = stretched[: len(window), : window.shape[1]]
        return laid

    def box(self, rows: slice, columns: slice, shape: tuple[int, ...]) -> Box:
        """Bring a window of a map of this `shape` to the image's pixels."""
        corner, sides = np.array(self.extent[:2]), np.subtract(self.extent[2:], self.extent[:2])
        edges = (
            corner
            + np.array([[columns.start, rows.start], [columns.stop, rows.stop]])
            * sides
            / shape[::-1]
        )
        start = np.floor(edges[0]).clip(0, np.subtract(self.size[::-1], 1))
        return Box(
            *np.r_[start, np.ceil(edges[1]).clip(start + 1, self.size[::-1])].astype(int).tolist()
        )


def find_regions(
    heat: np.ndarray, ground: float, least_peak: float, placement: Placement
) -> list[Box]:
    """Trace each peak of `heat` that reaches `least_peak`, to halfway down to the `ground`.

    Gives their boxes, the highest peak's first.
    """
    from scipy import ndimage

    factor = max(_FINEST // max(heat.shape), 1) | 1  # Odd, so that every peak keeps its height.
    fine = resized(heat - ground, factor * heat.shape[0], factor * heat.shape[1])
    least = min(least_peak - ground, fine.max())
    inside = fine >= min(least / 2, least)
    for _ in range(2):  # Find the hills, and then what is left of them above half their heights.
        labels, count = ndimage.label(inside, np.ones((3, 3)))
        peaks = ndimage.maximum(fine, labels, np.arange(1, count + 1))
        inside &= fine >= np.minimum(peaks / 2, peaks)[labels - 1]
    order, windows = np.argsort(-peaks, kind="stable")[:MOST_BOXES], ndimage.find_objects(labels)
    kept = order[peaks[order] >= least]
    return [placement.box(windows[at][0], windows[at][1], fine.shape) for at in kept]
