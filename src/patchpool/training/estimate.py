"""The last stages: calibrating the head, setting any threshold, and saying what to expect."""

import shlex
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.evaluation.groups import group_figures
from patchpool.evaluation.thresholding import with_threshold
from patchpool.messages import some_of
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.progress import Caution
from patchpool.stats.thresholds import HeldOut
from patchpool.tasks.targets import Fit, Targets
from patchpool.tasks.task import Task, Values
from patchpool.training.options import Options
from patchpool.training.splits import Split
from patchpool.training.validation.groupings import Grouping
from patchpool.training.validation.scores import Scores

_CLEARLY, _LEAST_GAP = 2.0, 0.03  # Standard errors, and a rise in the mean error.
_MOST_KEPT_SCORES = 150_000  # Images times classes, which the file keeps for `threshold`.
_FEWEST_SAMPLED = 10  # Images for each class.


class Calibrated(NamedTuple):
    """A task, and the `fit` that brings a head to its scale.

    `scores` are such scores of verified images: at random, then of any grouping that did worse.
    In `fair`, the first are shifted as the other images would choose, since that changes answers.
    """

    task: Task
    fit: Fit
    scores: list[Scores]
    fair: Scores


def clearly_worse(by_groups: Scores, at_random: Scores) -> bool:
    """Whether holding out whole groups gives clearly more errors than holding out at random."""
    if not (by_groups.verified.any() and at_random.verified.any()):
        return False
    first, second = (
        each.targets.errors(each.values) * each.targets.weights / each.targets.weights.mean()
        for each in (by_groups, at_random)
    )
    error = np.sqrt(first.var() / len(first) + second.var() / len(second))
    return bool(first.mean() - second.mean() > max(_CLEARLY * error, _LEAST_GAP))


def calibrate_head(at_random: Scores, by_groups: list[Scores], targets: Targets) -> Calibrated:
    """Bring the scores to the task's scale. Groups that did worse temper its confidence."""
    fit, everything = targets.fit(at_random.values, at_random.targets), at_random.rows >= 0
    shifts = np.zeros_like(at_random.values) if fit.adjustment else fit.shift
    split = Split.whole(at_random.targets.strata, at_random.units, everything, 0)
    for fold in split.folds() if fit.adjustment else ():
        shifts[fold] = targets.fit(at_random.values[~fold], at_random.targets.take(~fold)).shift
    every = [
        each.rescaled(fit.scale, fit.shift).take(each.verified) for each in (at_random, *by_groups)
    ]
    task = fit.targets.task([(each.values, each.targets) for each in every])
    return Calibrated(
        task, fit, every, at_random.rescaled(fit.scale, shifts).take(at_random.verified)
    )


def estimate(model: Model, calibrated: Calibrated, grouping: Grouping, options: Options) -> Model:
    """Record how the images did, and set any threshold by the scores that did worst.

    Any second scores are those of `grouping`.
    """
    task, (at_random, *by_groups) = model.task, calibrated.scores
    if not len(at_random):
        _caution(
            "There are too few independent images to hold any out, so there is no estimate. "
            "Add more images, or evaluate the model on others."
        )
        return model
    named = grouping.record()
    expected = _metrics(calibrated.fair, task, whole=True)
    by_runs = next((_metrics(each, task, whole=False) | named for each in by_groups), None)
    model = replace(
        model, record=replace(model.record, expected=expected, expected_by_runs=by_runs)
    )
    rows = zip(
        task.names, model.record.class_images or [], expected.get("recalls", []), strict=False
    )
    if untested := [repr(name) for name, count, recall in rows if count and recall is None]:
        _caution(
            f"No image of {some_of(untested)} could be held out, so balanced accuracy counts "
            "them as missed. Add images that are not copies and, if there are groups, are from "
            "other groups."
        )
    for option, value in named.items():
        _caution(
            "The model does clearly worse on groups that it has not seen, which "
            + ("the table seems" if grouping.column else "the files' names seem")
            + f" to hold. If those are patients, sites or batches, train again with `{option}` "
            + shlex.quote(value)
        )
    if "threshold" in task.takes:
        first, second, *_ = (*(each.kept() for each in calibrated.scores), None)
        model = replace(model, held_out=first, held_out_by_runs=second)
    if options.recall is None:
        for caution in task.cautions(expected):
            progress.warn(caution)
    else:
        positive = at_random.targets.number(options.positive)
        if by_groups and not by_groups[0].targets.having(positive).any():
            model = replace(model, held_out_by_runs=None)
        model = with_threshold(model, positive, options.recall, None)
    held = model.held_out and _few_enough(at_random)
    worse = held and model.held_out_by_runs and _few_enough(by_groups[0])
    return replace(model, held_out=held, held_out_by_runs=worse)


def _caution(text: str) -> None:
    progress.warn(Caution(text))


def _few_enough(scores: Scores) -> HeldOut | None:
    """Keep all the scores, or else any useful sample with the classes in proportion."""
    outputs = scores.values.shape[1]
    if len(scores) <= (room := _MOST_KEPT_SCORES // outputs):
        return scores.kept()
    if room < _FEWEST_SAMPLED * outputs:
        return None
    order = np.lexsort((np.random.default_rng(0).random(len(scores)), scores.targets.strata))
    return scores.take(np.sort(order[np.arange(room) * len(scores) // room])).kept()


def with_groups(record: TrainingRecord, task: Task, scores: Scores, groups: Any) -> TrainingRecord:
    """Add the figures over the caller's `groups` to any estimate, which came from `scores`."""
    if record.expected is None:
        return record
    own = np.asarray(groups)[scores.rows]
    figures = group_figures(task, scores.targets.truth, scores.values, own)
    return replace(record, expected=record.expected | figures)


def _metrics(scores: Scores, task: Task, whole: bool) -> Values:
    metrics = task.metrics(scores.targets.truth, scores.values, scores.units, whole)
    metrics.pop("confusion", None)  # It grows with the square of the classes.
    return metrics | {"folds": scores.folds}
