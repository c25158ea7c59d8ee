"""Training from end to end: images and labels in, a calibrated model and its estimate out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets.copies import Known
from patchpool.images import Images
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.model.seen import remember
from patchpool.model.storage import as_stored
from patchpool.model.task import Classification
from patchpool.shards import Executor
from patchpool.training.atoms.learning import learn_atoms
from patchpool.training.cross_validation import Scored, cross_validate
from patchpool.training.estimate import as_held_out, estimate
from patchpool.training.fitting import fit
from patchpool.training.head_calibration import calibrate_heads
from patchpool.training.loading import TrainingSet, load, split
from patchpool.training.novelty.fitting import learn_novelty
from patchpool.training.options import Options
from patchpool.training.rehearsal import features_to_keep, first_rehearsal
from patchpool.training.search.recipes import Recipe
from patchpool.training.search.searching import search
from patchpool.training.selection.selector import Selection, select
from patchpool.training.targets import ClassTargets

_MOST_KEPT_SCORES = 150_000  # Images times classes, which the file keeps for `threshold`.


@dataclass(frozen=True, eq=False)
class Trained:
    """A model, with what is needed to judge it fairly.

    The estimate came from the scores `held_out`. Unless those are from several folds, they are the
    `estimating_model`'s, which is the model before it learned from those images.
    """

    model: Model
    estimating_model: Model
    held_out: Scored
    training_images: Known


def train(
    images: Images,
    labels: Any,
    options: Options,
    executor: Executor,
    *,
    regression: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
    verified: np.ndarray | None = None,
) -> Trained:
    """Train a classifier, or with `regression` a regressor.

    If a mask of `verified` labels is given, only those images are ever scored.
    """
    with progress.recording_warnings() as warnings:
        loaded, targets = load(images, labels, options, executor, regression, sample_weight)
        data = split(loaded, targets, groups, options, verified=verified)
        size, recipe = search(data, options)
        data = data.resized(size)
        sample = data.sample(options.sample)
        extractor = learn_atoms(sample, recipe.dictionary, options.seed)
        selection = select(sample, extractor, recipe, options.seed)
        crossed = cross_validate(data, extractor, selection, recipe, options)
        trained = fit_and_calibrate(data, sample, selection, recipe, options, crossed)
    record = replace(trained.model.record, warnings=warnings)
    return replace(trained, model=replace(trained.model, record=record))


def fit_and_calibrate(
    data: TrainingSet,
    sample: TrainingSet,
    selection: Selection,
    recipe: Recipe,
    options: Options,
    crossed: Sequence[Scored] = (),
) -> Trained:
    """The stages after selection, which the paper's controls run on features of their own."""
    novelty = learn_novelty(sample, selection)
    kept = features_to_keep(sample, selection, data.targets)
    heads = fit(data, sample, selection, recipe, options)
    calibrated = calibrate_heads(heads, crossed, data.targets)
    record = _record(data, selection, recipe, options)
    record = replace(record, class_weight="balanced" if calibrated.balanced else None)
    task, record = estimate(calibrated.held_out, data, calibrated.task, record, options)
    extractor, features = selection.choice.extractor.pruned(selection.choice.features)
    estimating, final = (
        Model(data.images.pixel_format, extractor, features, head, task, record, novelty)
        for head in (
            each.rescaled(calibrated.scale, calibrated.shift)
            for each in (heads.estimating, heads.final)
        )
    )
    used = data.targets.weights > 0
    known = Known(data.images.fingerprints[used], data.signatures[used], data.targets.strata[used])
    rehearsal = kept and first_rehearsal(
        final.head, *kept, np.array(record.class_images), calibrated.lean
    )
    final = replace(final, seen=remember(None, known.fingerprints), rehearsal=rehearsal)
    scored = calibrated.held_out[: 1 + (record.expected_by_runs is not None)]
    if isinstance(task, Classification) and 0 < scored[0].scores.size <= _MOST_KEPT_SCORES:
        kept_scores, *by_runs = (as_held_out(each, data) for each in scored)
        final = replace(final, held_out=kept_scores, held_out_by_runs=next(iter(by_runs), None))
    return Trained(as_stored(final), as_stored(estimating), calibrated.held_out[0], known)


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
        near_copies=data.near_copies,
        class_images=class_images if isinstance(targets, ClassTargets) else None,
    )
