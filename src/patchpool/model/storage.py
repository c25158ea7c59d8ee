"""The model file: safetensors arrays, with one versioned, checksummed JSON record."""

import hashlib
import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from patchpool.batchnorm import BatchNorm
from patchpool.errors import DataError, ModelFileError
from patchpool.features.bank import ThresholdBank, TriangleBank
from patchpool.features.covariance import Covariance
from patchpool.features.extractor import Extractor, Features
from patchpool.files import PathLike, replacing
from patchpool.images import PixelFormat
from patchpool.model.consistency import check_model
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.novelty import Novelty
from patchpool.model.prototypes import Prototypes
from patchpool.model.record import TrainingRecord
from patchpool.model.rehearsal import Rehearsal
from patchpool.model.stream import Stream
from patchpool.model.task import Classification, Regression, Task, Threshold

FORMAT_VERSION = 2
MAX_MODEL_BYTES = 2**30

# One key only, because safetensors writes several in a random order.
_KEY = "patchpool"
_BANK_SETTINGS = ("symmetry", "normalised", "level", "margin", "block")
_COVARIANCE_SETTINGS = ("level", "symmetry", "ranks")
# Each with the value that lets it be left out.
_NORM_ARRAYS = {"gamma": 1, "beta": 0, "moving_mean": None, "moving_variance": None}


def _checksum(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _prefixed(prefix: str, part: Any) -> dict[str, np.ndarray]:
    """Name the arrays among a dataclass's fields. None has none."""
    values = {each.name: getattr(part, each.name) for each in fields(part)} if part else {}
    return {prefix + name: each for name, each in values.items() if isinstance(each, np.ndarray)}


def _under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """Undo `_prefixed`."""
    return {name[len(prefix) :]: each for name, each in arrays.items() if name.startswith(prefix)}


def model_arrays(model: Model) -> dict[str, np.ndarray]:
    """List the arrays of a model by their names in the file."""
    arrays = {
        "features.sources": model.features.sources.astype(np.int32),
        "features.boxes": model.features.boxes.astype(np.uint8),
        "head.weights": model.head.weights.astype(np.float32),
        "head.bias": model.head.bias.astype(np.float32),
    }
    for name, usual in _NORM_ARRAYS.items():
        if usual is None or (getattr(model.head.norm, name) != usual).any():
            arrays[f"norm.{name}"] = getattr(model.head.norm, name).astype(np.float32)
    for index, bank in enumerate(model.extractor.banks):
        arrays |= _prefixed(f"banks.{index}.", bank)
    for index, covariance in enumerate(model.extractor.covariances):
        arrays |= _prefixed(f"covariances.{index}.", covariance)
    if model.head.emphasis is not None:
        arrays["head.emphasis"] = model.head.emphasis.clip(1e-4).astype(np.float16)
    arrays |= _prefixed("extractor.", model.extractor) | _prefixed(
        "prototypes.", model.head.prototypes
    )
    arrays |= _prefixed("novelty.", model.novelty) | _prefixed("stream.", model.stream)
    arrays |= _prefixed("rehearsal.", model.rehearsal) | _prefixed("training.", model)
    # safetensors silently saves wrong values for arrays that are not contiguous.
    return {name: np.asarray(array, order="C") for name, array in arrays.items()}


def _record(model: Model) -> dict[str, Any]:
    extractor = model.extractor
    return {
        "version": FORMAT_VERSION,
        "pixels": model.pixel_format.to_json(),
        "banks": [
            {name: getattr(bank, name) for name in _BANK_SETTINGS} for bank in extractor.banks
        ],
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
    banks = []
    for index, settings in enumerate(record["banks"]):
        own = _under(f"banks.{index}.", arrays)
        banks.append((TriangleBank if "whitening" in own else ThresholdBank)(**own, **settings))
    covariances = tuple(
        Covariance(
            **_under(f"covariances.{index}.", arrays),
            **settings | {"ranks": tuple(settings["ranks"])},
        )
        for index, settings in enumerate(record["covariances"])
    )
    weights, bias = arrays["head.weights"], arrays["head.bias"]
    norm = BatchNorm(len(weights), eps=record["eps"]).eval()
    for name, usual in _NORM_ARRAYS.items():
        if usual is None or f"norm.{name}" in arrays:
            setattr(norm, name, arrays[f"norm.{name}"].astype(np.float64))
    novelty, stream, units, rehearsal = (
        _under(f"{name}.", arrays) for name in ("novelty", "stream", "prototypes", "rehearsal")
    )
    objective = record["loss"], float(record["penalty"])
    prototypes, emphasis = Prototypes(**units) if units else None, arrays.get("head.emphasis")
    return Model(
        PixelFormat.from_json(record["pixels"]),
        Extractor(
            tuple(banks),
            record["grid"],
            tuple(record["kinds"]),
            covariances,
            **_under("extractor.", arrays),
        ),
        Features(*(arrays[f"features.{name}"].astype(np.int64) for name in ("sources", "boxes"))),
        Head(norm, weights, bias, *objective, emphasis=emphasis, prototypes=prototypes),
        _build_task(record, len(bias)),
        TrainingRecord.from_json(record["summary"]),
        Novelty(**novelty) if novelty else None,
        Stream(**stream) if stream else None,
        Rehearsal(**rehearsal) if rehearsal else None,
        **_under("training.", arrays),
    )


def _migrated(record: dict[str, Any]) -> dict[str, Any]:
    """Spell an older record in today's format. Its arrays need no change."""
    if record["version"] == 1:
        record["banks"] = [settings | {"block": 1} for settings in record["banks"]]
        record["pixels"] |= {"draft_margin": 2, "backdrop": 1.0, "frame": None}
        record["covariances"] = []
    return record


def as_stored(model: Model) -> Model:
    """Round a model as saving would, so that it predicts exactly as its file will."""
    return _build(_record(model), model_arrays(model))


def save_model(model: Model, path: PathLike) -> None:
    """Write `model` to `path`, replacing an older file only once the new one is whole."""
    arrays = model_arrays(model)
    try:
        record = json.loads(json.dumps(_record(model)))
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
        model = _build(_migrated(record), arrays)
        check_model(model)
    except (
        safetensors.SafetensorError,
        ArithmeticError,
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
