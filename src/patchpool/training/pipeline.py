"""Training from end to end: images and labels in, a calibrated model and its estimate out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.datasets.copies import Known
from patchpool.features.encoder import Encoder
from patchpool.images import Images
from patchpool.model.memories import remember
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.model.storage import as_stored
from patchpool.shards import Executor
from patchpool.training.atoms.learning import learn_atoms
from patchpool.training.estimate import calibrate_head, clearly_worse, estimate, with_groups
from patchpool.training.loading import TrainingSet, load
from patchpool.training.novelty import learn_novelty
from patchpool.training.options import Options
from patchpool.training.rehearsal import features_to_keep, first_rehearsal
from patchpool.training.search.searching import focused, search
from patchpool.training.selection.selector import Selection, select
from patchpool.training.validation.groupings import Grouping, suspect_groupings
from patchpool.training.validation.kinds import Validation, choose_validation
from patchpool.training.validation.scores import Scores


@dataclass(frozen=True, eq=False)
class Trained:
    """A model, with what is needed to judge it fairly.

    The estimate came from the scores `held_out`. After a holdout, `estimating_model` is the model
    before it learned from those images.
    """

    model: Model
    estimating_model: Model
    held_out: Scores
    training_images: Known

    def held_out_set(self, data: Dataset) -> tuple[Dataset | None, np.ndarray]:
        """Pick any images of `data` that the estimate came from, with their scores."""
        return data.take(self.held_out.rows) if len(self.held_out) else None, self.held_out.values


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
    """Train a classifier, a tagger for a `TagMatrix`, or with `regression` a regressor.

    If the images have a mask of `verified` labels, only those are ever scored.
    """
    given = {"sample_weight": sample_weight, "groups": groups}
    with progress.recording_warnings() as warnings:
        data = load(images, labels, options, executor, regression=regression, **given)
        validation = choose_validation(data, options)
        validation = replace(validation, data=focused(validation.data))
        size, recipe, tried = search(validation.data, options)
        suspects = suspect_groupings(tried) if validation.estimates else []
        validation = replace(validation, data=validation.data.resized(size))
        sample = validation.data.sample(options.sample)
        selection = select(sample, learn_atoms(sample, recipe.dictionary), recipe)
        if not (suspects or validation.reweighs):
            selection = selection.without_reweighing()
        trained = fit_and_calibrate(validation, selection, options, suspects)
    record = replace(trained.model.record, warnings=warnings)
    if groups is not None:
        record = with_groups(record, trained.model.task, trained.held_out, groups)
    return replace(trained, model=replace(trained.model, record=record))


def fit_and_calibrate(
    validation: Validation,
    selection: Selection,
    options: Options,
    suspects: Sequence[Grouping] = (),
) -> Trained:
    """The stages after selection, which the paper's controls run on features of their own."""
    data, choice = validation.data, selection.choice
    novelty, kept = learn_novelty(selection), features_to_keep(selection, data.targets)
    by_groups = {each: each.scores(selection) for each in suspects}
    head, scores, blind = validation.fit(selection)
    worse = {each: own for each, own in by_groups.items() if clearly_worse(own, scores)}
    calibrated = calibrate_head(scores, [*worse.values()][:1], data.targets)
    fit, size = calibrated.fit, data.images.pixel_format
    record = _record(data, selection, options, fit.targets.record())
    encoder = Encoder(size, *choice.extractor.pruned(choice.features))
    head, blind = (each.rescaled(fit.scale, fit.shift) for each in (head, blind))
    if not data.targets.measured:
        head, blind = head.narrowed(), blind.narrowed()
    model = Model(encoder, head, calibrated.task, record, novelty)
    if validation.estimates:
        model = estimate(model, calibrated, next(iter(worse), Grouping()), options)
    estimating = replace(model, head=blind, held_out=None, held_out_by_runs=None)
    used = data.targets.weights > 0
    known = Known(data.images.fingerprints[used], data.signatures[used], data.targets.strata[used])
    rehearsal = kept and first_rehearsal(head, *kept, data.targets.images, fit.adjustment)
    model = replace(model, seen=remember(None, known.fingerprints), rehearsal=rehearsal)
    return Trained(as_stored(model), as_stored(estimating), calibrated.fair, known)


def _record(
    data: TrainingSet, selection: Selection, options: Options, of_task: dict[str, Any]
) -> TrainingRecord:
    targets, plan = data.targets, selection.recipe.dictionary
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
        **of_task,
    )
