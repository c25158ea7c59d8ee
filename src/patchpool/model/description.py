"""A model in plain values, fit for JSON."""

from dataclasses import asdict
from typing import Any

from patchpool.model.model import Model
from patchpool.model.task import Classification


def describe(model: Model) -> dict[str, Any]:
    """List what a model takes, holds and answers, with its record of how training went.

    `classes` and `threshold` are None where they do not apply. `size` is [height, width].
    """
    pixels, task = model.pixel_format, model.task
    rule = task.threshold
    recorded = {name: value for name, value in model.record.to_json().items() if name != "history"}
    return recorded | {
        "kind": task.kind,
        "classes": task.names if isinstance(task, Classification) else None,
        "outputs": model.head.outputs,
        "atoms": model.atoms,
        "features": len(model.features),
        "prototypes": len(units.centres) if (units := model.head.prototypes) else 0,
        "size": [pixels.height, pixels.width],
        "bands": pixels.bands,
        "band_numbers": pixels.band_numbers and list(pixels.band_numbers),
        "own_size": pixels.frame and list(pixels.frame),
        "dtype": pixels.dtype,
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
