"""The model file: safetensors arrays, with one versioned, checksummed JSON record."""

import hashlib
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors
import safetensors.numpy

from patchpool.errors import DataError, ModelFileError
from patchpool.features.dense import NO_REACH
from patchpool.files import PathLike, check_extension, replacing
from patchpool.images import PixelFormat
from patchpool.model.encoders import ENCODER_LOADERS, stored_encoder
from patchpool.model.head import Head
from patchpool.model.memories import Rehearsal, Stream
from patchpool.model.model import Model
from patchpool.model.network_head import NetworkHead
from patchpool.model.novelty import Novelty
from patchpool.model.one_class import OneClassHead
from patchpool.model.record import TrainingRecord
from patchpool.stats.thresholds import HeldOut
from patchpool.stored import Arrays, Stored, is_real, prefixed, require
from patchpool.tasks import TASKS

FORMAT_VERSION = 4
MAX_MODEL_BYTES = 2**30

# One key only, because safetensors writes several in a random order.
_KEY = "patchpool"
_HEADS: dict[str, Any] = {each.kind: each for each in (Head, OneClassHead, NetworkHead)}
# The parts that a model may lack, by their fields: their names in the file, and their types.
_OPTIONAL: dict[str, tuple[str, Any]] = {
    "novelty": ("novelty", Novelty),
    "stream": ("stream", Stream),
    "rehearsal": ("rehearsal", Rehearsal),
    "held_out": ("held_out", HeldOut),
    "held_out_by_runs": ("by_runs", HeldOut),
}
# Before version 4, a warning had no kind but its first 17 letters.
_OLD_WARNINGS = {
    "Too few images to": "threshold",
    "The threshold rej": "threshold",
    "The model does no": "guessing",
}
_OLD_SCORING = {"weights": [0, 1 / 3] * 3, "drift": 0, "centring": 0.5}


def _checksum(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def stored(model: Model) -> Stored:
    """Gather what each part of a model puts in the file."""
    encoder, head = stored_encoder(model.encoder), model.head.stored()
    record = {
        "version": FORMAT_VERSION,
        "pixels": model.pixel_format.to_json(),
        **encoder.record,
        "head": model.head.kind,
        **head.record,
        "task": model.task.kind,
        **model.task.record(),
        "summary": model.record.to_json(),
    }
    arrays = encoder.arrays | head.arrays
    for field, (name, _) in _OPTIONAL.items():
        arrays |= prefixed(name, getattr(model, field))
    arrays |= {} if model.seen is None else {model.head.seen_as: model.seen}
    # safetensors silently saves wrong values for arrays that are not contiguous.
    return Stored(record, {name: np.asarray(array, order="C") for name, array in arrays.items()})


def _build(record: dict[str, Any], arrays: Arrays) -> Model:
    """Let each part build and check itself, then check that they agree."""
    pixels = PixelFormat.from_json(record["pixels"])
    encoder = ENCODER_LOADERS[record["encoder"]](record, arrays, pixels)
    head = _HEADS[record["head"]].load(record, arrays, encoder)
    task, summary = TASKS[record["task"]].load(record, head.outputs), record["summary"]
    count = len(arrays.get("features.sources", ()))
    sizes = {"outputs": head.outputs, "features": count, "bytes": -(-count // 4)}
    parts = {key: kind.load_any(name, arrays, **sizes) for key, (name, kind) in _OPTIONAL.items()}
    seen, numbers = arrays.get(head.seen_as), range(len(task.classes))
    model = Model(encoder, head, task, TrainingRecord.from_json(summary), seen=seen, **parts)
    require(seen is None or (seen.ndim == 1 and seen.dtype == np.uint64), "record of images")
    require(is_real(np.array(model.record.class_images or []), len(numbers)), "class counts")
    for estimate in filter(None, (model.record.expected, model.record.expected_by_runs)):
        task.check_estimate(estimate)
    for held in filter(None, (model.held_out, model.held_out_by_runs)):
        require(len(held.truth) and task.knows(held.truth).all(), "held-out scores")
    require(not model.rehearsal or np.isin(model.rehearsal.classes, numbers).all(), "partial_fit")
    if model.novelty is not None:
        blank = model.novelty.distances(np.zeros((1, count), np.float32), *head.affine)
        require(is_real(blank, 1), "measure of novelty")
    return model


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
        if "detection" in record:
            record |= {"encoder": "dense", "head": "one-class", "task": "detector"}
            size = [record["pixels"][side] for side in ("height", "width")]
            record |= {"view": size if record["turns"] else None, "reach": NO_REACH}
            record["scoring"] = _OLD_SCORING
            record["detection"] |= {"min_area": None, "pixel_size": None, "least_cells": 0}
        else:
            task = "regressor" if record["classes"] is None else "classifier"
            record |= {"encoder": "pooled", "head": "linear", "task": task}
        texts = record["summary"].setdefault("warnings", [])
        record["summary"]["warning_kinds"] = [
            _OLD_WARNINGS.get(text[:17], "other") for text in texts
        ]
    return record


def as_stored(model: Model) -> Model:
    """Round a model as saving would, so that it predicts exactly as its file will."""
    return _build(*stored(model))


def save_model(model: Model, path: PathLike) -> None:
    """Write `model` to `path`, replacing an older file only once the new one is whole."""
    check_extension(path, "model")
    record, arrays = stored(model)
    try:
        record = json.loads(json.dumps(record))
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


def load_model(path: PathLike) -> Model:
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
        return _build(_migrated(record), arrays)
    except (
        safetensors.SafetensorError,
        msgspec.ValidationError,
        ArithmeticError,
        AttributeError,
        RecursionError,
        LookupError,
        OSError,
        TypeError,
        ValueError,
    ) as error:
        if isinstance(error, ModelFileError) and str(path) in str(error):
            raise
        if _KEY.encode() not in beginning and b"__metadata__" not in beginning:
            raise ModelFileError(f"{path} is not a patchpool model") from error
        raise ModelFileError(f"{path} is damaged or incomplete: {error}") from error
