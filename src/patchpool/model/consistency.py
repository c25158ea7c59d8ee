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
from patchpool.model.model import Model
from patchpool.model.prototypes import Prototypes
from patchpool.model.task import Classification

_MOST_CHANNELS = 1024


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} cannot be right")


def _is_real(array: np.ndarray | None, *shape: int) -> bool:
    return array is not None and array.shape == shape and bool(np.isfinite(array).all())


def _is_whole(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def _check_bank(bank: Bank, pixels: PixelFormat, bands: int, grid: int) -> None:
    count, size = len(bank.atoms), PATCH * PATCH * bands
    _require(count and _is_real(bank.atoms, count, PATCH, PATCH, bands), "atoms")
    if isinstance(bank, ThresholdBank):
        _require(_is_real(bank.limits, count, 2), "limits")
    if isinstance(bank, TriangleBank):
        _require(_is_real(bank.whitening, size, size), "whitening")
    _require(bank.symmetry in SYMMETRIES and type(bank.normalised) is bool, "symmetry")
    _require(_is_whole(bank.level, 0, MAX_LEVEL) and _is_whole(bank.margin, 0, PATCH), "geometry")
    sides = tuple(shrunk_length(side, bank.level) for side in (pixels.height, pixels.width))
    _require(type(bank.block) is int and bank.block in BLOCK_SIDES, "geometry")
    _require(block_fits(sides, bank.margin, grid, bank.block), "size")
    _require(min(sides) + 2 * bank.margin >= PATCH, "size")


def _check_covariance(covariance: Covariance, extractor: Extractor) -> None:
    banks = [bank for bank in extractor.banks if bank.level == covariance.level]
    shared = {(type(bank), bank.symmetry, bank.margin, bank.block) for bank in banks}
    _require(
        len(shared) == 1 and shared.pop()[:2] == (ThresholdBank, covariance.symmetry), "levels"
    )
    parts, maps, ranks = (
        PARTS[covariance.symmetry],
        2 * sum(len(bank.atoms) for bank in banks),
        covariance.ranks,
    )
    _require(
        len(ranks) == len(parts) and all(_is_whole(rank, 0, _MOST_CHANNELS) for rank in ranks),
        "ranks",
    )
    _require(sum(ranks) and _is_real(covariance.axes, len(parts[-1][0]) * maps, sum(ranks)), "axes")
    _require(_is_real(covariance.centre, maps) and covariance.centre.dtype == np.float32, "axes")
    _require(0 < len(covariance.boxes) <= len(rectangles(extractor.grid)), "regions")
    _check_boxes(covariance.boxes, extractor.grid)


def _check_boxes(boxes: np.ndarray, grid: int) -> None:
    _require(boxes.shape == (len(boxes), 4) and boxes.dtype == np.int64, "regions")
    starts, stops = boxes[:, :2], boxes[:, 2:]
    _require(((starts >= 0) & (starts < stops) & (stops <= grid)).all(), "regions")


def _check_prototypes(units: Prototypes, features: int, outputs: int) -> None:
    inputs, (count, axes) = units.inputs, units.centres.shape
    _require(inputs.dtype == np.int32 and ((inputs >= 0) & (inputs < features)).all(), "prototypes")
    _require(inputs.ndim == 1 and _is_real(units.gains, len(inputs)), "prototypes")
    _require(_is_real(units.axes, len(inputs), axes), "prototypes")
    _require(_is_real(units.centres, count, axes), "prototypes")
    _require(_is_real(units.weights, count, outputs), "prototypes")


def _is_interval(bounds: object) -> bool:
    return (
        isinstance(bounds, list) and [type(each) in (int, float) for each in bounds] == [True] * 2
    )


def _check_scores(scores: dict[str, Any], outputs: int) -> None:
    """These are only printed."""
    names = (
        ("balanced_accuracy", "calibration_error", "accuracy")
        if "accuracy" in scores
        else ("mae", "rmse")
    )
    counted = [scores[name] for name in ("misses", "false_alarms") if name in scores]
    counted += scores.get("by_class", [])
    numbers = [*(scores[name] for name in names), scores["images"], scores.get("folds", 1)]
    numbers += [each[name] for each in counted for name in ("count", "of")]
    optional = [each["rate"] for each in counted] + [0 if "accuracy" in scores else scores["r2"]]
    numbers += [each for each in optional if each is not None]
    intervals = [each["interval"] for each in (scores, *counted)]
    _require(all(type(each) in (int, float) for each in numbers), "estimate")
    _require(
        all(map(_is_interval, [*intervals, scores.get("balanced_interval", [0, 1])])), "estimate"
    )
    _require(len(scores.get("by_class", range(outputs))) == outputs, "estimate")


def check_model(model: Model) -> None:
    """Raise ValueError, naming the part, unless the model can be run."""
    extractor, features, count = model.extractor, model.features, len(model.features)
    _require(extractor.banks and _is_whole(extractor.grid, 1, MAX_GRID), "grid")
    _require(extractor.kinds and set(extractor.kinds) <= {"max", "mean"}, "kinds of pooling")
    bands = model.pixel_format.bands
    if (axes := extractor.band_axes) is not None:
        _require(_is_real(axes, bands, axes.shape[-1]) and axes.dtype == np.float32, "band axes")
        bands = axes.shape[1]
    for bank in extractor.banks:
        _check_bank(bank, model.pixel_format, bands, extractor.grid)
    levels = [covariance.level for covariance in extractor.covariances]
    _require(len(set(levels)) == len(levels), "levels")
    for covariance in extractor.covariances:
        _check_covariance(covariance, extractor)
    _require(features.sources.shape == (count,) and features.boxes.shape == (count, 4), "features")
    sources = features.sources
    _require(((sources >= 0) & (sources < len(extractor.sources.kind))).all(), "features")
    _check_boxes(features.boxes, extractor.grid)

    head, task, record = model.head, model.task, model.record
    norm, outputs = head.norm, head.outputs
    parts = (norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance)
    _require(all(_is_real(part, count) for part in parts), "batch norm")
    _require((norm.moving_variance >= 0).all(), "batch norm")
    _require(_is_real(head.weights, count, outputs) and _is_real(head.bias, outputs), "head")
    _require(isinstance(head.loss, str) and 0 < head.penalty < np.inf, "objective")
    _require(
        head.emphasis is None or (_is_real(head.emphasis, count) and (head.emphasis > 0).all()),
        "emphasis",
    )
    if head.prototypes is not None:
        _check_prototypes(head.prototypes, count, outputs)
    size = record.native_size
    _require(record.images > 0 and len(size) == 2 and min(size) > 0, "training record")
    for scores in filter(None, (record.expected, record.expected_by_runs)):
        _check_scores(scores, outputs)
    if isinstance(task, Classification):
        _require(0 < task.temperature < np.inf, "temperature")
        _require(task.classes.shape == (outputs,), "classes")
        for counts in (task.counts, np.array(record.class_images or [])):
            _require(_is_real(counts, outputs), "class counts")
    if task.threshold is not None:
        _require(_is_whole(task.threshold.positive, 0, outputs - 1), "threshold")
        _require(0 <= task.threshold.probability <= 1, "threshold")
        _require(0 < task.threshold.recall < 1, "threshold")
    if (seen := model.seen) is not None:
        _require(seen.ndim == 1 and seen.dtype == np.uint64, "record of training images")
    for part in (model.stream, model.rehearsal):
        for name, shape in part.shapes(count, outputs).items() if part else ():
            _require(_is_real(getattr(part, name), *shape), "record of partial_fit")
    if (kept := model.rehearsal) is not None:
        known = kept.classes.dtype == np.int32 and np.isin(kept.classes, range(outputs)).all()
        _require(known and kept.codes.dtype == np.uint8, "record of partial_fit")
    if model.novelty is not None:
        blank = model.novelty.distances(np.zeros((1, count), np.float32), *head.affine)
        _require(_is_real(blank, 1), "measure of novelty")
