"""Scoring a detector on labelled images, and on their masks."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.copies import joined
from patchpool.errors import DataError, OptionError
from patchpool.evaluation.cautions import trained_on
from patchpool.evaluation.curves import roc_area
from patchpool.evaluation.detection import detection_metrics
from patchpool.evaluation.figures import against_the_rest, by_group
from patchpool.evaluation.localisation import (
    LONGEST_SIDE,
    pixel_counts,
    pixel_metrics,
    reduced_mask,
)
from patchpool.evaluation.metrics import proportion
from patchpool.evaluation.scoring import check_failures
from patchpool.images.batches import map_pixels
from patchpool.images.entries import Entry
from patchpool.images.fingerprints import split_fingerprints, with_fingerprints
from patchpool.messages import naming, percent, some_of
from patchpool.model.boxes import Box, Placement
from patchpool.model.detector import Detector
from patchpool.model.findings import Finding, findings_of
from patchpool.model.labels import class_name, is_good_name
from patchpool.model.seen import seen_share
from patchpool.shards import Executor
from patchpool.threads import run_in_threads


@dataclass(frozen=True, eq=False)
class DetectorEvaluation:
    """Row i of `scores`, `flawed` and `labels` is the image at position `kept[i]`."""

    metrics: dict[str, Any]
    scores: np.ndarray
    flawed: np.ndarray
    labels: np.ndarray
    kept: np.ndarray


def good_classes(
    labels: np.ndarray, named: Collection[Any] = (), known: Collection[str] | None = None
) -> tuple[str, ...]:
    """Say which labels are good parts: those `named`, those `known` from training, or the like.

    In training, where none are known, a lone class is good whatever its name.
    """
    present = [class_name(label) for label in np.unique(labels)]
    if absent := [name for name in map(class_name, named) if name not in present]:
        raise OptionError(f"`good` names {absent[0]!r}, and the classes are {some_of(present, 12)}")
    found = list(map(class_name, named)) or [
        name for name in present if name in (known or ()) or is_good_name(name)
    ]
    if not found and len(present) > 1:
        raise DataError(
            f"Which of the classes are good parts: {some_of(present, 12)}? Name each with `good`"
        )
    return tuple(found or (present if known is None else ()))


def is_flawed(labels: np.ndarray, good: Collection[str]) -> np.ndarray:
    """Mark the labels that are not among the `good` names."""
    distinct, own = np.unique(labels, return_inverse=True)
    return np.array([class_name(label) not in good for label in distinct])[own]


def _counts(pair: tuple[Finding, Entry | None]) -> np.ndarray:
    finding, entry = pair
    size, extent = finding.placement.size, finding.placement.extent
    scale = min(LONGEST_SIDE / max(size), 1)
    height, width = (max(round(side * scale), 1) for side in size)
    mask = np.zeros((height, width), bool)
    if entry is not None:
        with naming(entry.name):
            mask = reduced_mask(entry.picture().flattened(backdrop=0), height, width)
    left, top, right, bottom = (round(edge * scale) for edge in extent)
    placement = Placement(
        (height, width), Box(left, top, max(right, left + 1), max(bottom, top + 1))
    )
    return pixel_counts(replace(finding, placement=placement).heat, mask)


def evaluate_detector(
    detector: Detector,
    data: Dataset,
    executor: Executor,
    *,
    good: Sequence[Any] = (),
    skip_unreadable: bool = False,
) -> DetectorEvaluation:
    """Score the images. Pixels are scored too, in those that are good or have a mask."""
    labels, names = np.asarray(data.labels), data.images.names
    flawed = is_flawed(labels, good_classes(labels, good, detector.task.good))
    scores, hashes = np.zeros(len(labels)), np.zeros(len(labels), np.uint64)
    with_masks = any(name in data.masks for name in names)
    start, failures, counts = 0, dict[int, str](), np.zeros((3, 1))
    each = partial(with_fingerprints, detector)
    for run in map_pixels(each, data.images, detector.pixel_format, executor, "Predicting"):
        rows = range(start, start := start + len(run.values))
        values, hashes[rows] = split_fingerprints(run.values)
        scores[rows] = values[:, 0]
        failures |= {rows[at]: why for at, why in run.failures.items()}
        pairs = [
            (found, data.masks.get(names[row]) if flawed[row] else None)
            for row, found in zip(
                rows, findings_of(detector, run._replace(values=values)), strict=True
            )
            if with_masks
            and isinstance(found, Finding)
            and (names[row] in data.masks or not flawed[row])
        ]
        counts = counts + sum(run_in_threads(_counts, pairs, executor.threads))
    check_failures(failures, len(labels), skip_unreadable)
    kept = np.delete(np.arange(len(labels)), list(failures))
    scores, flawed, labels, hashes = scores[kept], flawed[kept], labels[kept], hashes[kept]
    units = joined(hashes) if data.groups is None else joined(hashes, np.asarray(data.groups)[kept])
    metrics = detection_metrics(scores, flawed, detector.task.limit, units) | pixel_metrics(counts)
    rejected = scores > detector.task.limit
    metrics |= against_the_rest(flawed, rejected, scores) | {"skipped": len(failures)}
    if not flawed.any():
        metrics |= {"precision": None, "f1": None}
    metrics["by_kind"] = {
        class_name(kind): proportion(rejected[labels == kind], units[labels == kind])
        | {"auroc": roc_area(flawed[own := ~flawed | (labels == kind)], scores[own])}
        for kind in np.unique(labels[flawed])
    }
    if data.groups is not None:
        metrics["by_group"] = by_group(np.asarray(data.groups)[kept], rejected == flawed)
    metrics["warnings"] = trained_on(seen_share(detector.seen, hashes)) + _drifted(
        detector, metrics
    )
    return DetectorEvaluation(metrics, scores, flawed, labels, kept)


def _drifted(detector: Detector, metrics: dict[str, Any]) -> list[str]:
    found, expected = metrics["false_alarms"], (detector.record.expected or metrics)["false_alarms"]
    if found["interval"][0] <= expected["interval"][1]:
        return []
    return [
        f"It rejects {percent(found['rate'])} of these good parts, where training expected at most "
        f"{percent(expected['interval'][1])}. Add good images like these, and train again."
    ]
