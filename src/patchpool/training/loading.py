"""Everything before the long work: decoding, checking, splitting and choosing a recipe."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets.image_set import ImageSet
from patchpool.errors import DataError, OptionError
from patchpool.images import Images, PixelFormat, survey
from patchpool.messages import counted
from patchpool.model.labels import class_number
from patchpool.model.prediction import SKIPPING_ADVICE, refuse_unreadable
from patchpool.shards import Executor
from patchpool.training.options import Options
from patchpool.training.search.layouts import STARTING_LAYOUTS
from patchpool.training.search.recipes import (
    BUDGETS,
    Recipe,
    Settings,
    paper_recipe,
    searched_recipe,
    working_sizes,
)
from patchpool.training.search.trials import search_settings
from patchpool.training.splits import Split, find_units
from patchpool.training.targets import (
    Targets,
    checked_weights,
    class_targets,
    one_each,
    regression_targets,
)

DEFAULT_SAMPLE = 64_000
_READ_LARGE_BELOW = 3000  # Images. So few are cheaper to keep large than to decode again.
_SEARCH_IMAGES_PER_CLASS = 8
_MOST_SEARCH_IMAGES = 2000
_SEARCH_VALUES = 2**28


@dataclass(frozen=True, eq=False)
class Prepared:
    """The whole set at its working size, and the sample of it that features are selected on.

    Unless the set is large, `sample` is `whole`. `failures` are the images that were skipped.
    """

    options: Options
    recipe: Recipe
    native: PixelFormat
    whole: ImageSet
    targets: Targets
    split: Split
    sample: ImageSet
    sample_targets: Targets
    sample_split: Split
    failures: dict[int, str]


@dataclass(frozen=True, eq=False)
class _Reader:
    executor: Executor
    images: Images
    native: PixelFormat
    options: Options

    def read(self, size: PixelFormat, indices: np.ndarray | None = None) -> ImageSet:
        images = self.images if indices is None else self.images.take(indices)
        area = self.native.height * self.native.width
        return ImageSet.load(self.executor, images, size, area, self.options.input_range)


def _area(size: PixelFormat) -> int:
    return size.height * size.width


def _describe(size: PixelFormat) -> str:
    return f"{size.width}×{size.height} pixels, {counted(size.bands, 'band')}"


def _make_targets(
    labels: np.ndarray, weights: np.ndarray, options: Options, regression: bool
) -> Targets:
    if regression:
        if options.positive is not None or options.class_weight is not None:
            raise OptionError("positive, recall and class_weight do not apply to regression")
        return regression_targets(labels, weights)
    targets = class_targets(labels, weights, options.class_weight)
    if options.positive is not None:
        class_number(np.unique(labels), options.positive)
    return targets


def _make_split(first: ImageSet, targets: Targets, groups: Any, options: Options) -> Split:
    # Skipped images are all blank, which must not join their groups.
    contents = first.fingerprints.copy()
    contents[list(first.failures)] = list(first.failures)
    split = Split.make(
        find_units(contents, groups),
        targets.strata,
        targets.weights > 0,
        options.holdout,
        options.positive is not None,
        np.random.default_rng(options.seed),
    )
    if targets.classes is not None and options.positive is not None:
        positive = class_number(targets.classes, options.positive)
        if not (targets.values[split.held_out] == positive).any():
            raise DataError(
                f"There are too few independent images of {options.positive!r} to hold any out, "
                "so no threshold can be chosen for it"
            )
    if options.holdout != 0 and not split.held_out.any():
        progress.note("There are too few independent images to hold any out for an estimate.")
    return split


def _search(
    reader: _Reader, first: ImageSet, sizes: list[PixelFormat], targets: Targets, split: Split
) -> Settings:
    options = reader.options
    if options.symmetry and len(sizes) == 1 and options.fixed_pooling:
        return Settings(sizes[0], options.symmetry, ())
    count = max(BUDGETS[options.preset].search_images, _SEARCH_IMAGES_PER_CLASS * targets.outputs)
    affordable = max(_SEARCH_VALUES // (_area(max(sizes, key=_area)) * sizes[0].bands), 200)
    chosen = split.pick(min(count, _MOST_SEARCH_IMAGES, affordable), targets.strata)
    folds = split.take(chosen).folds()
    if len(folds) < 2:
        return Settings(sizes[0], options.symmetry or "none", STARTING_LAYOUTS[3])
    at_hand = first.fetch(chosen)[..., : sizes[0].bands]

    def pixels_for(size: PixelFormat) -> np.ndarray:
        if _area(size) <= _area(first.pixel_format):
            return at_hand
        return reader.read(size, chosen).fetch(np.arange(len(chosen)))

    threads = reader.executor.threads
    return search_settings(pixels_for, sizes, targets.take(chosen), folds, options, threads)


def prepare(
    images: Images,
    labels: Any,
    options: Options,
    executor: Executor,
    regression: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
) -> Prepared:
    """Read and check the images, set some aside, and settle every choice left open."""
    labels = one_each(labels, len(images), "labels")
    groups = None if groups is None else one_each(groups, len(images), "the groups")
    weights = checked_weights(sample_weight, len(images))
    targets = _make_targets(labels, weights, options, regression)
    recipe = paper_recipe(options, regression) if options.preset == "paper" else None
    native = survey(images, bands=options.bands, input_range=options.input_range)
    progress.note(f"Typical image: {_describe(native)} of {native.dtype}.")
    reader, sizes = _Reader(executor, images, native, options), working_sizes(native, options)
    whole = reader.read(max(sizes[: 2 if len(images) < _READ_LARGE_BELOW else 1], key=_area))
    failures = whole.failures
    if failures:
        if not options.skip_unreadable:
            refuse_unreadable(failures, SKIPPING_ADVICE)
        progress.note(f"Skipping {len(failures):,} of the images, which cannot be read.")
        weights[list(failures)] = 0
        targets = _make_targets(labels, checked_weights(weights, len(images)), options, regression)
    if whole.all_grey and native.bands == 3:
        sizes = [size.as_grey() for size in sizes]
    split = _make_split(whole, targets, groups, options)

    size = sizes[0]
    if recipe is None:
        settings = _search(reader, whole, sizes, targets, split)
        count = min(int(np.count_nonzero(split.learning)), options.sample or DEFAULT_SAMPLE)
        size, recipe = settings.pixels, searched_recipe(options, settings, count, regression)
    progress.note(f"Working at {_describe(size)}, with symmetry: {recipe.dictionary.symmetry}.")
    if size != whole.pixel_format:
        whole.pixels.release()
        whole = reader.read(size)
        refuse_unreadable({row: why for row, why in whole.failures.items() if row not in failures})

    prepared = Prepared(
        options, recipe, native, whole, targets, split, whole, targets, split, failures
    )
    if len(images) <= (limit := options.sample or DEFAULT_SAMPLE):
        return prepared
    chosen = split.pick(limit, targets.strata)
    progress.note(f"Selecting features on {len(chosen):,} images, then fitting on all.")
    return replace(
        prepared,
        sample=reader.read(size, chosen),
        sample_targets=targets.take(chosen),
        sample_split=split.take(chosen),
    )
