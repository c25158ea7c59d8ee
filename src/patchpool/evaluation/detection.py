"""A detector's threshold, and its scores on labelled images."""

from dataclasses import replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.errors import DataError
from patchpool.evaluation.cautions import rejects_most
from patchpool.evaluation.curves import roc_area
from patchpool.evaluation.limits import limit_for_false_alarms, limit_for_recall
from patchpool.evaluation.metrics import exact_interval, independent_scores, proportion
from patchpool.evaluation.thresholds import is_confirmed
from patchpool.model.detector import Detector

DEFAULT_FALSE_ALARMS = 0.01


def detection_metrics(
    scores: np.ndarray, flawed: np.ndarray, limit: float, units: np.ndarray
) -> dict[str, Any]:
    """Count the misses and false alarms, and measure how well the scores rank the images."""
    rejected = scores > limit
    return {
        "images": len(scores),
        "auroc": roc_area(flawed, scores),
        "false_alarms": proportion(rejected[~flawed], units[~flawed]),
        "misses": proportion(~rejected[flawed], units[flawed]),
    }


def with_limit(detector: Detector, false_alarms: float | None, recall: float | None) -> Detector:
    """Choose the threshold from the held-out scores, and record what to expect of it."""
    held = detector.held_out
    assert held is not None
    scores, flawed = held.scores[:, 0], held.truth == 1
    if recall is None:
        false_alarms = DEFAULT_FALSE_ALARMS if false_alarms is None else false_alarms
        limit, rate = limit_for_false_alarms(scores[~flawed], false_alarms), 1 - false_alarms
        claim, kind = f"false alarms of {100 * false_alarms:g}%", "good images"
    elif flawed.any():
        limit, rate = limit_for_recall(scores[flawed], recall), recall
        claim, kind = f"a recall of {recall:g}", "flawed images"
    else:
        raise DataError(
            "This detector saw no flawed image, so it has no recall. Use `false_alarms`"
        )
    expected, worth = detection_metrics(scores, flawed, limit, held.units), {}
    for name, members in (("false_alarms", ~flawed), ("misses", flawed)):
        if members.any():
            worth[name] = independent_scores(scores[members], held.units[members])
            interval = exact_interval(expected[name]["rate"] * worth[name], worth[name])
            expected[name]["interval"] = list(interval)
    shown = is_confirmed(worth["false_alarms" if recall is None else "misses"], rate, claim, kind)
    for text in rejects_most(expected):
        progress.warn(text)
    return replace(
        detector,
        task=replace(detector.task, limit=limit, false_alarms=false_alarms, recall=recall),
        record=replace(detector.record, expected=expected, recall_shown=shown),
    )
