"""Decoding and checking the images and their labels, and setting some aside."""

from collections.abc import Callable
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
from patchpool.training.class_balance import is_lopsided, rare_classes
from patchpool.training.options import DetectorOptions, Options
from patchpool.training.sizes import first_size
from patchpool.training.splits import Split
from patchpool.training.targets import (
    ClassTargets,
    Targets,
    checked_weights,
    class_targets,
    one_each,
    regression_targets,
)
from patchpool.training.units import find_units

DEFAULT_SAMPLE = 64_000
_SMALL_SET = 2500
_SCARCE_CLASS = 500


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Decoded images, what they show, and which of them are held out."""

    images: ImageSet
    targets: Targets
    split: Split
    signatures: np.ndarray
    copies: np.ndarray  # Copies and near copies have one number.

    @property
    def near_copies(self) -> int:
        """How many images are copies or near copies of others."""
        sizes = np.unique(self.copies, return_counts=True)[1]
        return int(sizes[sizes > 1].sum())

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
        parts = self.targets.take(chosen), self.split.take(chosen), self.signatures[chosen]
        return TrainingSet(images, *parts, self.copies[chosen])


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
    if targets.weighting is None and is_lopsided(targets.images):
        return targets.balanced()
    return targets


def decode(
    images: Images,
    options: Options | DetectorOptions,
    executor: Executor,
    working_size: Callable[[PixelFormat], PixelFormat],
) -> ImageSet:
    """Survey the images, and decode them all at the size that is chosen from the typical one."""
    native = survey(images, bands=options.bands, crop=options.crop)
    progress.note(f"Typical image: {native} of {native.dtype}.")
    if native.transparent:
        every = ",".join(str(number + 1) for number in range(native.input_bands + 1))
        progress.note(
            f"The last band is taken for transparency. If it is data, pass `bands` {every}."
        )
    loaded = ImageSet.load(executor, images, working_size(native), (native.height, native.width))
    loaded.warn_of_pages()
    if loaded.failures:
        if not options.skip_unreadable:
            refuse_unreadable(loaded.failures, SKIPPING_ADVICE)
        progress.warn(
            f"Unreadable images skipped: {len(loaded.failures):,}. To list them, train without "
            "`skip_unreadable`."
        )
    return loaded.admitted()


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
    loaded = decode(images, options, executor, lambda native: first_size(native, options))
    if loaded.failures:
        weights[list(loaded.failures)] = 0
        targets = _targets(labels, checked_weights(weights, len(images)), options, regression)
    return loaded, targets


def _cross_validates(targets: Targets, options: Options) -> bool:
    """Whether a held-out share would be too few images, and every fold can be paid for."""
    usable = targets.weights > 0
    if options.holdout is not None or len(usable) > (options.sample or DEFAULT_SAMPLE):
        return False
    if isinstance(targets, ClassTargets):
        at_stake = rare_classes(targets.images)
        if options.positive is not None:
            at_stake[class_number(targets.classes, options.positive)] = True
        if (targets.images[at_stake] < _SCARCE_CLASS).any():
            return True
    return int(usable.sum()) <= _SMALL_SET and not options.may_graft


def split(
    images: ImageSet,
    targets: Targets,
    groups: Any,
    options: Options,
    *,
    crossed: bool = False,
    verified: np.ndarray | None = None,
) -> TrainingSet:
    """Hold out some images, or plan to cross-validate, keeping copies and `groups` together."""
    groups = None if groups is None else one_each(groups, len(images), "the groups")
    signatures, crossed = images.signatures(), crossed or _cross_validates(targets, options)
    (units, copies), usable = find_units(images, signatures, targets, groups), targets.weights > 0
    parts = Split.make(
        units,
        targets.strata,
        usable,
        0 if crossed else options.holdout,
        options.positive is not None and not crossed,
        np.random.default_rng(options.seed),
    )
    if isinstance(targets, ClassTargets) and options.positive is not None:
        own = usable & (targets.values == class_number(targets.classes, options.positive))
        if not (np.ptp(units[own]) if crossed and own.any() else parts.held_out[own].any()):
            raise too_few_positives(options.positive)
    if verified is not None:
        held_out = parts.held_out & verified
        learning = usable & ~np.isin(units, units[held_out])
        parts = replace(parts, held_out=held_out, learning=learning, verified=verified)
    return TrainingSet(images, targets, replace(parts, crossed=crossed), signatures, copies)


def too_few_positives(positive: Any) -> DataError:
    """The refusal of a recall target that no held-out image can be found for."""
    return DataError(
        f"There are too few independent images of {positive!r} to hold any out, "
        "so no threshold can be chosen for it"
    )
