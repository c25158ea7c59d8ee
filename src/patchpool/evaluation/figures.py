"""Precision, F1, curves and groups: the further figures that a paper wants."""

from typing import Any

import numpy as np

from patchpool.evaluation.curves import (
    average_precision,
    precision_curve,
    roc_area,
    roc_curve,
    thinned,
)
from patchpool.evaluation.metrics import proportion
from patchpool.model.labels import is_good_name
from patchpool.model.task import Classification

MOST_CURVES = 20  # Classes. With more, only the areas are given.


def positive_of_two(task: Classification, sizes: np.ndarray) -> int:
    """The class that a threshold is for, or else the flaw, or else the one with fewer images."""
    if task.threshold:
        return task.threshold.positive
    return min((1, 0), key=lambda each: (is_good_name(task.names[each]), sizes[each]))


def curve_points(positive: np.ndarray, scores: np.ndarray) -> dict[str, Any] | None:
    """Give both curves as lists, or None unless there are images of both kinds."""
    if not 0 < positive.sum() < len(positive):
        return None
    roc, precision = (
        thinned(curve(positive, scores)).round(5).tolist() for curve in (roc_curve, precision_curve)
    )
    return {
        "roc": dict(zip(("false_alarms", "recall"), roc, strict=True)),
        "precision_recall": dict(zip(("recall", "precision"), precision, strict=True)),
    }


def against_the_rest(
    own: np.ndarray, answered: np.ndarray, scores: np.ndarray, with_curves: bool = True
) -> dict[str, Any]:
    """Give one class's figures, from masks of its images and of the answers that name it."""
    hits, area = int((own & answered).sum()), roc_area(own, scores)
    involved = int(own.sum() + answered.sum())
    return {
        "precision": hits / max(int(answered.sum()), 1) if involved else None,
        "f1": 2 * hits / involved if involved else None,
        "auroc": area,
        "average_precision": None if area is None else average_precision(own, scores),
        "curves": curve_points(own, scores) if with_curves else None,
    }


def _mean(values: list[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return float(np.mean(known)) if known else None


def class_figures(
    task: Classification, truth: np.ndarray, decisions: np.ndarray, probabilities: np.ndarray
) -> dict[str, Any]:
    """Give each class's figures against the rest, and their means over the classes present.

    Of two classes, the single figures are those of the `positive` one.
    """
    count = len(task.names)
    rows = [
        against_the_rest(truth == number, decisions == number, chances, count <= MOST_CURVES)
        for number, chances in enumerate(probabilities.T)
    ]
    positive = positive_of_two(task, task.counts) if count == 2 else None
    summed = rows if positive is None else [rows[positive]]
    means = {name: _mean([row[name] for row in summed]) for name in rows[0] if name != "curves"}
    return means | {
        "positive": None if positive is None else task.names[positive],
        "class_figures": rows,
    }


def by_group(groups: np.ndarray, outcomes: np.ndarray) -> list[dict[str, Any]]:
    """Score each group, the worst first. `outcomes` say which are right, or are absolute errors."""
    names, own = np.unique(groups.astype(str), return_inverse=True)
    parts, rows = np.split(outcomes[own.argsort(kind="stable")], np.bincount(own).cumsum()[:-1]), []
    for name, part in zip(names.tolist(), parts, strict=True):
        rows.append({"group": name, "images": len(part)})
        if outcomes.dtype == bool:
            rows[-1] |= {
                "accuracy": (right := proportion(part))["rate"],
                "interval": right["interval"],
            }
        else:
            rows[-1]["mae"] = float(part.mean())
    return sorted(rows, key=lambda row: (row.get("accuracy", -row.get("mae", 0)), -row["images"]))
