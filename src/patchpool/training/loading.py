"""Decoding and checking the images and their labels, and setting some aside."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets.image_set import ImageSet
from patchpool.errors import DataError, OptionError
from patchpool.images import Images, PixelFormat, survey
from patchpool.images.batches import SKIPPING_ADVICE, refuse_unreadable
from patchpool.model.labels import class_number
from patchpool.shards import Executor
from patchpool.training.options import Options
from patchpool.training.sizes import first_size
from patchpool.training.splits import Split, find_units
from patchpool.training.targets import (
    ClassTargets,
    Targets,
    checked_weights,
    class_targets,
    one_each,
    regression_targets,
)

DEFAULT_SAMPLE = 64_000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Decoded images, what they show, and which of them are held out."""

    images: ImageSet
    targets: Targets
    split: Split

    def resized(self, size: PixelFormat) -> "TrainingSet":
        """The same set at another size. If that means decoding again, this one's pixels go."""
        if size == self.images.pixel_format:
            return self
        self.images.pixels.release()
        images, known = self.images.reloaded(size), self.images.failures
        refuse_unreadable({row: why for row, why in images.failures.items() if row not in known})
        return replace(self, images=images)

    def sample(self, limit: int | None, *, announce: bool = True) -> "TrainingSet":
        """The images to select features on: all, or in a large set some of the learning images."""
        if len(self.images) <= (limit := limit or DEFAULT_SAMPLE):
            return self
        chosen = self.split.pick(limit, self.targets.strata)
        if announce:
            progress.note(f"Selecting features on {len(chosen):,} images, then fitting on all.")
        images = self.images.reloaded(self.images.pixel_format, chosen)
        return TrainingSet(images, self.targets.take(chosen), self.split.take(chosen))


def _targets(
    labels: np.ndarray, weights: np.ndarray, options: Options, regression: bool
) -> Targets:
    if regression:
        if options.positive is not None or options.class_weight is not None:
            raise OptionError("positive, recall and class_weight do not apply to regression")
        return regression_targets(labels, weights)
    targets = class_targets(labels, weights, options.class_weight)
    if options.positive is not None:
        class_number(targets.classes, options.positive)
    return targets


def load(
    images: Images,
    labels: Any,
    options: Options,
    executor: Executor,
    regression: bool = False,
    sample_weight: Any = None,
) -> tuple[ImageSet, Targets]:
    """Check the labels, then decode every image. One that is skipped gets no weight."""
    labels, weights = (
        one_each(labels, len(images), "labels"),
        checked_weights(sample_weight, len(images)),
    )
    targets = _targets(labels, weights, options, regression)
    native = survey(images, bands=options.bands)
    progress.note(f"Typical image: {native} of {native.dtype}.")
    size = first_size(native, options)
    loaded = ImageSet.load(executor, images, size, (native.height, native.width))
    if loaded.failures:
        if not options.skip_unreadable:
            refuse_unreadable(loaded.failures, SKIPPING_ADVICE)
        progress.warn(f"Unreadable images skipped: {len(loaded.failures):,}.")
        weights[list(loaded.failures)] = 0
        targets = _targets(labels, checked_weights(weights, len(images)), options, regression)
    return loaded, targets


def split(images: ImageSet, targets: Targets, groups: Any, options: Options) -> TrainingSet:
    """Hold out some images, keeping copies and `groups` together."""
    groups = None if groups is None else one_each(groups, len(images), "the groups")
    # Skipped images are all blank, which must not join their groups.
    contents = images.fingerprints.copy()
    contents[list(images.failures)] = list(images.failures)
    parts = Split.make(
        find_units(contents, groups),
        targets.strata,
        targets.weights > 0,
        options.holdout,
        options.positive is not None,
        np.random.default_rng(options.seed),
    )
    if isinstance(targets, ClassTargets) and options.positive is not None:
        positive = class_number(targets.classes, options.positive)
        if not (targets.values[parts.held_out] == positive).any():
            raise DataError(
                f"There are too few independent images of {options.positive!r} to hold any out, "
                "so no threshold can be chosen for it"
            )
    if options.holdout != 0 and not parts.held_out.any():
        progress.warn("There are too few independent images to hold any out for an estimate.")
    return TrainingSet(images, targets, parts)
