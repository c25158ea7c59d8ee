"""From a painted folder to an ordinary segmenter, by the same training as any masks have."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.legend import UNLABELLED
from patchpool.datasets.legend.legend import value_text
from patchpool.errors import DataError, PatchPoolError
from patchpool.images.collection import ListedImages
from patchpool.images.entries import Entry
from patchpool.images.picture import Draft, Picture, upright_picture
from patchpool.messages import naming
from patchpool.model.outlining import Segmenter
from patchpool.painting.classes import Classes
from patchpool.painting.large import Excerpt, labelled_squares, large_size, large_tiff, square
from patchpool.painting.mask_files import read_mask
from patchpool.painting.strokes import Strokes
from patchpool.progress import Caution
from patchpool.scenes.tiling import Window
from patchpool.segmentation.holding_out import choose_units
from patchpool.segmentation.pipeline import train_segmenter
from patchpool.shards import Executor
from patchpool.training.options import SegmenterOptions

_SIDE, _MARGIN = 512, 48
STROKES_ONLY = (
    "The estimate comes from the painted pixels of images that the model had not seen. Strokes are "
    "not whole images: they miss most edges, and corrections lie where the model was wrong. So "
    "whole images may score higher or lower."
)
NO_ESTIMATE = (
    "There is no estimate, which needs an image to hold out. Paint each class on two or more "
    "images."
)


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
    with naming(mask.name), large_tiff(mask) as tiff:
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
            if (size := large_size(mask)) and size == large_size(image):
                pairs = [
                    (Excerpt(f"{image.name} at {at[1].start},{at[0].start}", image, [at]), own)
                    for at, own in mask_windows(mask) or ()
                ]
        images += [each for each, _ in pairs]
        masks += [each for _, each in pairs]
        rows += [row] * len(pairs)
    if not any(isinstance(each, Excerpt) for each in images):
        return data
    groups = (np.array(data.images.names) if data.groups is None else data.groups)[rows]
    listed = ListedImages(images).in_range(data.images.input_range)
    return replace(data, images=listed, labels=np.fromiter(masks, object), groups=groups)


def _with_classes(
    options: SegmenterOptions, classes: Classes, masks: list[Strokes]
) -> SegmenterOptions:
    """Name the classes that the masks hold, unless the user has."""
    used = sorted(set[int]().union(*(each.classes for each in masks)) & set(classes.order))
    names = [f"{value_text(classes.slots[at].value)}={classes.slots[at].name}" for at in used]
    return replace(options, classes=options.classes or names or None)


def named_as_painted(options: SegmenterOptions, folder: Path, data: Dataset) -> SegmenterOptions:
    """Give `train --segment` the names that a folder's classes were painted under, if any."""
    if options.classes or options.unlabelled is not None or not folder.is_dir():
        return options
    if (classes := Classes.read(folder)) is None:
        return options
    masks = []
    for mask in data.labels:
        with suppress(PatchPoolError):
            masks.append(read_mask(mask, classes.legend))
    return _with_classes(options, classes, masks)


def learn(
    data: Dataset,
    strokes: list[Strokes],
    classes: Classes,
    options: SegmenterOptions,
    executor: Executor,
) -> Segmenter:
    """Train on images with their masks, whose `strokes` are given. Hold out only whole images."""
    held = np.array([[at in each.classes for at in classes.order] for each in strokes], int)
    if not held.size or np.count_nonzero(held.any(axis=0)) < 2:
        raise DataError("A model needs strokes of two or more classes")
    can_spare = choose_units(held, np.zeros(len(held)), 0.5, np.random.default_rng(0))
    options = replace(_with_classes(options, classes, strokes), holdout=None if can_spare else 0)
    data = in_windows(data)
    model = train_segmenter(data.images, data.labels, options, executor, groups=data.groups).model
    # Blocks are held out as a last resort, and the model has seen their images' other strokes.
    expected = own if (own := model.record.expected) and not own["blocks"] else None
    notes = [NO_ESTIMATE] if not expected else [STROKES_ONLY] * (not all(map(_is_full, strokes)))
    warnings = [*model.record.warnings, *map(Caution, notes)]
    return replace(model, record=replace(model.record, expected=expected, warnings=warnings))


def _is_full(strokes: Strokes) -> bool:
    """Whether nearly all of an image is labelled."""
    labelled = sum(np.count_nonzero(strokes.at(place) != UNLABELLED) for place in strokes.cells)
    return bool(labelled > 0.9 * strokes.size[0] * strokes.size[1])
