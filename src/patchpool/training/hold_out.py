"""The last stage: calibrating the heads, and saying what to expect from the held-out images."""

from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.evaluation.metrics import regression_metrics, score
from patchpool.evaluation.thresholds import choose_threshold, images_to_show
from patchpool.model.labels import class_number
from patchpool.model.record import TrainingRecord
from patchpool.model.task import Classification, Regression, Task
from patchpool.training.calibration import calibrate
from patchpool.training.fitting import Heads
from patchpool.training.loading import TrainingSet
from patchpool.training.options import Options
from patchpool.training.search.recipes import Recipe
from patchpool.training.targets import RegressionTargets


def calibrate_heads(heads: Heads, data: TrainingSet, recipe: Recipe) -> tuple[Heads, Task]:
    """Bring the scores to the targets' units, or find how they become probabilities."""
    targets, temperature = data.targets, 1.0
    scale, shift = np.ones(targets.outputs), np.zeros(targets.outputs)
    if isinstance(targets, RegressionTargets):
        task: Task = Regression(targets.outputs)
        scale, shift = targets.spread, targets.centre
    else:
        # Offsets change decisions, so they never come from the images that estimate accuracy.
        if heads.validation is not None:
            fitted = calibrate(*heads.validation, recipe.boosts)
            temperature, shift = fitted.temperature, fitted.offsets
        elif len(heads.held_out_scores):
            held_out = targets.take(data.split.held_out)
            temperature = calibrate(heads.held_out_scores, held_out).temperature
        task = Classification(targets.classes, targets.counts, temperature)
    estimating, final = (head.rescaled(scale, shift) for head in (heads.estimating, heads.final))
    return Heads(estimating, final, heads.held_out_scores * scale + shift, None), task


def estimate(
    scores: np.ndarray, data: TrainingSet, task: Task, record: TrainingRecord, options: Options
) -> tuple[Task, TrainingRecord]:
    """Record how the held-out `scores` did and, if a recall was asked for, set its threshold."""
    if not len(scores):
        return task, record
    targets, units = data.targets.take(data.split.held_out), data.split.units[data.split.held_out]
    if isinstance(targets, RegressionTargets):
        truth = targets.values.T * targets.spread + targets.centre
        return task, replace(record, expected=regression_metrics(truth, scores, units))
    assert isinstance(task, Classification)
    if options.recall is not None:
        positive = class_number(task.classes, options.positive)
        own = targets.values == positive
        chances = task.probabilities(scores)[own, positive]
        threshold, shown = choose_threshold(chances, units[own], positive, options.recall)
        task, record = replace(task, threshold=threshold), replace(record, recall_shown=shown)
        if not shown:
            progress.warn(
                f"Too few images to show a recall of {options.recall:g}: that takes "
                f"{images_to_show(options.recall):,} independent held-out images of the positive "
                f"class, and there are {len(np.unique(units[own])):,}."
            )
    expected = score(task, targets.values, scores, units)
    del expected["confusion"]  # It grows with the square of the classes.
    return task, replace(record, expected=expected)
