"""Training on a large image by the windows that its mask labels."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.legend import UNLABELLED
from patchpool.errors import DataError, PatchPoolError
from patchpool.images.collection import ListedImages
from patchpool.images.entries import Entry
from patchpool.images.picture import Draft, Picture, upright_picture
from patchpool.images.windows import Window
from patchpool.messages import naming
from patchpool.painting.large import (
    Excerpt,
    labelled_squares,
    large_mask,
    large_size,
    large_tiff,
    square,
)

_SIDE, _MARGIN = 512, 48


@dataclass(slots=True)
class _MaskWindow:
    """The labels of one square of a large mask, in a margin that has none."""

    name: str
    source: Entry
    window: Window
    margins: list[tuple[int, int]]

    def picture(self, draft: Draft | None = None) -> Picture:
        with large_tiff(self.source) as tiff:
            if tiff is None:
                raise DataError("it has changed since it was opened")
            values = tiff.read(self.window)[..., 0]
        return upright_picture(np.pad(values, self.margins, constant_values=UNLABELLED))


def mask_windows(mask: Entry) -> list[tuple[Window, Entry]] | None:
    """Cut a large mask into the windows that hold labels. Any other gives None."""
    with naming(mask.name), large_mask(mask) as tiff:
        if tiff is None:
            return None
        found: list[tuple[Window, Entry]] = []
        for place, _ in labelled_squares(tiff, _SIDE):
            own, seen = (square(*place, _SIDE, tiff.size, margin) for margin in (0, _MARGIN))
            margins = [(a.start - b.start, b.stop - a.stop) for a, b in zip(own, seen, strict=True)]
            found.append((seen, _MaskWindow(mask.name, mask, own, margins)))
        return found


def in_windows(data: Dataset) -> Dataset:
    """Replace each large image by the windows that its mask labels. They stay one group."""
    images, masks, rows = list[Entry](), list[Entry](), list[int]()
    for row, (image, mask) in enumerate(zip(data.images.entries(), data.labels, strict=True)):
        pairs = [(image, mask)]
        with suppress(PatchPoolError):  # Training reports it, with any others.
            if large_size(mask) == large_size(image) and (windows := mask_windows(mask)):
                pairs = [
                    (Excerpt(f"{image.name} at {at[1].start},{at[0].start}", image, [at]), own)
                    for at, own in windows
                ]
        images += [each for each, _ in pairs]
        masks += [each for _, each in pairs]
        rows += [row] * len(pairs)
    if not any(isinstance(each, Excerpt) for each in images):
        return data
    groups = (np.array(data.images.names) if data.groups is None else data.groups)[rows]
    listed = ListedImages(images).in_range(data.images.input_range)
    return replace(data, images=listed, labels=np.fromiter(masks, object), groups=groups)
