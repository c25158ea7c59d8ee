"""The page's figures and charts, as plain values."""

from typing import Any

import numpy as np

from patchpool.evaluation.metrics import reliability
from patchpool.evaluation.scoring import Evaluation
from patchpool.report.charts import Axis, chart
from patchpool.report.gallery import data_url
from patchpool.report.pictures import shaded

_MOST_TABULATED = 20  # Past this many classes, the confusion matrix is a picture.
_MOST_LISTED = 1000
_CONFUSIONS = 10
_FEWEST_POINTS = 4  # Of a curve that says anything.
_MOST_LINES = 6
_MOST_DOTS = 1000
_MOST_SCATTERS = 6


def class_tables(found: Evaluation, names: list[str]) -> dict[str, Any]:
    """The confusion matrix, the commonest confusions, and each class's figures."""
    confusion = np.array(found.metrics["confusion"])
    sizes, classes = confusion.sum(axis=1), confusion.shape[1]
    shares = confusion / sizes.clip(1)[:, None]
    hits, answers = np.zeros((2, len(sizes)), int)
    hits[:classes], answers[:classes] = confusion.diagonal(), confusion.sum(axis=0)
    many = len(sizes) > _MOST_TABULATED
    order = np.lexsort([hits / sizes.clip(1), sizes == 0]) if many else np.arange(len(sizes))
    rows = [
        {
            "name": names[each],
            "unseen": each >= classes,
            "images": sizes[each],
            "recall": found.metrics["recalls"][each],
            "interval": found.metrics["by_class"][each]["interval"],
            "precision": hits[each] / answers[each] if answers[each] else None,
            "f1": found.metrics["class_figures"][each]["f1"] if each < classes else None,
            "cells": [] if many else list(zip(confusion[each], shares[each], strict=True)),
        }
        for each in order[:_MOST_LISTED]
    ]
    truth, answer = np.nonzero(confusion * (1 - np.eye(len(sizes), classes)))
    counts = confusion[truth, answer]
    commonest = np.argsort(-counts, kind="stable")[:_CONFUSIONS]
    return {
        "rows": rows,
        "unlisted": len(sizes) - len(rows),
        "columns": names[:classes],
        "picture": data_url(shaded(np.sqrt(shares[:_MOST_LISTED]))) if many else None,
        "commonest": [(names[truth[at]], names[answer[at]], counts[at]) for at in commonest],
    }


def calibration_chart(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, object]:
    """Accuracy against confidence, with dots as large as their bins."""
    bins = reliability(probabilities, truth)
    counts, confidence, accuracy = bins[:, bins[0] > 0]
    across, up = (Axis(title, np.linspace(0, 1, 5), ".0%") for title in ("Confidence", "Accuracy"))
    return chart(across, up, confidence, accuracy, 2.5 + 7.5 * np.sqrt(counts / counts.max()))


def curve_charts(curves: list[dict[str, Any] | None]) -> list[dict[str, object]]:
    """The ROC curves and the precision-recall curves, with a line for each of `curve_points`."""
    charts = []
    for kind, titles in (
        ("roc", ("False alarms", "Recall")),
        ("precision_recall", ("Recall", "Precision")),
    ):
        across, up = (Axis(title, np.linspace(0, 1, 5), ".0%") for title in titles)
        lines = [
            chart(across, up, *np.array(list(each[kind].values())), joined=True)
            for each in curves
            if each
        ]
        charts += [
            first | {"dots": [], "lines": [each["dots"] for each in lines]} for first in lines[:1]
        ]
    return charts


def class_curves(found: Evaluation, names: list[str]) -> dict[str, Any]:
    """The curves of the positive class, or of the weakest few. Perfect ones say nothing."""
    figures = found.metrics["class_figures"]
    drawn = [at for at, each in enumerate(figures) if each["curves"] and each["auroc"] < 1]
    if found.metrics["positive"] is not None:
        drawn = [at for at in drawn if found.class_names[at] == found.metrics["positive"]]
    drawn = sorted(drawn, key=lambda at: figures[at]["average_precision"])[:_MOST_LINES]
    return {
        "charts": curve_charts([figures[at]["curves"] for at in drawn]),
        "legend": [(names[at], figures[at]) for at in drawn],
    }


def scatter_charts(found: Evaluation, names: list[str]) -> list[dict[str, object]]:
    """A regressor's predictions against the truth, for the first few outputs."""
    step, charts = -(-len(found.truth) // _MOST_DOTS), []
    for output, name in enumerate(names[:_MOST_SCATTERS]):
        pair = found.truth[::step, output], found.predictions.scores[::step, output]
        axes = (Axis.over(f"{side} {name}", np.array(pair)) for side in ("True", "Predicted"))
        charts.append(chart(next(axes), next(axes), *pair, 2.2))
    return charts


def history_charts(history: list[dict[str, Any]]) -> list[dict[str, object]]:
    """Accuracy and atoms during selection. A chart that says nothing is left out."""
    titles = {"features": "Features", "atoms": "Atoms in use", "accuracy": "Accuracy"}
    charts = []
    for pair in (("features", "accuracy"), ("atoms", "accuracy"), ("features", "atoms")):
        points = np.array([[at[key] for key in pair] for at in history if set(pair) <= set(at)])
        if len(points) < _FEWEST_POINTS or not np.ptp(points[:, 0]):
            continue
        if pair[1] == "atoms" and not np.ptp(points[:, 1]):
            continue
        across, up = (
            Axis.over(titles[key], values, ".1%" if key == "accuracy" else ",.0f")
            for key, values in zip(pair, points.T, strict=True)
        )
        charts.append(chart(across, up, points[:, 0], points[:, 1], 2.5, joined=True))
    return charts
