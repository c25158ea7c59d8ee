"""The model file: safetensors arrays, with one versioned, checksummed JSON record."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from patchpool.batchnorm import BatchNorm
from patchpool.errors import DataError, ModelFileError
from patchpool.features.covariance import Covariance
from patchpool.features.extractor import Extractor, Features
from patchpool.files import PathLike, check_extension, replacing
from patchpool.images import PixelFormat
from patchpool.model.consistency import check_model
from patchpool.model.detector import Detector
from patchpool.model.head import Head
from patchpool.model.held_out import HeldOut
from patchpool.model.model import Model
from patchpool.model.novelty import Novelty
from patchpool.model.prototypes import Prototypes
from patchpool.model.record import TrainingRecord
from patchpool.model.rehearsal import Rehearsal
from patchpool.model.stored_arrays import (
    bank_settings,
    build_banks,
    numbered,
    optional,
    prefixed,
    under,
)
from patchpool.model.stored_detector import build_detector, detector_arrays, detector_record
from patchpool.model.stream import Stream
from patchpool.model.task import Classification, Regression, Task, Threshold

FORMAT_VERSION = 4
MAX_MODEL_BYTES = 2**30

# One key only, because safetensors writes several in a random order.
_KEY = "patchpool"
_COVARIANCE_SETTINGS = ("level", "symmetry", "ranks")
# Each with the value that lets it be left out.
_NORM_ARRAYS = {"gamma": 1, "beta": 0, "moving_mean": None, "moving_variance": None}


def _checksum(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def model_arrays(model: Model) -> dict[str, np.ndarray]:
    """List the arrays of a model by their names in the file."""
    arrays: dict[str, np.ndarray] = {
        "features.sources": model.features.sources.astype(np.int32),
        "features.boxes": model.features.boxes.astype(np.uint8),
        "head.weights": model.head.weights.astype(np.float32),
        "head.bias": model.head.bias.astype(np.float64),  # A regressor's may dwarf its errors.
    }
    for name, usual in _NORM_ARRAYS.items():
        if usual is None or (getattr(model.head.norm, name) != usual).any():
            arrays[f"norm.{name}"] = getattr(model.head.norm, name).astype(np.float32)
    arrays |= numbered("banks", model.extractor.banks)
    arrays |= numbered("covariances", model.extractor.covariances)
    arrays |= prefixed("held_out.", model.held_out) | prefixed("by_runs.", model.held_out_by_runs)
    if model.head.emphasis is not None:
        arrays["head.emphasis"] = model.head.emphasis.clip(1e-4).astype(np.float16)
    arrays |= prefixed("extractor.", model.extractor) | prefixed(
        "prototypes.", model.head.prototypes
    )
    arrays |= prefixed("novelty.", model.novelty) | prefixed("stream.", model.stream)
    arrays |= prefixed("rehearsal.", model.rehearsal) | prefixed("training.", model)
    return _contiguous(arrays)


def _contiguous(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    # safetensors silently saves wrong values for arrays that are not contiguous.
    return {name: np.asarray(array, order="C") for name, array in arrays.items()}


def _record(model: Model) -> dict[str, Any]:
    extractor = model.extractor
    return {
        "pixels": model.pixel_format.to_json(),
        "banks": bank_settings(extractor.banks),
        "covariances": [
            {name: getattr(each, name) for name in _COVARIANCE_SETTINGS}
            for each in extractor.covariances
        ],
        "grid": extractor.grid,
        "kinds": extractor.kinds,
        "eps": model.head.norm.eps,
        **_task_record(model.task),
        "loss": model.head.loss,
        "penalty": model.head.penalty,
        "summary": model.record.to_json(),
    }


def _task_record(task: Task) -> dict[str, Any]:
    if isinstance(task, Regression):
        return {"classes": None, "class_counts": None, "temperature": 1.0, "threshold": None}
    return {
        "classes": task.classes.tolist(),
        "class_counts": task.counts.tolist(),
        "temperature": task.temperature,
        "threshold": task.threshold and asdict(task.threshold),
    }


def _build_task(record: dict[str, Any], outputs: int) -> Task:
    if record["classes"] is None:
        return Regression(outputs)
    return Classification(
        np.array(record["classes"]),
        np.array(record["class_counts"], np.float64),
        float(record["temperature"]),
        None if record["threshold"] is None else Threshold(**record["threshold"]),
    )


def _build(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    covariances = tuple(
        Covariance(
            **under(f"covariances.{index}.", arrays),
            **settings | {"ranks": tuple(settings["ranks"])},
        )
        for index, settings in enumerate(record["covariances"])
    )
    weights, bias = arrays["head.weights"], arrays["head.bias"]
    norm = BatchNorm(len(weights), eps=record["eps"]).eval()
    for name, usual in _NORM_ARRAYS.items():
        if usual is None or f"norm.{name}" in arrays:
            setattr(norm, name, arrays[f"norm.{name}"].astype(np.float64))
    objective = record["loss"], float(record["penalty"])
    prototypes, emphasis = optional(Prototypes, "prototypes", arrays), arrays.get("head.emphasis")
    return Model(
        PixelFormat.from_json(record["pixels"]),
        Extractor(
            build_banks(record["banks"], arrays),
            record["grid"],
            tuple(record["kinds"]),
            covariances,
            **under("extractor.", arrays),
        ),
        Features(*(arrays[f"features.{name}"].astype(np.int64) for name in ("sources", "boxes"))),
        Head(norm, weights, bias, *objective, emphasis=emphasis, prototypes=prototypes),
        _build_task(record, len(bias)),
        TrainingRecord.from_json(record["summary"]),
        optional(Novelty, "novelty", arrays),
        optional(Stream, "stream", arrays),
        optional(Rehearsal, "rehearsal", arrays),
        optional(HeldOut, "held_out", arrays),
        optional(HeldOut, "by_runs", arrays),
        **under("training.", arrays),
    )


def _migrated(record: dict[str, Any]) -> dict[str, Any]:
    """Spell an older record in today's format. Its arrays need no change."""
    if record["version"] == 1:
        record["banks"] = [settings | {"block": 1} for settings in record["banks"]]
        record["pixels"] |= {"draft_margin": 2, "backdrop": 1.0, "frame": None}
        record["covariances"] = []
    if record["version"] <= 2:
        record["banks"] = [settings | {"variance_floor": 10.0} for settings in record["banks"]]
    if record["version"] <= 3:
        record["pixels"] |= {"ground_resolution": None}
    return record


def as_stored(model: Model) -> Model:
    """Round a model as saving would, so that it predicts exactly as its file will."""
    return _build(_record(model), model_arrays(model))


def save_model(model: Model | Detector, path: PathLike) -> None:
    """Write `model` to `path`, replacing an older file only once the new one is whole."""
    check_extension(path, "model")
    if isinstance(model, Detector):
        arrays, record = _contiguous(detector_arrays(model)), detector_record(model)
    else:
        arrays, record = model_arrays(model), _record(model)
    try:
        record = json.loads(json.dumps({"version": FORMAT_VERSION} | record))
    except TypeError as error:
        raise DataError(f"Cannot write {path}: classes must be text or numbers") from error
    record["checksum"] = _checksum(record, arrays)
    content = safetensors.numpy.save(arrays, {_KEY: json.dumps(record, separators=(",", ":"))})
    _check_size(len(content), path)
    with replacing(path) as draft:
        draft.write_bytes(content)


def _check_size(size: int, path: PathLike) -> None:
    if size > MAX_MODEL_BYTES:
        raise ModelFileError(f"{path} is larger than a model may be, {MAX_MODEL_BYTES >> 20} MiB")


def _read(path: PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with safetensors.safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get(_KEY)
        if text is None:
            raise ModelFileError(f"{path} is a safetensors file, but not a patchpool model")
        record = json.loads(text)
        if record["version"] > FORMAT_VERSION:
            raise ModelFileError(
                f"{path} was saved by a newer patchpool (format {record['version']}; this release "
                f"reads up to {FORMAT_VERSION}). Upgrade patchpool to open it"
            )
        names = file.keys()
        return record, {name: file.get_tensor(name) for name in names}


def load_model(path: PathLike) -> Model | Detector:
    """Read a model, or say whether the file is missing, foreign, newer or damaged."""
    try:
        with Path(path).open("rb") as file:
            beginning = file.read(64)
        _check_size(Path(path).stat().st_size, path)
    except OSError as error:
        raise ModelFileError(f"Cannot read the model {path}: {error.strerror}") from error
    try:
        record, arrays = _read(path)
        if record.pop("checksum") != _checksum(record, arrays):
            raise ValueError("its checksum does not match")
        record = _migrated(record)
        if "detection" in record:
            return build_detector(record, arrays)
        model = _build(record, arrays)
        check_model(model)
    except (
        safetensors.SafetensorError,
        ArithmeticError,
        AttributeError,
        RecursionError,
        LookupError,
        TypeError,
        ValueError,
    ) as error:
        if isinstance(error, ModelFileError) and str(path) in str(error):
            raise
        if _KEY.encode() not in beginning and b"__metadata__" not in beginning:
            raise ModelFileError(f"{path} is not a patchpool model") from error
        raise ModelFileError(f"{path} is damaged or incomplete: {error}") from error
    return model
