"""Setting a model's threshold, by the held-out scores that it keeps."""

from dataclasses import replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.errors import DataError
from patchpool.model.model import Model
from patchpool.progress import Caution
from patchpool.stats.intervals import error_rates, independent_scores
from patchpool.stats.thresholds import HeldOut, images_to_confirm
from patchpool.tasks.task import target_text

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
        reason = "it was saved by an earlier release, or has too many classes for them"
    raise DataError(
        f"This model keeps no held-out scores: {reason}. Train it again, with `recall` if you "
        f"know the target"
    )


def trade_offs(model: Model, positive: int) -> list[dict[str, Any]]:
    """List some thresholds, each with the misses and false alarms among the held-out images."""
    values = model.task.threshold_scores(held := kept_scores(model), positive)
    own, ordered = held.truth == positive, np.sort(values)
    hits, others = np.sort(values[own]), np.sort(values[~own])[::-1]
    lowest = [hits[int(share * len(hits))] for share in _MISSES if len(hits)]
    highest = [others[int(share * len(others))] for share in _FALSE_ALARMS]
    firsts = [*np.searchsorted(ordered, lowest), *np.searchsorted(ordered, highest, "right")]
    between = np.r_[ordered[0], (ordered[1:] + ordered[:-1]) / 2, np.nextafter(ordered[-1], np.inf)]
    return [
        {"threshold": float(value)} | error_rates(own, values >= value, held.units)
        for value in between[np.unique(firsts)]
    ]


def with_threshold(
    model: Model, positive: int, recall: float | None, false_alarms: float | None
) -> Model:
    """Give the model with a threshold for one target, and the estimate and warnings of that."""
    held, record = kept_scores(model), model.record
    task = model.task.with_threshold(held, positive, recall, false_alarms)
    own = (held.truth == positive) == (recall is not None)
    worth = round(independent_scores(task.threshold_scores(held, positive)[own], held.units[own]))
    needed = images_to_confirm(recall or 1 - (false_alarms or 0))
    changes: dict[str, Any] = {"recall_shown": worth >= needed}
    for name, each in (("expected", model.held_out), ("expected_by_runs", model.held_out_by_runs)):
        if each is not None:
            changes[name] = (getattr(record, name) or {}) | task.estimate(each, name == "expected")
            changes[name].pop("confusion", None)
    too_few = (
        f"Too few images to confirm {target_text(recall, false_alarms)}. That takes {needed:,} "
        f"{task.sides[recall is not None]} images that the model has not seen, and after allowing "
        f"for copies and groups there are {worth:,}. Plan on the interval, or collect more images."
    )
    cautions = [Caution(too_few, "threshold")] * (worth < needed) + task.cautions(
        changes["expected"]
    )
    for caution in cautions:
        progress.warn(caution)
    earlier = [each for each in record.warnings if each.kind not in ("threshold", "guessing")]
    return replace(model, task=task, record=replace(record, warnings=earlier + cautions, **changes))
