"""Training from end to end: images and labels in, a calibrated model and its estimate out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool.images import Images
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.model.storage import as_stored
from patchpool.shards import Executor
from patchpool.training.atoms.learning import learn_atoms
from patchpool.training.fitting import fit
from patchpool.training.hold_out import calibrate_heads, estimate
from patchpool.training.loading import TrainingSet, load, split
from patchpool.training.novelty.fitting import learn_novelty
from patchpool.training.options import Options
from patchpool.training.search.recipes import Recipe
from patchpool.training.search.searching import search
from patchpool.training.selection.selector import Selection, select
from patchpool.training.targets import ClassTargets


@dataclass(frozen=True, eq=False)
class Trained:
    """A model, with what is needed to judge it fairly.

    `estimating_model` is the model before it learned from the images `held_out`, so its answers
    on them are honest. `fingerprints` identify the training images at the model's size.
    """

    model: Model
    estimating_model: Model
    held_out: np.ndarray
    fingerprints: np.ndarray


def train(
    images: Images,
    labels: Any,
    options: Options,
    executor: Executor,
    *,
    regression: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
) -> Trained:
    """Train a classifier, or with `regression` a regressor."""
    loaded, targets = load(images, labels, options, executor, regression, sample_weight)
    data = split(loaded, targets, groups, options)
    size, recipe = search(data, options)
    data = data.resized(size)
    sample = data.sample(options.sample)
    extractor = learn_atoms(sample, recipe.dictionary, options.seed)
    selection = select(sample, extractor, recipe, options.seed)
    return fit_and_calibrate(data, sample, selection, recipe, options)


def fit_and_calibrate(
    data: TrainingSet, sample: TrainingSet, selection: Selection, recipe: Recipe, options: Options
) -> Trained:
    """The stages after selection, which the paper's controls run on features of their own."""
    novelty = learn_novelty(sample, selection)
    heads = fit(data, sample, selection, recipe, options)
    heads, task = calibrate_heads(heads, data, recipe)
    record = _record(data, selection, recipe, options)
    task, record = estimate(heads.held_out_scores, data, task, record, options)

    extractor, features = selection.choice.extractor.pruned(selection.choice.features)
    model = Model(data.images.pixel_format, extractor, features, heads.final, task, record, novelty)
    return Trained(
        as_stored(model),
        as_stored(replace(model, head=heads.estimating)),
        np.flatnonzero(data.split.held_out),
        data.images.fingerprints[data.targets.weights > 0],
    )


def _record(
    data: TrainingSet, selection: Selection, recipe: Recipe, options: Options
) -> TrainingRecord:
    targets, plan = data.targets, recipe.dictionary
    class_images = np.bincount(targets.strata, targets.weights > 0).tolist()
    return TrainingRecord(
        preset=options.preset,
        seed=int(options.seed),
        images=int(np.count_nonzero(targets.weights)),
        skipped=len(data.images.failures),
        native_size=list(data.images.native_size),
        symmetry=plan.symmetry,
        start_atoms=plan.atoms,
        layout=[list(part) for part in selection.choice.layout],
        history=list(selection.choice.history),
        class_images=class_images if isinstance(targets, ClassTargets) else None,
    )
