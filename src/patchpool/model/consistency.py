"""Checks that a model's parts agree. The kernels trust them, and check no bounds themselves."""

from typing import Any

import numpy as np

from patchpool.features.bank import Bank, ThresholdBank, TriangleBank
from patchpool.features.covariance import Covariance
from patchpool.features.extractor import Extractor
from patchpool.features.geometry import (
    BLOCK_SIDES,
    MAX_GRID,
    MAX_LEVEL,
    block_fits,
    rectangles,
    shrunk_length,
)
from patchpool.features.symmetry import PARTS, SYMMETRIES
from patchpool.features.winograd import PATCH
from patchpool.images import PixelFormat
from patchpool.model.held_out import HeldOut
from patchpool.model.model import Model
from patchpool.model.prototypes import Prototypes
from patchpool.model.record import TrainingRecord
from patchpool.model.task import Classification

_MOST_CHANNELS = 1024


def require(holds: object, part: str) -> None:
    """Raise ValueError, naming the part, unless a condition holds."""
    if not holds:
        raise ValueError(f"its {part} cannot be right")


def is_real(array: np.ndarray | None, *shape: int) -> bool:
    """Whether an array has this shape, and only finite values."""
    return array is not None and array.shape == shape and bool(np.isfinite(array).all())


def _is_whole(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def check_bank(bank: Bank, pixels: PixelFormat, bands: int, grid: int) -> None:
    """Check a bank against the images that it codes."""
    count, size = len(bank.atoms), PATCH * PATCH * bands
    require(count and is_real(bank.atoms, count, PATCH, PATCH, bands), "atoms")
    if isinstance(bank, ThresholdBank):
        require(is_real(bank.limits, count, 2), "limits")
    if isinstance(bank, TriangleBank):
        require(is_real(bank.whitening, size, size), "whitening")
    require(bank.symmetry in SYMMETRIES and type(bank.normalised) is bool, "symmetry")
    require(type(bank.variance_floor) is float and 1 <= bank.variance_floor <= 255**2, "floor")
    require(_is_whole(bank.level, 0, MAX_LEVEL) and _is_whole(bank.margin, 0, PATCH), "geometry")
    sides = tuple(shrunk_length(side, bank.level) for side in (pixels.height, pixels.width))
    require(type(bank.block) is int and bank.block in BLOCK_SIDES, "geometry")
    require(block_fits(sides, bank.margin, grid, bank.block), "size")
    require(min(sides) + 2 * bank.margin >= PATCH, "size")


def _check_covariance(covariance: Covariance, extractor: Extractor) -> None:
    banks = [bank for bank in extractor.banks if bank.level == covariance.level]
    shared = {(type(bank), bank.symmetry, bank.margin, bank.block) for bank in banks}
    require(len(shared) == 1 and shared.pop()[:2] == (ThresholdBank, covariance.symmetry), "levels")
    parts, maps, ranks = (
        PARTS[covariance.symmetry],
        2 * sum(len(bank.atoms) for bank in banks),
        covariance.ranks,
    )
    require(
        len(ranks) == len(parts) and all(_is_whole(rank, 0, _MOST_CHANNELS) for rank in ranks),
        "ranks",
    )
    require(sum(ranks) and is_real(covariance.axes, len(parts[-1][0]) * maps, sum(ranks)), "axes")
    require(is_real(covariance.centre, maps) and covariance.centre.dtype == np.float32, "axes")
    require(0 < len(covariance.boxes) <= len(rectangles(extractor.grid)), "regions")
    _check_boxes(covariance.boxes, extractor.grid)


def _check_boxes(boxes: np.ndarray, grid: int) -> None:
    require(boxes.shape == (len(boxes), 4) and boxes.dtype == np.int64, "regions")
    starts, stops = boxes[:, :2], boxes[:, 2:]
    require(((starts >= 0) & (starts < stops) & (stops <= grid)).all(), "regions")


def _check_prototypes(units: Prototypes, features: int, outputs: int) -> None:
    inputs, (count, axes) = units.inputs, units.centres.shape
    require(inputs.dtype == np.int32 and ((inputs >= 0) & (inputs < features)).all(), "prototypes")
    require(inputs.ndim == 1 and is_real(units.gains, len(inputs)), "prototypes")
    require(is_real(units.axes, len(inputs), axes), "prototypes")
    require(is_real(units.centres, count, axes), "prototypes")
    require(is_real(units.weights, count, outputs), "prototypes")


def _is_interval(bounds: object) -> bool:
    return (
        isinstance(bounds, list) and [type(each) in (int, float) for each in bounds] == [True] * 2
    )


def check_counts(proportions: list[dict[str, Any]], numbers: list[Any]) -> None:
    """Check some of an estimate's proportions and other numbers, which are only printed."""
    numbers = numbers + [each[name] for each in proportions for name in ("count", "of")]
    numbers += [each["rate"] for each in proportions if each["rate"] is not None]
    require(all(type(each) in (int, float) for each in numbers), "estimate")
    require(all(_is_interval(each["interval"]) for each in proportions), "estimate")


def _check_scores(scores: dict[str, Any], outputs: int) -> None:
    if "accuracy" in scores:
        numbers = [scores[name] for name in ("balanced_accuracy", "calibration_error", "accuracy")]
    else:
        numbers = [scores["mae"], scores["rmse"], 0 if scores["r2"] is None else scores["r2"]]
    counted = [scores[name] for name in ("misses", "false_alarms") if name in scores]
    check_counts(
        [*counted, *scores.get("by_class", [])],
        [*numbers, scores["images"], scores.get("folds", 1)],
    )
    require(
        all(map(_is_interval, [scores["interval"], scores.get("balanced_interval", [0, 1])])),
        "estimate",
    )
    require(len(scores.get("by_class", range(outputs))) == outputs, "estimate")


def check_memories(
    record: TrainingRecord,
    seen: np.ndarray | None,
    held_out: list[HeldOut | None],
    outputs: int,
    classes: int,
) -> None:
    """Check what a model remembers of its training."""
    size = record.native_size
    require(record.images > 0 and len(size) == 2 and min(size) > 0, "training record")
    require(
        seen is None or (seen.ndim == 1 and seen.dtype == np.uint64), "record of training images"
    )
    for held in filter(None, held_out):
        count = held.truth.size
        require(count and is_real(held.scores, count, outputs), "held-out scores")
        require(
            all(
                each.shape == (count,) and each.dtype == np.int32
                for each in (held.truth, held.units)
            ),
            "held-out scores",
        )
        require(np.isin(held.truth, range(classes)).all(), "held-out scores")


def check_model(model: Model) -> None:
    """Raise ValueError, naming the part, unless the model can be run."""
    extractor, features, count = model.extractor, model.features, len(model.features)
    require(extractor.banks and _is_whole(extractor.grid, 1, MAX_GRID), "grid")
    require(extractor.kinds and set(extractor.kinds) <= {"max", "mean"}, "kinds of pooling")
    bands = model.pixel_format.bands
    if (axes := extractor.band_axes) is not None:
        require(is_real(axes, bands, axes.shape[-1]) and axes.dtype == np.float32, "band axes")
        bands = axes.shape[1]
    for bank in extractor.banks:
        check_bank(bank, model.pixel_format, bands, extractor.grid)
    levels = [covariance.level for covariance in extractor.covariances]
    require(len(set(levels)) == len(levels), "levels")
    for covariance in extractor.covariances:
        _check_covariance(covariance, extractor)
    require(features.sources.shape == (count,) and features.boxes.shape == (count, 4), "features")
    sources = features.sources
    require(((sources >= 0) & (sources < len(extractor.sources.kind))).all(), "features")
    _check_boxes(features.boxes, extractor.grid)

    head, task, record = model.head, model.task, model.record
    norm, outputs = head.norm, head.outputs
    parts = (norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance)
    require(all(is_real(part, count) for part in parts), "batch norm")
    require((norm.moving_variance >= 0).all(), "batch norm")
    require(is_real(head.weights, count, outputs) and is_real(head.bias, outputs), "head")
    require(isinstance(head.loss, str) and 0 < head.penalty < np.inf, "objective")
    require(
        head.emphasis is None or (is_real(head.emphasis, count) and (head.emphasis > 0).all()),
        "emphasis",
    )
    if head.prototypes is not None:
        _check_prototypes(head.prototypes, count, outputs)
    check_memories(record, model.seen, [model.held_out, model.held_out_by_runs], outputs, outputs)
    for scores in filter(None, (record.expected, record.expected_by_runs)):
        _check_scores(scores, outputs)
    if isinstance(task, Classification):
        require(0 < task.temperature < np.inf, "temperature")
        require(task.classes.shape == (outputs,), "classes")
        for counts in (task.counts, np.array(record.class_images or [])):
            require(is_real(counts, outputs), "class counts")
    if task.threshold is not None:
        require(_is_whole(task.threshold.positive, 0, outputs - 1), "threshold")
        require(0 <= task.threshold.probability <= 1, "threshold")
        rates = task.threshold.recall, task.threshold.false_alarms
        require([0 < rate < 1 for rate in rates if rate is not None] == [True], "threshold")
    for part in (model.stream, model.rehearsal):
        for name, shape in part.shapes(count, outputs).items() if part else ():
            require(is_real(getattr(part, name), *shape), "record of partial_fit")
    if (kept := model.rehearsal) is not None:
        known = kept.classes.dtype == np.int32 and np.isin(kept.classes, range(outputs)).all()
        require(known and kept.codes.dtype == np.uint8, "record of partial_fit")
    if model.novelty is not None:
        blank = model.novelty.distances(np.zeros((1, count), np.float32), *head.affine)
        require(is_real(blank, 1), "measure of novelty")
