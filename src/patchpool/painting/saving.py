"""From a painted folder to an ordinary segmenter, by the same training as any masks have."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.legend import UNLABELLED
from patchpool.datasets.legend.legend import value_text
from patchpool.datasets.legend.names import SavedNames
from patchpool.errors import DataError
from patchpool.images.entries import FileEntry
from patchpool.model.outlining import Segmenter
from patchpool.painting.classes import Classes
from patchpool.painting.collage import Collage
from patchpool.painting.strokes import Strokes
from patchpool.painting.windows import in_windows
from patchpool.progress import Caution
from patchpool.segmentation.crops import Crops
from patchpool.segmentation.holding_out import choose_units
from patchpool.segmentation.pipeline import train_segmenter
from patchpool.shards import Executor
from patchpool.training.options import SegmenterOptions

STROKES_ONLY = (
    "The estimate comes from the painted pixels of images that the model had not seen. Strokes are "
    "not whole images: they miss most edges, and corrections lie where the model was wrong. So "
    "whole images may score higher or lower."
)
NO_ESTIMATE = (
    "There is no estimate, which needs an image to hold out. Paint each class on two or more "
    "images."
)


def _with_classes(options: SegmenterOptions, classes: Classes) -> SegmenterOptions:
    """Name the classes that the masks turn out to hold. Masks with other values get no names."""
    slots = (classes.slots[at] for at in classes.order)
    return replace(options, classes=SavedNames(f"{value_text(s.value)}={s.name}" for s in slots))


def as_painted(data: Dataset, options: SegmenterOptions) -> tuple[Dataset, SegmenterOptions]:
    """Prepare any painted folder for training: cut up its large images, and name its classes."""
    first = data.labels[0] if len(data.labels) else None
    above = Path(first.path).parents if isinstance(first, FileEntry) else ()
    if (classes := next(filter(None, map(Classes.read, above)), None)) is None:
        return data, options
    if not options.classes and options.unlabelled is None:
        options = _with_classes(options, classes)
    return in_windows(data), options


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
    options = replace(_with_classes(options, classes), holdout=None if can_spare else 0)
    data = in_windows(data)
    is_full = all(map(_is_full, strokes))
    model = train_segmenter(
        data.images,
        data.labels,
        options,
        executor,
        groups=data.groups,
        cropping=Crops if is_full else Collage,
    ).model
    # Blocks are held out as a last resort, and the model has seen their images' other strokes.
    expected = own if (own := model.record.expected) and not own["blocks"] else None
    notes = [NO_ESTIMATE] if not expected else [STROKES_ONLY] * (not is_full)
    warnings = [*model.record.warnings, *map(Caution, notes)]
    return replace(model, record=replace(model.record, expected=expected, warnings=warnings))


def _is_full(strokes: Strokes) -> bool:
    """Whether nearly all of an image is labelled."""
    labelled = sum(np.count_nonzero(strokes.at(place) != UNLABELLED) for place in strokes.cells)
    return bool(labelled > 0.9 * strokes.size[0] * strokes.size[1])
