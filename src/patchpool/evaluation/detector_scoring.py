"""Scoring a detector on labelled images, and on their masks."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.datasets.copies import joined
from patchpool.datasets.names import split_named, words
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
from patchpool.messages import counted, naming, percent, some_of
from patchpool.model.boxes import Box, Placement
from patchpool.model.detector import Detector
from patchpool.model.findings import Finding, findings_of
from patchpool.model.labels import class_name, is_good_name
from patchpool.model.seen import seen_share
from patchpool.shards import Executor
from patchpool.threads import run_in_threads

_NEGATIONS = {"no", "non", "not", "free", "without"}
_NAME_THE_GOOD = "If those are good parts, name each good class with `good`."
_FLAW = re.compile("bad$|defect|flaw|anomal|fault|damage")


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
    doubtful = _may_be_good(present, found) if found and known is None else []
    if (not found and len(present) > 1) or (doubtful and not named):
        raise DataError(
            f"Which of the classes are good parts: {some_of(present, 12)}? Name each with `good`"
        )
    if doubtful:
        progress.warn(f"Learning {some_of(doubtful)} as flaws. {_NAME_THE_GOOD}")
    elif known is None and found and (flaws := [name for name in present if name not in found]):
        progress.note(f"Learning {some_of(flaws, 12)} as flaws.")
    return tuple(found or (present if known is None else ()))


def _may_be_good(present: list[str], good: Collection[str]) -> list[str]:
    """Find the other classes whose names suggest good parts: `ok_2`, `no_defect` or `val`."""

    def names_flaw(own: list[str]) -> bool:
        flaws = (words(name) for name in present if name not in good)
        return bool(own) and (own in flaws or any(map(_FLAW.match, own)))

    def suggests_good(name: str) -> bool:
        own = words(name)
        said = [word for word in own if word not in _NEGATIONS]
        if len(said) < len(own):
            return names_flaw(said)
        split, rest = split_named(name)
        like_good = any(is_good_name(word) or (word in good and word.isalpha()) for word in own)
        return like_good or bool(split and not names_flaw(words(rest)))

    return [name for name in present if name not in good and suggests_good(name)]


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


def _masks_of(flawed: list[str], paired: dict[str, Entry]) -> tuple[dict[str, Entry], list[str]]:
    """Give the masks that fit only one flawed image, and a warning of the images left without."""
    claims = Counter(paired[name].name for name in flawed if name in paired)
    masks = {n: paired[n] for n in flawed if n in paired and claims[paired[n].name] == 1}
    if not paired or not (left := [name for name in flawed if name not in masks]):
        return masks, []
    return masks, [
        f"Pixels are not scored in {counted(len(left), 'flawed image')} with no mask of its own: "
        f"{some_of(left)}. Name each mask as its image, in a folder named as its class."
    ]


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
    good_names = good_classes(labels, good, detector.task.good)
    flawed = is_flawed(labels, good_names)
    masks, warnings = _masks_of([names[row] for row in np.flatnonzero(flawed)], data.masks)
    if doubtful := _may_be_good(list(map(class_name, np.unique(labels))), good_names):
        warnings.append(f"{some_of(doubtful)} counted as flawed. {_NAME_THE_GOOD}")
    scores, hashes = np.zeros(len(labels)), np.zeros(len(labels), np.uint64)
    start, failures, counts = 0, dict[int, str](), np.zeros((3, 1))
    each = partial(with_fingerprints, detector)
    for run in map_pixels(each, data.images, detector.pixel_format, executor, "Predicting"):
        rows = range(start, start := start + len(run.values))
        values, hashes[rows] = split_fingerprints(run.values)
        scores[rows] = values[:, 0]
        failures |= {rows[at]: why for at, why in run.failures.items()}
        pairs = [
            (found, masks.get(names[row]))
            for row, found in zip(
                rows, findings_of(detector, run._replace(values=values)), strict=True
            )
            if masks and isinstance(found, Finding) and (names[row] in masks or not flawed[row])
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
    warnings += trained_on(seen_share(detector.seen, hashes)) + _drifted(detector, metrics)
    metrics["warnings"] = warnings
    return DetectorEvaluation(metrics, scores, flawed, labels, kept)


def _drifted(detector: Detector, metrics: dict[str, Any]) -> list[str]:
    found, expected = metrics["false_alarms"], (detector.record.expected or metrics)["false_alarms"]
    if found["interval"][0] <= expected["interval"][1]:
        return []
    return [
        f"It rejects {percent(found['rate'])} of these good parts, where training expected at most "
        f"{percent(expected['interval'][1])}. Add good images like these, and train again."
    ]
