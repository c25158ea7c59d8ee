"""Running a model over any number of images, a shard at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from patchpool.errors import OptionError
from patchpool.images import Images
from patchpool.images.batches import Rows, gather, map_pixels
from patchpool.model.detector import Detector
from patchpool.model.model import Model
from patchpool.shards import Executor


@dataclass(frozen=True, eq=False)
class Predictions:
    """Answers for a run of images. Rows listed in `failures` mean nothing.

    `probabilities` and `decisions` are None for a regressor, and the first for a detector. A
    decision is a class number, or UNKNOWN. `novelty` above 1 marks an image that is unlike the
    training images.
    """

    scores: np.ndarray
    probabilities: np.ndarray | None
    decisions: np.ndarray | None
    novelty: np.ndarray
    failures: dict[int, str]

    @property
    def unfamiliar(self) -> np.ndarray:
        """Which images are unlike the training images."""
        return self.novelty > 1


def measure(model: Model | Detector, pixels: np.ndarray, with_novelty: bool = True) -> np.ndarray:
    """Give each image's scores, then its novelty, which is zero if it is not asked for."""
    if isinstance(model, Detector):
        return np.c_[model(pixels)[:, 0], np.zeros(len(pixels))]
    pooled, novelty = model.encoder(pixels), np.zeros(len(pixels))
    if with_novelty and model.novelty is not None:
        novelty = model.novelty.distances(pooled, *model.head.affine)
    return np.column_stack([model.head.scores(pooled), novelty])


def answer(model: Model | Detector, measured: Rows, min_confidence: float = 0) -> Predictions:
    """Predict from the rows of `measure`."""
    scores, novelty = measured.values[:, :-1], measured.values[:, -1]
    probabilities, decisions = model.task.answer(scores, min_confidence)
    return Predictions(scores, probabilities, decisions, novelty, measured.failures)


def _measured_runs(
    model: Model | Detector,
    images: Images,
    executor: Executor,
    min_confidence: float,
    with_novelty: bool,
) -> Iterator[Rows]:
    if not 0 <= min_confidence <= 1:
        raise OptionError(f"The least confidence must be from 0 to 1, not {min_confidence}")
    each = partial(measure, model, with_novelty=with_novelty)
    return map_pixels(each, images, model.pixel_format, executor, "Predicting")


def stream_predictions(
    model: Model | Detector, images: Images, executor: Executor, *, min_confidence: float = 0
) -> Iterator[Predictions]:
    """Yield the predictions for successive runs of `images`."""
    runs = _measured_runs(model, images, executor, min_confidence, with_novelty=True)
    return (answer(model, run, min_confidence) for run in runs)


def predict(
    model: Model | Detector,
    images: Images,
    executor: Executor,
    *,
    min_confidence: float = 0,
    with_novelty: bool = True,
) -> Predictions:
    """Predict all of `images`. A decision less probable than `min_confidence` is UNKNOWN."""
    runs = _measured_runs(model, images, executor, min_confidence, with_novelty)
    return answer(model, gather(runs, len(images)), min_confidence)
