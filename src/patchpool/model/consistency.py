"""Checks that a model's parts agree. The kernels trust them, and check no bounds themselves."""

import numpy as np

from patchpool.features.bank import Bank, ThresholdBank, TriangleBank
from patchpool.features.extractor import KINDS
from patchpool.features.geometry import MAX_GRID, MAX_LEVEL, shrunk_length
from patchpool.features.symmetry import SYMMETRIES
from patchpool.features.winograd import PATCH
from patchpool.images import PixelFormat
from patchpool.model.model import Model
from patchpool.model.task import Classification


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"its {part} cannot be right")


def _is_real(array: np.ndarray | None, *shape: int) -> bool:
    return array is not None and array.shape == shape and bool(np.isfinite(array).all())


def _is_whole(value: object, least: int, most: int) -> bool:
    return type(value) is int and least <= value <= most


def _check_bank(bank: Bank, pixels: PixelFormat) -> None:
    count, size = len(bank.atoms), PATCH * PATCH * pixels.bands
    _require(count and _is_real(bank.atoms, count, PATCH, PATCH, pixels.bands), "atoms")
    if isinstance(bank, ThresholdBank):
        _require(_is_real(bank.limits, count, 2), "limits")
    if isinstance(bank, TriangleBank):
        _require(_is_real(bank.whitening, size, size), "whitening")
    _require(bank.symmetry in SYMMETRIES and type(bank.normalised) is bool, "symmetry")
    _require(_is_whole(bank.level, 0, MAX_LEVEL) and _is_whole(bank.margin, 0, PATCH), "geometry")
    side = shrunk_length(min(pixels.height, pixels.width), bank.level)
    _require(side + 2 * bank.margin >= PATCH, "size")


def check_model(model: Model) -> None:
    """Raise ValueError, naming the part, unless the model can be run."""
    extractor, features, count = model.extractor, model.features, len(model.features)
    _require(extractor.banks and _is_whole(extractor.grid, 1, MAX_GRID), "grid")
    _require(extractor.kinds and set(extractor.kinds) <= set(KINDS), "kinds of pooling")
    for bank in extractor.banks:
        _check_bank(bank, model.pixel_format)
    _require(features.sources.shape == (count,) and features.boxes.shape == (count, 4), "features")
    sources, starts, stops = features.sources, features.boxes[:, :2], features.boxes[:, 2:]
    _require(((sources >= 0) & (sources < len(extractor.sources.kind))).all(), "features")
    _require(((starts >= 0) & (starts < stops) & (stops <= extractor.grid)).all(), "regions")

    head, task, record = model.head, model.task, model.record
    norm, outputs = head.norm, head.outputs
    parts = (norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance)
    _require(all(_is_real(part, count) for part in parts), "batch norm")
    _require((norm.moving_variance >= 0).all(), "batch norm")
    _require(_is_real(head.weights, count, outputs) and _is_real(head.bias, outputs), "head")
    _require(isinstance(head.loss, str) and 0 < head.penalty < np.inf, "objective")
    size = record.native_size
    _require(record.images > 0 and len(size) == 2 and min(size) > 0, "training record")
    if isinstance(task, Classification):
        _require(0 < task.temperature < np.inf, "temperature")
        _require(task.classes.shape == (outputs,), "classes")
        for counts in (task.counts, np.array(record.class_images or [])):
            _require(_is_real(counts, outputs), "class counts")
    if task.threshold is not None:
        _require(_is_whole(task.threshold.positive, 0, outputs - 1), "threshold")
        _require(0 <= task.threshold.probability <= 1, "threshold")
    if model.stream is not None:
        for name, shape in model.stream.shapes(count, outputs).items():
            _require(_is_real(getattr(model.stream, name), *shape), "record of partial_fit")
    if model.novelty is not None:
        blank = model.novelty.distances(np.zeros((1, count), np.float32), *head.affine)
        _require(_is_real(blank, 1), "measure of novelty")
