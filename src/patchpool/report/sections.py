"""What each task's page shows, as values for its template."""

from functools import singledispatch
from typing import Any

import numpy as np

from patchpool.messages import number_text
from patchpool.model.prediction import stream_predictions
from patchpool.report import tables
from patchpool.report.flaw_picture import views
from patchpool.report.gallery import MOST_OUTPUTS, Results, pooled_pictures
from patchpool.report.outline_gallery import outline_pictures
from patchpool.report.pictures import data_url, image_name, shortened
from patchpool.tasks import Classification, Detection, Regression, Segmentation, Tagging, Task
from patchpool.tasks.tags.metrics import weakest_first

_MOST_MISTAKES, _MOST_FINDINGS, _FINDING_SIDE = 12, 9, 256


@singledispatch
def sections(task: Task, results: Results) -> dict[str, Any]:
    """Give the values of a task's template. Each kind registers its own."""
    raise NotImplementedError


@sections.register
def _classes(task: Classification, results: Results) -> dict[str, Any]:
    found, names = results.found, results.names
    truth, (chances, said) = found.truth.values, task.answer(found.predictions.scores)
    wrong = np.flatnonzero(said != truth)
    surest = wrong[np.argsort(-chances[wrong, said[wrong]], kind="stable")[:_MOST_MISTAKES]]
    mistakes = [
        (row, said[row], {"truth": names[truth[row]], "probability": chances[row, said[row]]})
        for row in surest
    ]
    sizes = np.bincount(truth, minlength=len(task.names))[: len(task.names)]
    largest = sorted(np.argsort(-sizes, kind="stable")[:MOST_OUTPUTS].tolist())
    return pooled_pictures(results, mistakes, {at: truth == at for at in largest}) | {
        "wrong": len(wrong),
        "classes": tables.class_tables(found, names),
        "curves": tables.class_curves(found, names),
        "calibration": tables.calibration_chart(chances, truth),
    }


@sections.register
def _tags(task: Tagging, results: Results) -> dict[str, Any]:
    found, names, by_tag = results.found, results.names, results.found.metrics["by_tag"]
    truth, (chances, said) = found.truth.values, task.answer(found.predictions.scores)
    wrong = truth == 1 - said
    gaps = np.where(wrong, np.abs(chances - truth), -1)
    rows = np.argsort(-gaps.max(axis=1), kind="stable")[: min(wrong.any(1).sum(), _MOST_MISTAKES)]
    mistakes = [
        (row, at, {"missed": bool(truth[row, at]), "probability": chances[row, at]})
        for row, at in zip(rows, gaps[rows].argmax(axis=1), strict=True)
    ]
    commonest = sorted(np.argsort(-(truth == 1).sum(axis=0), kind="stable")[:MOST_OUTPUTS].tolist())
    order = [task.names.index(name) for name in weakest_first(by_tag)]
    tags = {at: by_tag[task.names[at]] | {"name": names[at]} for at in order}
    return pooled_pictures(results, mistakes, {at: truth[:, at] == 1 for at in commonest}) | {
        "tags": [own | {"threshold": task.limits[at]} for at, own in tags.items()],
        "curves": tables.tag_curves(found, tags),
        "calibration": tables.tag_calibration_chart(chances, truth),
    }


@sections.register
def _values(task: Regression, results: Results) -> dict[str, Any]:
    truth, said = results.found.truth.values, results.found.predictions.scores
    errors = np.abs(said - truth)
    rows = np.argsort(-errors.max(axis=1), kind="stable")[:_MOST_MISTAKES]
    mistakes = [
        (row, at, {"truth": number_text(truth[row, at]), "answer": number_text(said[row, at])})
        for row, at in zip(rows, errors[rows].argmax(axis=1), strict=True)
    ]
    members = dict.fromkeys(range(min(task.outputs, MOST_OUTPUTS)), np.ones(len(truth), bool))
    scatters = tables.scatter_charts(results.found, results.names)
    return pooled_pictures(results, mistakes, members) | {"scatters": scatters}


@sections.register
def _anomalies(task: Detection, results: Results) -> dict[str, Any]:
    model, images, found, executor = results
    falling = np.argsort(-found.predictions.scores[:, 0], kind="stable")
    flawed, rejected = (
        each[falling] == 1
        for each in (found.truth.values, task.answer(found.predictions.scores)[1])
    )

    def cards(rows: np.ndarray) -> list[dict[str, Any]]:
        drawn: list[dict[str, Any]] = []
        for run, said in stream_predictions(model, images.take(found.kept[rows]), executor):
            for at, name in enumerate(run.names):
                finding, kind = task.finding(said, at), found.truth.strata[rows[len(drawn)]]
                pair = views(model.pixel_format, run.take([at]), finding, _FINDING_SIDE)
                image, heat = (data_url(each, "jpeg") for each in pair)
                facts = {"file": image_name(name), "label": results.names[kind], "finding": finding}
                drawn.append(facts | {"image": image, "heat": heat})
        return drawn

    caught, metrics = falling[flawed & rejected], found.metrics
    kinds = sorted(metrics["by_kind"].items(), key=lambda pair: pair[1]["rate"])
    return {
        "kinds": [(shortened(name), own) for name, own in kinds],
        "curves": tables.curve_charts([metrics["curves"]] * (metrics["auroc"] != 1)),
        "missed": cards(falling[flawed & ~rejected][::-1][:_MOST_FINDINGS]),
        "alarms": cards(falling[~flawed][:_MOST_FINDINGS]),
        "caught": cards(caught[:: len(caught) // _MOST_FINDINGS + 1]),
    }


@sections.register
def _regions(task: Segmentation, results: Results) -> dict[str, Any]:
    metrics, names = results.found.metrics, results.names
    classes = [
        metrics["by_class"][name] | {"name": shown, "colour": colour}
        for name, shown, colour in zip(task.names, names, task.describe()["colours"], strict=True)
    ]
    return outline_pictures(results) | {
        "classes": classes,
        "weakest": sorted(classes, key=lambda own: (not own["pixels"], own["iou"] or 0)),
        "confused": tables.confusion_table(np.array(metrics["confusion"]), names),
    }
