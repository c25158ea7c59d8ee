"""Scoring a model on labelled images."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.datasets.copies import Known, copied_from, find_copies, joined
from patchpool.datasets.image_set import ImageSet
from patchpool.errors import DataError
from patchpool.evaluation.cautions import below_estimate, cautions, trained_on, unverified
from patchpool.evaluation.figures import by_group, class_figures
from patchpool.evaluation.metrics import score
from patchpool.images import Images, PixelFormat
from patchpool.images.batches import (
    SKIPPING_ADVICE,
    Rows,
    gather,
    map_pixels,
    measure_all,
    refuse_unreadable,
)
from patchpool.images.fingerprints import fingerprints, split_fingerprints, with_fingerprints
from patchpool.model.labels import number_labels
from patchpool.model.model import Model
from patchpool.model.prediction import Predictions, answer, measure
from patchpool.model.seen import seen_share
from patchpool.model.task import Classification
from patchpool.shards import Arrays, Executor

_ITEMISED = ("confusion", "recalls", "by_class")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's answers beside the truth. Row i of each is the image at position `kept[i]`.

    Attributes
    ----------
    metrics : dict
        Those of `classification_metrics` or `regression_metrics`, with counts of the images
        `skipped` and `unfamiliar`, a classifier's `unseen_classes`, and any `warnings`. It counts
        the `duplicates` of training images that were recognised, and has the scores
        `without_duplicates` (None if no other image is left).
    truth : (images,) class numbers, or (images, outputs) values
    class_names : list of str
        The model's classes, then those that it never saw. Empty for a regressor.
    """

    metrics: dict[str, Any]
    predictions: Predictions
    truth: np.ndarray
    kept: np.ndarray
    class_names: list[str]


def evaluate(
    model: Model,
    data: Dataset,
    executor: Executor,
    *,
    skip_unreadable: bool = False,
    training_images: Known | None = None,
    scores: np.ndarray | None = None,
) -> Evaluation:
    """Predict the images, and compare with the labels, which match the model's classes by name.

    Unreadable images are all named before any is encoded, unless `skip_unreadable` is set. Copies,
    and images of one group, do not count as independent in the intervals. A model recognises exact
    copies of its training images; with `training_images`, near ones are found too. Any `scores`
    stand in for the model's own.
    """
    images, labels = data.images, _checked_labels(model, data.labels, len(data.images))
    height, width = model.record.native_size
    loaded = ImageSet.load(executor, images, model.pixel_format, (height, width), training=False)
    kept = np.delete(np.arange(len(images)), list(loaded.failures))
    try:
        check_failures(loaded.failures, len(images), skip_unreadable)
        loaded.warn_of_pages()
        parts = executor.stream(_measure, loaded.pixels, label="Predicting", model=model)
        measured, signatures = loaded.join(parts).T, loaded.signatures()
    finally:
        loaded.pixels.release()
    if scores is not None:
        measured[:, :-1] = scores
    predictions, task = answer(model, Rows(measured[kept], {})), model.task
    truth, names, classes = labels[kept], [], np.zeros(len(kept), int)
    metrics: dict[str, Any] = {
        "skipped": len(loaded.failures),
        "unfamiliar": int(predictions.unfamiliar.sum()),
    }
    if isinstance(task, Classification):
        truth, metrics["unseen_classes"] = number_labels(task.classes, truth)
        names, classes = task.names + metrics["unseen_classes"], truth
    known = Known(loaded.fingerprints[kept], signatures[kept], classes)
    units = find_copies(known, executor.threads)
    units = units if data.groups is None else joined(units, np.asarray(data.groups)[kept])
    metrics = score(task, truth, predictions.scores, units) | metrics
    if isinstance(task, Classification):
        metrics |= class_figures(task, truth, *task.answer(predictions.scores)[::-1])
    if data.groups is not None:
        right = predictions.decisions is not None and predictions.decisions == truth
        outcomes = (
            right
            if isinstance(right, np.ndarray)
            else np.abs(predictions.scores - truth).mean(axis=1)
        )
        metrics["by_group"] = by_group(np.asarray(data.groups)[kept], outcomes)
    if training_images is None:
        seen = np.isin(known.fingerprints, [] if model.seen is None else model.seen)
    else:
        seen = copied_from(known, training_images, executor.threads)
    metrics |= {"duplicates": int(seen.sum()), "without_duplicates": None}
    if not seen.all():
        without = score(task, truth[~seen], predictions.scores[~seen], units[~seen])
        metrics["without_duplicates"] = {
            name: each for name, each in without.items() if name not in _ITEMISED
        }
    share = max(seen.mean(), seen_share(model.seen, known.fingerprints))
    metrics["warnings"] = trained_on(share) + unverified(data.verified) + cautions(metrics, task)
    metrics["warnings"] += below_estimate(metrics, model.record.expected)
    return Evaluation(metrics, predictions, truth, kept, names)


def check_readable(
    images: Images, pixel_format: PixelFormat, executor: Executor, *, skip_unreadable: bool = False
) -> None:
    """Raise now what `evaluate` would later raise about `images`, keeping no pixels."""
    small = pixel_format.resized(8, 8)
    runs = map_pixels(fingerprints, images, small, executor, "Checking test images")
    check_failures(gather(runs, len(images)).failures, len(images), skip_unreadable)


def _checked_labels(model: Model, labels: Any, count: int) -> np.ndarray:
    labels = np.asarray(labels)
    if not count or labels.shape[:1] != (count,):
        raise DataError(f"There are {count:,} images, and labels have shape {labels.shape}")
    if isinstance(model.task, Classification):
        return labels
    try:
        values = labels.astype(np.float64).reshape(count, model.head.outputs)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"This model needs {model.head.outputs} number(s) for each image"
        ) from error
    if not np.isfinite(values).all():
        raise DataError("The targets contain NaN or infinity")
    return values


def check_failures(failures: dict[int, str], count: int, skip_unreadable: bool) -> None:
    """Refuse the images that failed to load, unless they may be skipped and others are left."""
    if len(failures) == count:
        raise DataError(f"None of the {count:,} images can be used. The first is {failures[0]}")
    if not skip_unreadable:
        refuse_unreadable(failures, SKIPPING_ADVICE)


def _measure(shard: Arrays, model: Model) -> np.ndarray:
    return measure(model, shard["pixels"]).T


def _scores(model: Model, pixels: np.ndarray) -> np.ndarray:
    return model.head.scores(model.encoder(pixels))


def scores_to_judge(model: Model, images: Images, executor: Executor) -> np.ndarray:
    """Score images, and warn if the model was trained on them."""
    each = partial(with_fingerprints, partial(_scores, model))
    scores, hashes = split_fingerprints(
        measure_all(each, images, model.pixel_format, executor, "Predicting")
    )
    for text in trained_on(seen_share(model.seen, hashes)):
        progress.warn(text)
    return scores
