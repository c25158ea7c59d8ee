"""Setting a model's threshold, by the held-out scores that it keeps, by new images or by hand."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.errors import DataError
from patchpool.evaluation.groups import group_figures
from patchpool.evaluation.scoring import evaluate
from patchpool.messages import counted, some_of
from patchpool.model.model import Model
from patchpool.progress import Caution
from patchpool.shards import Executor
from patchpool.stats.intervals import error_rates, independent_scores
from patchpool.stats.thresholds import HeldOut, confirmed_rate, images_to_confirm
from patchpool.tasks.task import Task, target_text

_MISSES = (0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_FALSE_ALARMS = (0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2)


def kept_scores(model: Model) -> HeldOut:
    """Give the scores that did worst, or say why the model has none."""
    model.task.allow(threshold=True)
    if model.held_out is not None:
        return model.held_out_by_runs or model.held_out
    if model.record.stale:
        reason = "they stopped holding when it was adapted or updated"
    elif model.record.expected is None:
        reason = "no images were held out when it was trained"
    else:
        reason = "it was saved by an earlier release, or has too many classes or tags for them"
    raise DataError(
        f"This model keeps no held-out scores: {reason}. Give some labelled images after the "
        "model, or set the threshold by hand with `score`"
    )


def judged_on(
    model: Model, data: Dataset, executor: Executor, *, good: Sequence[Any] = (), **more: Any
) -> Model:
    """Give the model with the scores of new images, in place of those that it kept."""
    model.task.allow(threshold=True)
    plain = replace(model, task=model.task.for_thresholds())
    found = evaluate(plain, replace(data, masks={}), executor, good=good, **more)
    truth, new = found.truth, ~found.seen
    if unknown := np.unique(truth.strata[~model.task.knows(truth.values)]).tolist():
        raise DataError(f"The model has no class {some_of([truth.names[at] for at in unknown])}")
    if not new.any():
        raise DataError("The model was trained on all these images. A threshold needs new ones")
    if not new.all():
        progress.note(
            f"Leaving out {counted(found.seen.sum(), 'image')} that the model was trained on."
        )
    for text in truth.warnings:
        progress.warn(text)
    held = HeldOut.of(found.predictions.scores[new], truth.values[new], found.units[new])
    expected = None
    if data.groups is not None:  # The estimate must tell that the units are groups.
        expected = model.task.estimate(held, whole=True) | {"groups": found.metrics["groups"]}
    record = replace(model.record, expected=expected, expected_by_runs=None, stale=None)
    return replace(model, held_out=held, held_out_by_runs=None, record=record)


def trade_offs(model: Model, positive: int) -> list[dict[str, Any]]:
    """List some thresholds, each with the misses and false alarms among the held-out images."""
    values = model.task.threshold_scores(held := kept_scores(model), positive)
    known = np.any(sides := model.task.sides_of(held.truth, positive), axis=0)
    values, own, units = values[known], sides[0][known], held.units[known]
    ordered = np.sort(values[values < np.inf])
    hits, others = np.sort(values[own]), np.sort(values[~own])[::-1]
    lowest = [hits[int(share * len(hits))] for share in _MISSES if len(hits)]
    highest = [others[int(share * len(others))] for share in _FALSE_ALARMS]
    firsts = [*np.searchsorted(ordered, lowest), *np.searchsorted(ordered, highest, "right")]
    between = np.r_[ordered[0], (ordered[1:] + ordered[:-1]) / 2, np.nextafter(ordered[-1], np.inf)]
    return [
        {"threshold": float(value)} | error_rates(own, values >= value, units)
        for value in between[np.unique(firsts)]
    ]


def _with_estimates(
    model: Model, task: Task, cautions: Sequence[Caution] = (), **changes: Any
) -> Model:
    """Give the model with a task's new threshold, and the estimates and warnings of that."""
    record, changes = model.record, {"recall_shown": None, "confirmed": None} | changes
    for name, each in (("expected", model.held_out), ("expected_by_runs", model.held_out_by_runs)):
        changes[name] = each and (getattr(record, name) or {}) | task.estimate(
            each, name == "expected"
        )
        (changes[name] or {}).pop("confusion", None)
        if each and "groups" in changes[name]:  # The calls on groups follow the threshold too.
            changes[name] |= group_figures(task, each.truth, each.scores.astype(float), each.units)
    cautions = [*cautions, *(task.cautions(changes["expected"]) if changes["expected"] else [])]
    for caution in cautions:
        progress.warn(caution)
    earlier = [each for each in record.warnings if each.kind not in ("threshold", "guessing")]
    return replace(model, task=task, record=replace(record, warnings=earlier + cautions, **changes))


def with_value(model: Model, positive: int, value: float) -> Model:
    """Give the model with a threshold that is set by hand."""
    return _with_estimates(model, model.task.with_value(positive, value))


def with_threshold(
    model: Model, positive: int, recall: float | None, false_alarms: float | None
) -> Model:
    """Give the model with a threshold for one target, and record how far that is confirmed."""
    task = model.task.with_threshold(held := kept_scores(model), positive, recall, false_alarms)
    own = task.sides_of(held.truth, positive)[recall is None]
    worth = round(independent_scores(task.threshold_scores(held, positive)[own], held.units[own]))
    share = false_alarms or 1 - (recall or 0)
    shown = worth >= (needed := images_to_confirm(share))
    if false_alarms:  # Few sets can confirm a small rate, so this is a figure and not a warning.
        decisions = task.answer(held.scores[own].astype(float))[1]
        errors = task.sides_of(decisions, positive)[0].mean() * worth
        more = max(images_to_confirm(share, errors) - worth, 0)
        confirmed = {"false_alarms": confirmed_rate(errors, worth), "more_images": more}
        return _with_estimates(model, task, recall_shown=shown, confirmed=confirmed)
    too_few = (
        f"Too few images to confirm {target_text(recall, None)}. That takes {needed:,} "
        f"{task.sides[1]} images that the model has not seen, and after allowing for copies and "
        f"groups there are {worth:,}. Plan on the interval, or collect more images."
    )
    return _with_estimates(
        model, task, [Caution(too_few, "threshold")] * (not shown), recall_shown=shown
    )
