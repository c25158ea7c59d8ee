"""Scoring a model on labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, singledispatch
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.datasets.copies import Known, copied_from, find_copies, joined
from patchpool.datasets.image_set import ImageSet
from patchpool.errors import DataError
from patchpool.evaluation.groups import group_figures
from patchpool.evaluation.localisation import image_counts, masks_by_row, pixel_metrics
from patchpool.evaluation.overlap import measure_overlaps, together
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
from patchpool.model.memories import seen_share
from patchpool.model.model import Model
from patchpool.model.prediction import answer
from patchpool.shards import Arrays, Executor
from patchpool.tasks import Segmentation
from patchpool.tasks.task import Predictions, Task, Truth, Values
from patchpool.threads import run_in_threads

_ITEMISED = ("confusion", "recalls", "by_class")
_NOTABLE_COPIES = 0.01  # Fewer cannot move a score by a point.


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A model's answers beside the truth. Row i of each is the image at position `kept[i]`.

    The `metrics` are the task's, with counts of the images `skipped` and `unfamiliar`, and any
    `warnings`. They count the `duplicates` of training images that were recognised, and have the
    scores `without_duplicates`, or None if no other image is left. Images with one number in
    `units` are not independent, and the model was trained on those that are `seen`.
    """

    metrics: Values
    predictions: Predictions
    truth: Truth
    kept: np.ndarray
    units: np.ndarray
    seen: np.ndarray


def evaluate(
    model: Model,
    data: Dataset,
    executor: Executor,
    *,
    good: Sequence[Any] = (),
    skip_unreadable: bool = False,
    training_images: Known | None = None,
    scores: np.ndarray | None = None,
) -> Evaluation:
    """Predict the images, and compare with the labels, which match the model's classes by name.

    Unreadable images are all named, unless `skip_unreadable` is set. Copies,
    and images of one group, do not count as independent in the intervals. A model recognises exact
    copies of its training images; with `training_images`, near ones are found too. Any `scores`
    stand in for the model's own. A model with maps is also scored on any masks.
    """
    images, labels, task = data.images, np.asanyarray(data.labels), model.task
    if not len(images) or labels.shape[:1] != (len(images),):
        raise DataError(f"There are {len(images):,} images, and labels have shape {labels.shape}")
    task.allow(good=good)
    predictions, truth, known, kept, further, warnings = _score_each(
        task, model, data, task.truth(labels, good), executor, skip_unreadable, scores
    )
    scores = predictions.scores
    units = find_copies(known, executor.threads)
    units = units if data.groups is None else joined(units, np.asarray(data.groups)[kept])
    metrics = (
        task.metrics(truth.values, scores, units) | further | task.figures(truth, scores, units)
    )
    metrics |= {"skipped": len(images) - len(kept), "unfamiliar": int(predictions.unfamiliar.sum())}
    if data.groups is not None:
        groups = np.asarray(data.groups)[kept]
        metrics |= group_figures(task, truth.values, scores, groups)
        metrics["by_group"] = _by_group(task, groups, truth.values, scores)
    if training_images is None:
        seen = np.isin(known.fingerprints, [] if model.seen is None else model.seen)
    else:
        seen = copied_from(known, training_images, executor.threads)
    metrics |= {"duplicates": int(seen.sum()), "without_duplicates": None}
    if not seen.all():
        without = task.metrics(truth.values[~seen], scores[~seen], units[~seen])
        metrics["without_duplicates"] = {k: v for k, v in without.items() if k not in _ITEMISED}
    warnings += [*truth.warnings, *_unverified(data.verified)]
    warnings += _trained_on(max(seen.mean(), seen_share(model.seen, known.fingerprints)))
    warnings += task.cautions(metrics)
    warnings += task.shortfall(metrics, model.record.expected) if model.record.expected else []
    metrics["warnings"] = list(map(str, warnings))
    return Evaluation(metrics, predictions, truth, kept, units, seen)


class _Scored(NamedTuple):
    """What is known of the images that are `kept`, with any `further` metrics and warnings."""

    predictions: Predictions
    truth: Truth
    known: Known
    kept: np.ndarray
    further: Values
    warnings: list[str]


@singledispatch
def _score_each(
    task: Task,
    model: Model,
    data: Dataset,
    truth: Truth,
    executor: Executor,
    skip_unreadable: bool,
    scores: np.ndarray | None,
) -> _Scored:
    images, (height, width) = data.images, model.record.native_size
    paired = data.masks if all(model.encoder.map_shape) else {}
    masks, warnings = masks_by_row(images.names, truth.values, paired) if paired else ({}, [])
    loaded = ImageSet.load(executor, images, model.pixel_format, (height, width), training=False)
    kept = np.delete(np.arange(len(images)), list(loaded.failures))
    try:
        check_failures(loaded.failures, len(images), skip_unreadable)
        loaded.warn_of_pages()
        (measured, by_pixel), signatures = _measure_set(model, loaded, masks), loaded.signatures()
    finally:
        loaded.pixels.release()
    if scores is not None:
        measured[:, 1:] = scores
    predictions, truth = answer(model, Rows(measured[kept], {})), truth.take(kept)
    known = Known(loaded.fingerprints[kept], signatures[kept], truth.strata)
    return _Scored(predictions, truth, known, kept, by_pixel, warnings)


@_score_each.register
def _(
    task: Segmentation,
    model: Model,
    data: Dataset,
    truth: Truth,
    executor: Executor,
    skip_unreadable: bool,
    _: None,
) -> _Scored:
    tallies, confusion, known, kept, failures = measure_overlaps(model, data, executor)
    check_failures(failures, len(data.images), skip_unreadable)
    if not confusion.any():
        raise DataError("No pixel of these masks is labelled, so there is nothing to score")
    none = np.zeros((len(kept), 0))
    found = Predictions(tallies, None, None, np.zeros(len(kept)), {}, none, [], none)
    further = {"confusion": confusion.tolist()}
    return _Scored(found, truth.take(kept), together(known), kept, further, [])


def _measure(shard: Arrays, model: Model) -> Rows:
    return Rows(model.measure(shard["pixels"]), {}, shard["sizes"])


def _measure_set(
    model: Model, loaded: ImageSet, masks: dict[int, Any]
) -> tuple[np.ndarray, Values]:
    """Give the rows of `Model.measure` but for maps, which are scored on `masks` as they come."""
    measured, counts = np.empty((len(loaded), 1 + model.head.outputs)), np.zeros((3, 1))
    parts = loaded.executor.stream(_measure, loaded.pixels, label="Predicting", model=model)
    for rows, part in zip(loaded.members, parts, strict=True):
        measured[rows], found = part.values[:, : measured.shape[1]], answer(model, part)
        scored = [
            (found.maps[at], found.placements[at], masks[row])
            for at, row in enumerate(rows.tolist())
            if row in masks and row not in loaded.failures
        ]
        each = run_in_threads(lambda own: image_counts(*own), scored, loaded.executor.threads)
        counts = counts + sum(each)
    return measured, pixel_metrics(counts)


def _by_group(
    task: Task, groups: np.ndarray, truth: np.ndarray, scores: np.ndarray
) -> list[Values]:
    """Score each group, the worst first."""
    names, own = np.unique(groups.astype(str), return_inverse=True)
    members, ranked = np.split(own.argsort(kind="stable"), np.bincount(own).cumsum()[:-1]), []
    for name, rows in zip(names.tolist(), members, strict=True):
        key, figures = task.summary(truth[rows], scores[rows])
        ranked.append(((key, -len(rows)), {"group": name, "images": len(rows)} | figures))
    return [row for _, row in sorted(ranked, key=lambda pair: pair[0])]


def _trained_on(share: float) -> list[str]:
    text = (
        f"The model was trained on {share:.0%} of these images, or on copies of them, so its score "
        "here is too high. Score it on images that it has not seen."
    )
    return [text] * bool(share >= _NOTABLE_COPIES)


def _unverified(verified: np.ndarray | None) -> list[str]:
    """Say if some of the labels that were scored against came with a model's help."""
    if verified is None or verified.all():
        return []
    return [
        f"A model proposed or picked {np.count_nonzero(~verified):,} of these labels on the "
        "labelling page, so the score may mislead. Score it on images that were drawn at random, "
        "and labelled with no proposal in view."
    ]


def check_readable(
    images: Images, pixel_format: PixelFormat, executor: Executor, *, skip_unreadable: bool = False
) -> None:
    """Raise now what `evaluate` would later raise about `images`, keeping no pixels."""
    small = pixel_format.resized(8, 8)
    runs = map_pixels(fingerprints, images, small, executor, "Checking test images")
    check_failures(gather(runs, len(images)).failures, len(images), skip_unreadable)


def check_failures(failures: dict[int, str], count: int, skip_unreadable: bool) -> None:
    """Refuse the images that failed to load, unless they may be skipped and others are left."""
    if len(failures) == count:
        raise DataError(f"None of the {count:,} images can be used. The first is {failures[0]}")
    if not skip_unreadable:
        refuse_unreadable(failures, SKIPPING_ADVICE)


def scores_to_judge(model: Model, images: Images, executor: Executor) -> np.ndarray:
    """Score images, and warn if the model was trained on them."""
    each = partial(with_fingerprints, partial(model.measure, detailed=False))
    scores, hashes = split_fingerprints(
        measure_all(each, images, model.pixel_format, executor, "Predicting")
    )
    for text in [*_trained_on(seen_share(model.seen, hashes)), *_unverified(images.verified)]:
        progress.warn(text)
    return scores[:, 1:]
