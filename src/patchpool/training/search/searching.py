"""The search stage: from a training set to a working size and a recipe."""

from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.images import PixelFormat
from patchpool.training import presets
from patchpool.training.loading import DEFAULT_SAMPLE, TrainingSet
from patchpool.training.options import Options
from patchpool.training.presets import BUDGETS
from patchpool.training.search.layouts import STARTING_LAYOUTS
from patchpool.training.search.recipes import Recipe, Settings, paper_recipe, searched_recipe
from patchpool.training.search.trials import search_settings
from patchpool.training.sizes import working_sizes
from patchpool.training.targets import ClassTargets, RegressionTargets

_SEARCH_IMAGES_PER_CLASS = 8
_MOST_SEARCH_IMAGES = 2000
_SEARCH_VALUES = 2**28


def _settings(data: TrainingSet, sizes: list[PixelFormat], options: Options) -> Settings:
    images, targets = data.images, data.targets
    if options.symmetry and len(sizes) == 1 and options.fixed_pooling:
        return Settings(sizes[0], options.symmetry, ())
    count = max(BUDGETS[options.preset].search_images, _SEARCH_IMAGES_PER_CLASS * targets.outputs)
    affordable = max(_SEARCH_VALUES // max(size.area * size.bands for size in sizes), 200)
    chosen = data.split.pick(min(count, _MOST_SEARCH_IMAGES, affordable), targets.strata)
    folds = data.split.take(chosen).folds()
    if len(folds) < 2:
        return Settings(sizes[0], options.symmetry or "none", STARTING_LAYOUTS[3])
    at_hand = images.fetch(chosen)[..., : sizes[0].bands]

    def pixels_for(size: PixelFormat) -> np.ndarray:
        if size.area <= images.pixel_format.area:
            return at_hand
        return images.reloaded(size, chosen).fetch(np.arange(len(chosen)))

    threads = images.executor.threads
    return search_settings(pixels_for, sizes, targets.take(chosen), folds, options, threads)


def search(data: TrainingSet, options: Options) -> tuple[PixelFormat, Recipe]:
    """Settle every choice that the options leave open, from the learning images."""
    native, targets = data.images.pixel_format.resized(*data.images.native_size), data.targets
    sizes = working_sizes(native.as_grey() if data.images.all_grey else native, options)
    regression = isinstance(targets, RegressionTargets)
    if options.preset == "paper":
        size, recipe = sizes[0], paper_recipe(options, regression)
    else:
        settings = _settings(data, sizes, options)
        count = min(int(np.count_nonzero(data.split.learning)), options.sample or DEFAULT_SAMPLE)
        size, recipe = settings.pixels, searched_recipe(options, settings, count, regression)
        if isinstance(targets, ClassTargets):  # A penalised head would neglect rare classes.
            boosts = np.sqrt(targets.counts.max() / targets.counts.clip(1e-12))
            recipe = replace(recipe, boosts=boosts.clip(max=presets.LARGEST_BOOST))
    progress.note(f"Working at {size}, with symmetry: {recipe.dictionary.symmetry}.")
    return size, recipe
