"""Decoding and checking the images and their labels, and finding the copies among them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets.copies import Known, find_copies, joined
from patchpool.datasets.image_set import ImageSet
from patchpool.images import Images, PixelFormat, survey
from patchpool.images.batches import SKIPPING_ADVICE, refuse_unreadable
from patchpool.images.collection import ArrayImages
from patchpool.messages import counted, some_of
from patchpool.shards import Executor
from patchpool.tasks.choice import targets_for
from patchpool.tasks.targets import Targets, checked_weights, one_each
from patchpool.training.options import DetectorOptions, Options
from patchpool.training.sizes import first_size
from patchpool.training.splits import Split

_MOST_COMPARED = 500
_SAME_PICTURE = 0.15  # The largest difference, as a share of the contrast, that saving again makes.
DEFAULT_SAMPLE = 64_000
_NUMBER = re.compile(r"\d+")


def find_units(
    images: ImageSet, signatures: np.ndarray, targets: Targets, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Number the sets of images that are copies or share a group, and the sets of copies alone."""
    usable, copies = np.flatnonzero(targets.weights > 0), -1 - np.arange(len(images))
    described = images.fingerprints, signatures, targets.strata
    copies[usable] = find_copies(
        Known(*(part[usable] for part in described)), images.executor.threads
    )
    if len(sizes := (sizes := np.bincount(copies[usable]))[sizes > 1]):
        progress.note(
            f"Found {sizes.sum():,} images that are copies or near copies, in "
            f"{counted(len(sizes), 'set')}. Each set stays on one side of every split."
        )
    if len(pairs := conflicting_pairs(images, targets, copies)):
        named = [" and ".join(dict.fromkeys(images.source.take(pair).names)) for pair in pairs]
        progress.warn(
            f"The same image has two labels, in {counted(len(named), 'case')}: {some_of(named)}. "
            "Remove or correct the wrong label of each, and train again."
        )
    units = joined(copies) if groups is None else joined(copies, groups.astype(str))
    return units, copies


def conflicting_pairs(images: ImageSet, targets: Targets, copies: np.ndarray) -> np.ndarray:
    """Find identical pictures with two labels: (pairs, 2). Near copies may differ."""
    pairs = np.empty((0, 2), int)
    for keys in (np.where(copies < 0, copies, (images.fingerprints >> 1).astype(np.int64)), copies):
        _, firsts, own = np.unique(keys, return_index=True, return_inverse=True)
        later = np.flatnonzero(targets.differ(firsts[own]))
        pairs = np.r_[pairs, np.c_[firsts[own][later], later][~np.isin(later, pairs[:, 1])]]
    same = np.equal(*images.fingerprints[pairs].T)
    if len(doubtful := np.flatnonzero(~same)[:_MOST_COMPARED]):
        rows, places = np.unique(pairs[doubtful], return_inverse=True)
        pixels = images.fetch(rows)
        same[doubtful] = [
            np.abs(np.subtract(*pair, dtype=float)).max()
            <= _SAME_PICTURE * np.ptp(pair.astype(float))
            for pair in (pixels[own] for own in places.reshape(-1, 2))
        ]
    return pairs[same]


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Decoded images, what they show, and which of them are held out."""

    images: ImageSet
    targets: Targets
    split: Split
    signatures: np.ndarray
    copies: np.ndarray  # Copies and near copies have one number.
    positions: np.ndarray  # Where the caller had each image.
    verified: np.ndarray  # The labels that a model may be scored against.
    grouped: bool  # Whether the caller gave groups.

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
        chosen = self.split.pick(limit)
        if announce:
            progress.note(f"Selecting features on {len(chosen):,} images, then fitting on all.")
        return TrainingSet(
            self.images.reloaded(self.images.pixel_format, chosen),
            self.targets.take(chosen),
            self.split.take(chosen),
            self.signatures[chosen],
            self.copies[chosen],
            self.positions[chosen],
            self.verified[chosen],
            self.grouped,
        )


def in_order(images: Images, labels: np.ndarray) -> np.ndarray:
    """Sort files by name, with numbers by value, so that the order of a table's rows cannot matter.

    The rows of an array have no names but their places, and so stay where they are.
    """
    if isinstance(images, ArrayImages):
        return np.arange(len(images))
    keys = [
        (_NUMBER.sub(lambda digits: digits[0].zfill(20), name), name, label)
        for name, label in zip(images.names, labels.tolist(), strict=True)
    ]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), int)


def decode(
    images: Images,
    options: Options | DetectorOptions,
    executor: Executor,
    working_size: Callable[[PixelFormat], PixelFormat],
) -> ImageSet:
    """Survey the images, and decode them all at the size that is chosen from the typical one."""
    native = survey_aloud(images, options.bands, options.crop)
    loaded = ImageSet.load(executor, images, working_size(native), (native.height, native.width))
    loaded.warn_of_pages()
    skip_or_refuse(loaded.failures, options.skip_unreadable)
    return loaded.admitted()


def survey_aloud(
    images: Images,
    bands: Sequence[int] | None,
    crop: Sequence[int] | None = None,
    *,
    resized: bool = True,
) -> PixelFormat:
    """Find the format of a typical image, and say what it is."""
    native = survey(images, bands=bands, crop=crop, resized=resized)
    progress.note(f"Typical image: {native} of {native.dtype}.")
    if native.transparent:
        every = ",".join(str(number + 1) for number in range(native.input_bands + 1))
        progress.note(
            f"The last band is taken for transparency. If it is data, pass `bands` {every}."
        )
    return native


def skip_or_refuse(failures: dict[int, str], skip_unreadable: bool) -> None:
    """Refuse any images that failed to load, or else count them in a warning."""
    if not skip_unreadable:
        refuse_unreadable(failures, SKIPPING_ADVICE)
    elif failures:
        progress.warn(
            f"Unreadable images skipped: {len(failures):,}. To list them, train without "
            "`skip_unreadable`."
        )


def load(
    images: Images,
    labels: Any,
    options: Options,
    executor: Executor,
    *,
    regression: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
) -> TrainingSet:
    """Check the labels, decode every image, and find the copies. One skipped gets no weight."""
    count = len(images)
    labels, weights = one_each(labels, count, "labels"), checked_weights(sample_weight, count)
    kind = targets_for(labels, regression)
    order = in_order(images, kind.of(labels, weights, options).values.T)
    groups = None if groups is None else one_each(groups, count, "the groups")[order]
    images = images.take(order) if (np.diff(order) < 0).any() else images
    loaded = decode(images, options, executor, lambda native: first_size(native, options))
    (weights := weights[order])[list(loaded.failures)] = 0
    targets = kind.of(labels[order], checked_weights(weights, count), options)
    signatures = loaded.signatures()
    units, copies = find_units(loaded, signatures, targets, groups)
    split = Split.whole(targets.strata, units, targets.weights > 0, options.seed)
    verified = np.ones(count, bool) if images.verified is None else images.verified
    grouped = groups is not None
    return TrainingSet(loaded, targets, split, signatures, copies, order, verified, grouped)
