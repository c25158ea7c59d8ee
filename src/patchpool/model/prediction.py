"""Running a model over any number of images, a shard at a time."""

import math
from collections.abc import Generator
from contextlib import closing
from functools import partial, singledispatch
from typing import cast

import numpy as np

from patchpool.errors import OptionError
from patchpool.images import Images
from patchpool.images.batches import Rows, gather, map_pixels
from patchpool.images.placement import Placement
from patchpool.model.model import Model
from patchpool.model.outlining import census, map_images
from patchpool.shards import Executor
from patchpool.tasks import Segmentation, Task
from patchpool.tasks.task import Predictions


def answer(model: Model, measured: Rows, min_confidence: float = 0) -> Predictions:
    """Predict from the rows of `Model.measure`."""
    widths = 1, model.head.outputs, math.prod(model.encoder.map_shape)
    novelty, scores, maps, details = np.hsplit(measured.values, np.cumsum(widths))
    probabilities, decisions = model.task.answer(scores, min_confidence)
    sizes = measured.sizes.tolist() if maps.size and measured.sizes is not None else []
    maps = maps.astype(np.float32).reshape(len(sizes), *model.encoder.map_shape) if sizes else maps
    placements = [Placement.of(model.pixel_format, *size) for size in sizes]
    known = novelty[:, 0], measured.failures, maps, placements, details
    return Predictions(scores, probabilities, decisions, *known)


def _measured_runs(
    model: Model, images: Images, executor: Executor, min_confidence: float, detailed: bool
) -> Generator[Rows, None, None]:
    if not 0 <= min_confidence <= 1:
        raise OptionError(f"The least confidence must be from 0 to 1, not {min_confidence}")
    each = partial(model.measure, detailed=detailed)
    return cast(Generator, map_pixels(each, images, model.pixel_format, executor, "Predicting"))


Runs = Generator[tuple[Images, Predictions], None, None]


def stream_predictions(
    model: Model, images: Images, executor: Executor, *, min_confidence: float = 0
) -> Runs:
    """Yield successive runs of `images`, each with its predictions, maps and all."""
    return _predicted_runs(model.task, model, images, executor, min_confidence)


@singledispatch
def _predicted_runs(
    task: Task, model: Model, images: Images, executor: Executor, min_confidence: float
) -> Runs:
    done = 0
    with closing(_measured_runs(model, images, executor, min_confidence, True)) as runs:
        for run in runs:
            own = images.take(slice(done, done := done + len(run.values)))
            yield own, answer(model, run, min_confidence)


@_predicted_runs.register
def _(task: Segmentation, model: Model, images: Images, executor: Executor, _: float) -> Runs:
    with closing(map_images(census, model, images, executor)) as runs:
        for own, found, failures in runs:
            yield own, task.predictions(found, failures)


def predict(
    model: Model,
    images: Images,
    executor: Executor,
    *,
    min_confidence: float = 0,
    detailed: bool = True,
) -> Predictions:
    """Predict all of `images`. A decision less probable than `min_confidence` is UNKNOWN.

    Unless `detailed`, novelty is left at zero, which is faster.
    """
    runs = _measured_runs(model, images, executor, min_confidence, detailed)
    unmapped = (run._replace(values=run.values[:, : 1 + model.head.outputs]) for run in runs)
    return answer(model, gather(unmapped, len(images)), min_confidence)
