"""A model in plain values, fit for JSON."""

from dataclasses import asdict
from typing import Any

from patchpool.model.detector import Detector
from patchpool.model.flaw_head import INPUTS
from patchpool.model.model import Model
from patchpool.model.task import Classification


def describe(model: Model | Detector) -> dict[str, Any]:
    """List what a model takes, holds and answers, with its record of how training went.

    `classes` and `threshold` are None where they do not apply. `size` is [height, width].
    """
    pixels = model.pixel_format
    recorded = {name: value for name, value in model.record.to_json().items() if name != "history"}
    shared = {
        "kind": model.task.kind,
        "atoms": model.atoms,
        "size": [pixels.height, pixels.width],
        "bands": pixels.bands,
        "band_numbers": pixels.band_numbers and list(pixels.band_numbers),
        "own_size": pixels.frame and list(pixels.frame),
        "crop": pixels.crop and pixels.crop._asdict(),
        "ground_resolution": pixels.ground_resolution and list(pixels.ground_resolution),
        "dtype": pixels.dtype,
    }
    return (
        recorded
        | shared
        | (_of_detector(model) if isinstance(model, Detector) else _of_head(model))
    )


def _of_detector(detector: Detector) -> dict[str, Any]:
    task = detector.task
    return {
        "classes": task.names,
        "good": list(task.good),
        "features": INPUTS,
        "threshold": {
            "score": task.limit,
            "false_alarms": task.false_alarms,
            "recall": task.recall,
        },
    }


def _of_head(model: Model) -> dict[str, Any]:
    task, rule = model.task, model.task.threshold
    return {
        "classes": task.names if isinstance(task, Classification) else None,
        "outputs": model.head.outputs,
        "features": len(model.features),
        "prototypes": len(units.centres) if (units := model.head.prototypes) else 0,
        "grid": model.extractor.grid,
        "symmetry": model.extractor.banks[0].symmetry,
        "loss": model.head.loss,
        "penalty": model.head.penalty,
        "temperature": task.temperature if isinstance(task, Classification) else 1.0,
        "assumed_shares": (task.counts / task.counts.sum()).tolist()
        if isinstance(task, Classification)
        else None,
        "threshold": rule and asdict(rule) | {"positive": task.names[rule.positive]},
    }
