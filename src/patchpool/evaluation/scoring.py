"""Scoring a model on labelled images."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from patchpool.errors import DataError
from patchpool.evaluation.metrics import classification_metrics, regression_metrics
from patchpool.images import Images, PixelFormat, load_pixels
from patchpool.images.fingerprints import fingerprints
from patchpool.model.labels import class_name, number_labels
from patchpool.model.model import Model
from patchpool.model.prediction import (
    SKIPPING_ADVICE,
    Predictions,
    answer,
    map_images,
    refuse_unreadable,
)
from patchpool.shards import Arrays, Executor

_SHARD = 64
_ITEMISED = ("confusion", "recalls")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's answers beside the truth. Row i of each is the image at position `kept[i]`.

    Attributes
    ----------
    metrics : dict
        Those of `classification_metrics` or `regression_metrics`, with counts of the images
        `skipped` and `unfamiliar`, and a classifier's `unseen_classes`. Given the training images'
        fingerprints, it also counts their `duplicates` here, and has the scores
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
    images: Images,
    labels: Any,
    executor: Executor,
    *,
    input_range: Sequence[float] | None = None,
    skip_unreadable: bool = False,
    training_fingerprints: np.ndarray | None = None,
    groups: Any = None,
) -> Evaluation:
    """Predict `images`, and compare with `labels`, which match the model's classes by name.

    Unreadable images are all named before any is encoded, unless `skip_unreadable` is set. Images
    that share a value in `groups` do not count as independent in the intervals.
    """
    labels = _checked_labels(model, labels, len(images))
    runs = [images.take(slice(start, start + _SHARD)) for start in range(0, len(images), _SHARD)]
    pixels = executor.store(
        _load,
        runs,
        label="Reading images",
        pixel_format=model.pixel_format,
        input_range=input_range,
    )
    try:
        failures = _failures(executor.stream(_reasons, pixels), len(images), skip_unreadable)
        with executor.blas():
            parts = list(executor.stream(_predict, pixels, label="Predicting", model=model))
    finally:
        pixels.release()
    kept = np.delete(np.arange(len(images)), list(failures))
    scores, probabilities, decisions, novelty, hashes = (
        None if column[0] is None else np.concatenate(column)[kept]
        for column in zip(*parts, strict=True)
    )
    assert scores is not None and novelty is not None and hashes is not None
    predictions = Predictions(scores, probabilities, decisions, novelty, {})

    truth, names = labels[kept], []
    metrics: dict[str, Any] = {}
    if model.classes is not None:
        truth, metrics["unseen_classes"] = number_labels(model.classes, truth)
        names = [*map(class_name, model.classes), *metrics["unseen_classes"]]
    units = None if groups is None else np.asarray(groups)[kept]
    metrics = _score(model, predictions, truth, units, slice(None)) | metrics
    metrics |= {"skipped": len(failures), "unfamiliar": int(predictions.unfamiliar.sum())}
    if training_fingerprints is not None:
        new = ~np.isin(hashes, training_fingerprints)
        metrics |= {"duplicates": int((~new).sum()), "without_duplicates": None}
        if new.any():
            without = _score(model, predictions, truth, units, new)
            metrics["without_duplicates"] = {
                name: value for name, value in without.items() if name not in _ITEMISED
            }
    return Evaluation(metrics, predictions, truth, kept, names)


def check_readable(
    images: Images,
    pixel_format: PixelFormat,
    executor: Executor,
    *,
    input_range: Sequence[float] | None = None,
    skip_unreadable: bool = False,
) -> None:
    """Raise now what `evaluate` would later raise about `images`, keeping no pixels."""
    reasons = map_images(
        executor,
        _load_reasons,
        images,
        "Checking test images",
        pixel_format=pixel_format.resized(8, 8),
        input_range=input_range,
    )
    _failures(reasons, len(images), skip_unreadable)


def _checked_labels(model: Model, labels: Any, count: int) -> np.ndarray:
    labels = np.asarray(labels)
    if not count or labels.shape[:1] != (count,):
        raise DataError(f"There are {count:,} images, and labels have shape {labels.shape}")
    if model.classes is not None:
        return labels
    try:
        values = labels.astype(np.float64).reshape(count, len(model.bias))
    except (TypeError, ValueError) as error:
        raise DataError(f"This model needs {len(model.bias)} number(s) for each image") from error
    if not np.isfinite(values).all():
        raise DataError("The targets contain NaN or infinity")
    return values


def _load(images: Images, pixel_format: PixelFormat, input_range: Sequence[float] | None) -> Arrays:
    loaded = load_pixels(images, pixel_format, input_range=input_range)
    reasons = [loaded.failures.get(row, "") for row in range(len(images))]
    return {"pixels": np.array(loaded.pixels), "reasons": np.array(reasons, str)}


def _reasons(shard: Arrays) -> list[str]:
    return shard["reasons"].tolist()


def _load_reasons(images: Images, **how: Any) -> list[str]:
    return _reasons(_load(images, **how))


def _failures(reasons: Iterable[list[str]], count: int, skip_unreadable: bool) -> dict[int, str]:
    each = (reason for run in reasons for reason in run)
    failures = {position: reason for position, reason in enumerate(each) if reason}
    if len(failures) == count:
        raise DataError(f"None of the {count:,} images can be used. The first is {failures[0]}")
    if not skip_unreadable:
        refuse_unreadable(failures, SKIPPING_ADVICE)
    return failures


def _predict(shard: Arrays, model: Model) -> tuple[np.ndarray | None, ...]:
    pixels = shard["pixels"]
    found = answer(model, model.pooled(pixels))
    return found.scores, found.probabilities, found.decisions, found.novelty, fingerprints(pixels)


def _score(
    model: Model,
    predictions: Predictions,
    truth: np.ndarray,
    units: np.ndarray | None,
    rows: slice | np.ndarray,
) -> dict[str, Any]:
    units = None if units is None else units[rows]
    if predictions.probabilities is None or predictions.decisions is None:
        return regression_metrics(truth[rows], predictions.scores[rows], units)
    return classification_metrics(
        truth[rows],
        predictions.decisions[rows],
        predictions.probabilities[rows],
        None if model.threshold is None else model.threshold.positive,
        units,
    )
