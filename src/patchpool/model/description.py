"""A model in plain values, fit for JSON."""

from dataclasses import asdict
from typing import Any

from patchpool.model.labels import class_name
from patchpool.model.model import Model


def describe(model: Model) -> dict[str, Any]:
    """List what a model takes, holds and answers, with its `summary` of how training went.

    `classes` and `threshold` are None where they do not apply. `size` is [height, width].
    """
    pixels = model.pixel_format
    names = None if model.classes is None else [class_name(each) for each in model.classes]
    threshold = None
    if names and model.threshold:
        threshold = asdict(model.threshold) | {"positive": names[model.threshold.positive]}
    recorded = {name: value for name, value in model.summary.items() if name != "history"}
    return recorded | {
        "kind": "regressor" if names is None else "classifier",
        "classes": names,
        "outputs": len(model.bias),
        "atoms": model.atoms,
        "features": len(model.features),
        "size": [pixels.height, pixels.width],
        "bands": pixels.bands,
        "band_numbers": pixels.band_numbers and list(pixels.band_numbers),
        "dtype": pixels.dtype,
        "grid": model.extractor.grid,
        "symmetry": model.extractor.banks[0].symmetry,
        "loss": model.loss,
        "penalty": model.penalty,
        "temperature": model.temperature,
        "threshold": threshold,
    }
