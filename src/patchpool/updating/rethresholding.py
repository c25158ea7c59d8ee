"""Changing a model's threshold, by the held-out scores that it keeps."""

from dataclasses import replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.errors import DataError, OptionError
from patchpool.evaluation.cautions import cautions
from patchpool.evaluation.detection import with_limit
from patchpool.evaluation.figures import positive_of_two
from patchpool.evaluation.metrics import proportion, score
from patchpool.evaluation.thresholds import with_threshold
from patchpool.model.detector import Detector
from patchpool.model.held_out import HeldOut
from patchpool.model.labels import class_number
from patchpool.model.model import Model
from patchpool.model.task import Classification
from patchpool.training.options import check_rates

_MISSES = (0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_FALSE_ALARMS = (0, 0.001, 0.01, 0.02, 0.05, 0.1, 0.2)
_THRESHOLD_WARNINGS = ("Too few images to", "The threshold rejects")


def _kept_scores(model: Model | Detector) -> HeldOut:
    if not isinstance(model, Detector) and not isinstance(model.task, Classification):
        raise OptionError("A regressor has no threshold")
    if model.held_out is not None:
        return (
            model.held_out
            if isinstance(model, Detector)
            else model.held_out_by_runs or model.held_out
        )
    if model.record.stale:
        reason = "they stopped holding when it was adapted or updated"
    elif model.record.expected is None:
        reason = "no images were held out when it was trained"
    else:
        reason = "it was saved by an earlier release, or has too many classes for them"
    raise DataError(
        f"This model keeps no held-out scores: {reason}. Train it again, with `recall` if you "
        f"know the target"
    )


def positive_class(model: Model | Detector, label: Any) -> int:
    """Find the class that the threshold is for: by default, of two, the flaw or else the rarer."""
    held = _kept_scores(model)
    if isinstance(model, Detector):
        return 1 if label is None else model.classification("positive")
    task = model.classification("positive")
    if label is not None or task.threshold:
        positive = (
            task.threshold.positive
            if label is None and task.threshold
            else class_number(task.classes, label)
        )
    elif len(task.names) == 2:
        positive = positive_of_two(task, np.bincount(held.truth, minlength=2))
    else:
        raise OptionError("Name the class that must not be missed with `positive`")
    if not 0 < np.count_nonzero(held.truth == positive) < len(held.truth):
        raise DataError(
            f"The held-out images do not have both {task.names[positive]!r} and another class"
        )
    return positive


def trade_offs(model: Model | Detector, positive: int) -> list[dict[str, Any]]:
    """List some thresholds, each with the misses and false alarms among the held-out images."""
    held = _kept_scores(model)
    if isinstance(model, Detector):
        values = held.scores[:, 0].astype(float)
    else:
        values = model.classification("positive").probabilities(held.scores.astype(float))[
            :, positive
        ]
    own, ordered = held.truth == positive, np.sort(values)
    hits, others = np.sort(values[own]), np.sort(values[~own])[::-1]
    firsts = [
        np.searchsorted(ordered, hits[int(share * len(hits))]) for share in _MISSES if len(hits)
    ]
    firsts += [
        np.searchsorted(ordered, others[int(share * len(others))], "right")
        for share in _FALSE_ALARMS
    ]
    between = np.r_[ordered[0], (ordered[1:] + ordered[:-1]) / 2, np.nextafter(ordered[-1], np.inf)]
    return [
        {
            "threshold": float(level),
            "misses": proportion(values[own] < level, held.units[own]),
            "false_alarms": proportion(values[~own] >= level, held.units[~own]),
        }
        for level in between[np.unique(firsts)]
    ]


def rethreshold(
    model: Model | Detector, positive: int, recall: float | None, false_alarms: float | None
) -> Model | Detector:
    """Give the model with a threshold for one target, and with the estimate that goes with it."""
    check_rates(false_alarms, recall)
    earlier = [text for text in model.record.warnings if not text.startswith(_THRESHOLD_WARNINGS)]
    with progress.recording_warnings() as warnings:
        if isinstance(model, Detector):
            model = with_limit(model, false_alarms, recall)
        else:
            model = _with_classifiers_threshold(model, positive, recall, false_alarms)
    return replace(
        model, record=replace(model.record, warnings=list(dict.fromkeys(earlier + warnings)))
    )


def _with_classifiers_threshold(
    model: Model, positive: int, recall: float | None, false_alarms: float | None
) -> Model:
    task, shown = with_threshold(
        model.classification("positive"), _kept_scores(model), positive, recall, false_alarms
    )
    record, changes = model.record, dict[str, Any](recall_shown=shown)
    for name, held in (("expected", model.held_out), ("expected_by_runs", model.held_out_by_runs)):
        if held is not None:
            metrics = score(
                task, held.truth, held.scores.astype(float), held.units, task.counts > 0
            )
            del metrics["confusion"]
            changes[name] = (getattr(record, name) or {}) | metrics
    for text in cautions(changes["expected"], task):
        progress.warn(text)
    return replace(model, task=task, record=replace(record, **changes))
