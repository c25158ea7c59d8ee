"""Two models' answers side by side, as one HTML page that needs no network."""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.evaluation.comparison import wording
from patchpool.evaluation.comparison.answering import Outliners
from patchpool.evaluation.comparison.pipeline import Comparison
from patchpool.images.batches import load_all, refuse_unreadable
from patchpool.model.explanation import explain
from patchpool.model.model import Model
from patchpool.model.prediction import stream_predictions
from patchpool.report import overlays, pictures
from patchpool.report.flaw_picture import views
from patchpool.report.rendering import render
from patchpool.shards import Executor
from patchpool.tasks import Detection, Segmentation, Task

_MOST_CARDS, _MOST_LISTED = 24, 1000  # Of each kind of change.
_SIDE, _OUTLINE_SIDE = 192, 320

Views = list[str]  # The image, any true mask, then what the old and the new model see in it.


def comparison_page(found: Comparison, executor: Executor, names: Sequence[str] = ()) -> str:
    """Draw the verdict, the figures and the changed answers. `names` are the models' files."""
    values, sections = found.values, []
    for kind, title in wording.TITLES.items():
        changes = [
            each | {"file": pictures.image_name(each["path"])}
            for each in values["changes"]
            if each["change"] == kind
        ]
        cards, listed = changes[:_MOST_CARDS], changes[_MOST_CARDS:][:_MOST_LISTED]
        if cards:
            data = found.data.take(np.array([each["index"] for each in cards]))
            drawn = _views(found.models[0].task, found.models, data, executor)
            cards = [card | {"views": own} for card, own in zip(cards, drawn, strict=True)]
        own = {"kind": kind, "title": title, "count": len(changes)}
        sections.append(own | {"cards": cards, "listed": listed})
    return render(
        "comparison.html",
        result=values,
        scope=wording.scope(values),
        figures=list(map(wording.figure_cells, values["figures"])),
        sections=sections,
        names=list(map(pictures.image_name, names)),
    )


def _encoded(*shown: np.ndarray) -> Views:
    return [pictures.data_url(each, "jpeg") for each in shown]


@singledispatch
def _views(task: Task, models: Sequence[Model], data: Dataset, executor: Executor) -> list[Views]:
    """Show each model's evidence for its own answer, on the part of the image that it sees."""
    drawn = []
    with progress.task("Drawing heat maps", len(data.images)) as advance:
        for at in range(len(data.images)):
            image, heats = data.images.take([at]), []
            for model in models:
                size = model.pixel_format
                heat = explain(model, load_all(image, size)[0]).heat
                display = size.resized(*pictures.fitted(heat.shape, _SIDE))
                picture = pictures.viewable(load_all(image, display)[0], size)
                heats.append(pictures.overlay(picture, heat))
            drawn.append(_encoded(picture, *heats))
            advance(1)
    return drawn


@_views.register
def _(task: Detection, models: Sequence[Model], data: Dataset, executor: Executor) -> list[Views]:
    def pairs(model: Any) -> list[tuple[np.ndarray, np.ndarray]]:
        return [
            views(model.pixel_format, run.take([at]), model.task.finding(said, at), _SIDE)
            for run, said in stream_predictions(model, data.images, executor)
            for at in range(len(run))
        ]

    both = zip(*map(pairs, models), strict=True)
    return [_encoded(picture, old, new) for (_, old), (picture, new) in both]


def _outlines(both: Outliners, loaded: list[np.ndarray], classes: list[np.ndarray]) -> Views:
    picture = overlays.shown_image(loaded[1], both.models[1].pixel_format, _OUTLINE_SIDE)
    true, *found = classes
    background = Segmentation(both.legend).measuring.background
    errors = (overlays.error_map(true, own, background) for own in found)
    marked = (overlays.marked_errors(picture, own) for own in errors)
    return _encoded(picture, overlays.filled(picture, true, both.legend.colours), *marked)


@_views.register
def _(
    task: Segmentation, models: Sequence[Model], data: Dataset, executor: Executor
) -> list[Views]:
    drawn = list[Views]()
    for _, own, failures in Outliners.of(models).each(_outlines, data, executor, "Drawing"):
        refuse_unreadable(failures)
        drawn += own
    return drawn
