"""The last stages: calibrating the head, setting any threshold, and saying what to expect."""

import shlex
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.evaluation.cautions import cautions, untested_classes
from patchpool.evaluation.metrics import score
from patchpool.evaluation.thresholds import with_threshold
from patchpool.model.head import Head
from patchpool.model.labels import class_number
from patchpool.model.model import Model
from patchpool.model.task import Classification, Regression, Task
from patchpool.training.calibration import calibrate, fit_offsets
from patchpool.training.options import Options
from patchpool.training.splits import Split
from patchpool.training.targets import ClassTargets, RegressionTargets, Targets
from patchpool.training.validation.scores import Scores

_CLEARLY, _LEAST_GAP = 2.0, 0.03  # Standard errors, and a rise in the mean error.
_MOST_KEPT_SCORES = 150_000  # Images times classes, which the file keeps for `threshold`.


@dataclass(frozen=True, eq=False)
class Calibrated:
    """A task, whose scores are a head's times `scale`, plus `shift`.

    `scores` are such scores of verified images: at random, then of any grouping that did worse.
    In `fair`, the first are shifted as the other images would choose, since that changes answers.
    """

    task: Task
    scale: np.ndarray
    shift: np.ndarray
    scores: list[Scores]
    fair: Scores
    class_weight: str | None = None
    lean: float = 0

    def head(self, head: Head) -> Head:
        """Bring a head to the task's scale."""
        return head.rescaled(self.scale, self.shift)


def _mean_error(scores: Scores) -> tuple[float, float]:
    """Give the weighted mean error, with its variance."""
    targets = scores.targets
    if isinstance(targets, RegressionTargets):
        errors = np.abs(scores.values - targets.values.T).mean(axis=1)
    else:
        offsets = calibrate(scores.values, targets, targets.images).offsets
        errors = 1.0 * ((scores.values + offsets).argmax(axis=1) != targets.values)
    errors *= targets.weights / targets.weights.mean()
    return errors.mean(), errors.var() / len(errors)


def clearly_worse(by_groups: Scores, at_random: Scores) -> bool:
    """Whether holding out whole groups gives clearly more errors than holding out at random."""
    if not (by_groups.verified.any() and at_random.verified.any()):
        return False
    errors, variances = zip(*map(_mean_error, (by_groups, at_random)), strict=True)
    return bool(errors[0] - errors[1] > max(_CLEARLY * np.sqrt(sum(variances)), _LEAST_GAP))


def calibrate_head(at_random: Scores, by_groups: list[Scores], targets: Targets) -> Calibrated:
    """Bring the scores to the targets' units, or find how they become probabilities."""
    every, ones = [at_random, *by_groups], np.ones(targets.outputs)
    if isinstance(targets, RegressionTargets):
        every = [
            each.rescaled(targets.spread, targets.centre).take(each.verified) for each in every
        ]
        return Calibrated(Regression(len(ones)), targets.spread, targets.centre, every, every[0])
    temperature, shift, lean, balances = 1.0, 0 * ones, 0.0, False
    if len(at_random):
        fitted, balances = fit_offsets(at_random.values, at_random.targets, targets)
        shift, lean = fitted.offsets, fitted.lean
    fair = _cross_fitted(at_random, targets) if shift.any() else at_random
    every = [each.rescaled(1, shift).take(each.verified) for each in every]
    if len(every[0]):  # Any groups that did worse count too, against overconfidence.
        own = [each.targets.balanced() if balances else each.targets for each in every]
        classes, weights = np.hstack([(each.values, each.weights) for each in own])
        joined = replace(targets, values=classes.astype(int), weights=weights)
        temperature = calibrate(np.vstack([each.values for each in every]), joined).temperature
    targets = targets.balanced() if balances else targets
    task = Classification(targets.classes, targets.counts, temperature)
    class_weight = "balanced" if targets.weighting == "balanced" else None
    return Calibrated(task, ones, shift, every, fair.take(fair.verified), class_weight, lean)


def _cross_fitted(scores: Scores, targets: ClassTargets) -> Scores:
    values, everything = scores.values.copy(), np.ones(len(scores), bool)
    for fold in Split.whole(scores.targets.strata, scores.units, everything, 0).folds():
        others = scores.take(np.flatnonzero(~fold))
        values[fold] += fit_offsets(others.values, others.targets, targets)[0].offsets
    return replace(scores, values=values)


def estimate(model: Model, calibrated: Calibrated, pattern: str | None, options: Options) -> Model:
    """Record how the images did, and set any threshold by the scores that did worst.

    `pattern` finds the groups of the second scores, unless those are runs of files.
    """
    task, record, (at_random, *by_groups) = model.task, model.record, calibrated.scores
    if not len(at_random):
        progress.warn(
            "There are too few independent images to hold any out, so there is no estimate. "
            "Add more images, or evaluate the model on others."
        )
        return model
    if isinstance(task, Classification):
        kept = [each.kept() for each in calibrated.scores]
        if options.recall is not None:
            positive = class_number(task.classes, options.positive)
            held = [each for each in kept if positive in each.truth][-1]
            task, shown = with_threshold(task, held, positive, options.recall)
            record = replace(record, recall_shown=shown)
        if at_random.values.size <= _MOST_KEPT_SCORES:
            model = replace(model, held_out=kept[0], held_out_by_runs=[*kept, None][1])
    trained = task.counts > 0 if isinstance(task, Classification) else None
    expected = _metrics(at_random if task.threshold else calibrated.fair, task, trained)
    record = replace(record, expected=expected)
    for text in untested_classes(expected, task, record.class_images) + cautions(expected, task):
        progress.warn(text)
    for scores in by_groups:
        named = {} if pattern is None else {"group_from": pattern}
        record = replace(record, expected_by_runs=_metrics(scores, task) | named)
        if named:
            progress.warn(
                "The model does clearly worse on groups that it has not seen, which the files' "
                "names seem to hold. If those are patients, slides or lots, train again with "
                f"`group_from` {shlex.quote(pattern or '')}"
            )
    return replace(model, task=task, record=record)


def _metrics(scores: Scores, task: Task, required: np.ndarray | None = None) -> dict[str, Any]:
    metrics = score(task, scores.targets.truth, scores.values, scores.units, required)
    metrics.pop("confusion", None)  # It grows with the square of the classes.
    return metrics | {"folds": scores.folds}
