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
from patchpool.features.bank import Bank
from patchpool.features.extractor import Extractor, Features
from patchpool.files import PathLike, replacing
from patchpool.images import PixelFormat
from patchpool.model.consistency import check_model
from patchpool.model.model import Model, Threshold
from patchpool.model.novelty import Novelty
from patchpool.model.stream import Stream

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 2**30

# One key only, because safetensors writes several in a random order.
_KEY = "patchpool"
_BANK_ARRAYS = ("atoms", "whitening", "limits")
_BANK_SETTINGS = ("symmetry", "normalised", "level", "margin")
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
    arrays = {
        "features.sources": model.features.sources.astype(np.int32),
        "features.boxes": model.features.boxes.astype(np.uint8),
        "head.weights": model.weights.astype(np.float32),
        "head.bias": model.bias.astype(np.float32),
    }
    for name, usual in _NORM_ARRAYS.items():
        if usual is None or (getattr(model.norm, name) != usual).any():
            arrays[f"norm.{name}"] = getattr(model.norm, name).astype(np.float32)
    for index, bank in enumerate(model.extractor.banks):
        for name in _BANK_ARRAYS:
            if (array := getattr(bank, name)) is not None:
                arrays[f"banks.{index}.{name}"] = array
    if model.novelty is not None:
        arrays |= {f"novelty.{name}": array for name, array in asdict(model.novelty).items()}
    if model.stream is not None:
        arrays |= {f"stream.{name}": array for name, array in vars(model.stream).items()}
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
        "grid": extractor.grid,
        "kinds": extractor.kinds,
        "eps": model.norm.eps,
        "classes": None if model.classes is None else model.classes.tolist(),
        "class_counts": None if model.class_counts is None else model.class_counts.tolist(),
        "loss": model.loss,
        "penalty": model.penalty,
        "temperature": model.temperature,
        "threshold": model.threshold and asdict(model.threshold),
        "summary": model.summary,
    }


def _build(record: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    banks = tuple(
        Bank(
            arrays[f"banks.{index}.atoms"],
            arrays.get(f"banks.{index}.whitening"),
            arrays.get(f"banks.{index}.limits"),
            **settings,
        )
        for index, settings in enumerate(record["banks"])
    )
    norm = BatchNorm(len(arrays["head.weights"]), eps=record["eps"]).eval()
    for name, usual in _NORM_ARRAYS.items():
        if usual is None or f"norm.{name}" in arrays:
            setattr(norm, name, arrays[f"norm.{name}"].astype(np.float64))
    novelty = None
    if any(name.startswith("novelty.") for name in arrays):
        novelty = Novelty(**{each.name: arrays[f"novelty.{each.name}"] for each in fields(Novelty)})
    stream = None
    if any(name.startswith("stream.") for name in arrays):
        stream = Stream(**{each.name: arrays[f"stream.{each.name}"] for each in fields(Stream)})
    classes, counts, threshold = record["classes"], record["class_counts"], record["threshold"]
    return Model(
        PixelFormat.from_json(record["pixels"]),
        Extractor(banks, record["grid"], tuple(record["kinds"])),
        Features(*(arrays[f"features.{name}"].astype(np.int64) for name in ("sources", "boxes"))),
        norm,
        arrays["head.weights"],
        arrays["head.bias"],
        classes=None if classes is None else np.array(classes),
        loss=record["loss"],
        penalty=float(record["penalty"]),
        class_counts=None if counts is None else np.array(counts, np.float64),
        temperature=float(record["temperature"]),
        threshold=None if threshold is None else Threshold(**threshold),
        novelty=novelty,
        summary=dict(record["summary"]),
        stream=stream,
    )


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
        model = _build(record, arrays)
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
