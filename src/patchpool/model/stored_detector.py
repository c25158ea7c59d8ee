"""A detector's record and arrays in the model file, and checks that they agree."""

from dataclasses import asdict
from typing import Any

import numpy as np

from patchpool.features.bank import ThresholdBank
from patchpool.features.descriptors import LEVELS, STRIDES, descriptor_lengths
from patchpool.images import PixelFormat
from patchpool.model.consistency import check_bank, check_counts, check_memories, is_real, require
from patchpool.model.detector import Detector
from patchpool.model.flaw_head import INPUTS, SEEN_AXES, FlawHead
from patchpool.model.held_out import HeldOut
from patchpool.model.mixture import Mixture
from patchpool.model.record import TrainingRecord
from patchpool.model.stored_arrays import (
    Arrays,
    bank_settings,
    build_banks,
    numbered,
    optional,
    prefixed,
    under,
)
from patchpool.model.task import Detection


def detector_record(detector: Detector) -> dict[str, Any]:
    """List what is not an array."""
    return {
        "detection": asdict(detector.task),
        "pixels": detector.pixel_format.to_json(),
        "banks": bank_settings(detector.banks),
        "heads": len(detector.heads),
        "turns": detector.turns,
        "level": detector.level,
        "summary": detector.record.to_json(),
    }


def detector_arrays(detector: Detector) -> Arrays:
    """List the arrays by their names in the file."""
    arrays = prefixed("detector.", detector) | prefixed("held_out.", detector.held_out)
    for name in ("banks", "mixtures", "heads"):
        arrays |= numbered(name, getattr(detector, name))
    return arrays


def build_detector(record: dict[str, Any], arrays: Arrays) -> Detector:
    """Undo those two, or raise ValueError unless the detector can be run."""
    require(record["heads"] in (1, 2), "heads")
    detector = Detector(
        PixelFormat.from_json(record["pixels"]),
        build_banks(record["banks"], arrays),
        tuple(Mixture(**under(f"mixtures.{at}.", arrays)) for at in range(len(STRIDES))),
        tuple(FlawHead(**under(f"heads.{at}.", arrays)) for at in range(record["heads"])),
        record["turns"],
        Detection(**record["detection"] | {"good": tuple(map(str, record["detection"]["good"]))}),
        TrainingRecord.from_json(record["summary"]),
        record["level"],
        held_out=optional(HeldOut, "held_out", arrays),
        **under("detector.", arrays),
    )
    _check(detector)
    return detector


def _check_shapes(part: Any, name: str, **shapes: tuple[int, ...]) -> None:
    for field, shape in shapes.items():
        array = getattr(part, field)
        require(
            is_real(array, *shape)
            and array.dtype == (np.float16 if field == "factors" else np.float32),
            name,
        )


def _check(detector: Detector) -> None:
    size, task, bands = detector.pixel_format, detector.task, detector.pixel_format.bands
    require(not (size.height % STRIDES[-1] or size.width % STRIDES[-1] or size.frame), "size")
    if detector.band_axes is not None:
        _check_shapes(
            detector, "band axes", band_axes=(bands, bands := detector.band_axes.shape[-1])
        )
    for bank in detector.banks:
        require(
            isinstance(bank, ThresholdBank)
            and (bank.margin, bank.block, bank.symmetry) == (2, 1, "none"),
            "banks",
        )
        check_bank(bank, size, bands, 1)
    require({bank.level for bank in detector.banks} == set(range(LEVELS)), "levels")
    for mixture, stride, length in zip(
        detector.mixtures, STRIDES, descriptor_lengths(detector.banks), strict=True
    ):
        clusters, axes, cells = len(mixture.centres), mixture.axes.shape[-1], size.area // stride**2
        require(clusters and SEEN_AXES <= axes <= length and not axes % 4, "mixtures")
        _check_shapes(
            mixture,
            "mixtures",
            mean=(length,),
            axes=(length, axes),
            centres=(clusters, axes + 2),
            places=(cells, 2),
            factors=(clusters, axes * (axes + 1) // 2),
            usual=(cells,),
            spread=(cells,),
        )
        require((mixture.spread > 0).all(), "mixtures")
    for head in detector.heads:
        units = head.offsets.size
        _check_shapes(
            head, "heads", hidden=(INPUTS, units), offsets=(units,), weights=(units,), bias=(1,)
        )
    require(
        type(detector.turns) is bool and type(task.limit) is float and np.isfinite(task.limit),
        "threshold",
    )
    require(
        [0 < rate < 1 for rate in (task.false_alarms, task.recall) if rate is not None] == [True],
        "threshold",
    )
    require(detector.level is None or 0 < detector.level < 1e6, "level")
    check_memories(detector.record, detector.seen, [detector.held_out], 1, 2)
    expected = detector.record.expected or {}
    require(is_real(np.array(detector.record.class_images or []), 2), "class counts")
    check_counts(
        [expected["false_alarms"], expected["misses"]],
        [expected["images"], 0 if (area := expected["auroc"]) is None else area],
    )
