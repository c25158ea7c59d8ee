"""The last stage: saying what to expect of the model, and setting any threshold."""

from dataclasses import replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.evaluation.cautions import cautions, untested_classes
from patchpool.evaluation.metrics import independent_count, regression_metrics, score
from patchpool.evaluation.thresholds import with_threshold
from patchpool.model.held_out import HeldOut
from patchpool.model.labels import class_number
from patchpool.model.record import TrainingRecord
from patchpool.model.task import Classification, Task
from patchpool.training.cross_validation import Scored
from patchpool.training.loading import TrainingSet, too_few_positives
from patchpool.training.options import Options
from patchpool.training.targets import RegressionTargets

# Runs are clearly worse if their errors pass the others' by so many standard errors, and by this.
_CLEARLY, _LEAST_GAP = 2.5, 0.03


def estimate(
    scored: list[Scored], data: TrainingSet, task: Task, record: TrainingRecord, options: Options
) -> tuple[Task, TrainingRecord]:
    """Record how images did that were held out at random, and any that were held out in runs.

    Runs are recorded only if they did clearly worse. Any threshold then comes from them.
    """
    if not len(scored[0].rows):
        if options.recall is not None:
            raise too_few_positives(options.positive)
        if options.holdout != 0:
            progress.warn(
                "There are too few independent images to hold any out, so there is no estimate. "
                "Add more images, or evaluate the model on others."
            )
        return task, record
    scored = (
        scored if len(scored) > 1 and _clearly_worse(scored[0], scored[1], data) else scored[:1]
    )
    if options.recall is not None:
        assert isinstance(task, Classification)
        held, positive = as_held_out(scored[-1], data), class_number(task.classes, options.positive)
        if not (held.truth == positive).any():
            raise too_few_positives(options.positive)
        task, shown = with_threshold(task, held, positive, options.recall)
        record = replace(record, recall_shown=shown)
    expected, *by_runs = (_metrics(each, data, task) for each in scored)
    for text in untested_classes(expected, task, record.class_images) + cautions(expected, task):
        progress.warn(text)
    return task, replace(record, expected=expected, expected_by_runs=next(iter(by_runs), None))


def _metrics(scored: Scored, data: TrainingSet, task: Task) -> dict[str, Any]:
    targets, units = data.targets.take(scored.rows), data.split.units[scored.rows]
    folds = 1 if scored.folds is None else int(scored.folds.max()) + 1
    if isinstance(targets, RegressionTargets):
        truth = targets.values.T * targets.spread + targets.centre
        return regression_metrics(truth, scored.scores, units) | {"folds": folds}
    trained = np.bincount(data.targets.strata, data.targets.weights, targets.outputs) > 0
    metrics = score(task, targets.values, scored.scores, units, trained)
    del metrics["confusion"]  # It grows with the square of the classes.
    return metrics | {"folds": folds}


def _clearly_worse(at_random: Scored, by_runs: Scored, data: TrainingSet) -> bool:
    rows, *places = np.intersect1d(at_random.rows, by_runs.rows, return_indices=True)
    targets = data.targets.take(rows)
    pair = np.array([at_random.scores[places[0]], by_runs.scores[places[1]]])
    if isinstance(targets, RegressionTargets):
        errors = np.abs((pair - targets.centre) / targets.spread - targets.values.T).mean(axis=2)
    else:
        errors = 1.0 * (pair.argmax(axis=2) != targets.values)
    if len(rows) < 2:
        return False
    gaps = (errors[1] - errors[0]) * targets.weights / targets.weights.mean()
    error = gaps.std() / np.sqrt(independent_count(gaps, data.split.units[rows]))
    return bool(gaps.mean() > max(_CLEARLY * error, _LEAST_GAP))


def as_held_out(scored: Scored, data: TrainingSet) -> HeldOut:
    """Put a classifier's scores beside the truth."""
    return HeldOut.of(
        scored.scores, data.targets.values[scored.rows], data.split.units[scored.rows]
    )
