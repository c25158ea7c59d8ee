"""Small, explainable image classifiers, trained on a CPU in seconds to minutes."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

# Imported on first use, so that `patchpool --help` pays for neither Numba nor scikit-learn.
_HOMES = {
    "BatchNorm": "batchnorm",
    "DataError": "errors",
    "ModelFileError": "errors",
    "OptionError": "errors",
    "PatchEncoder": "estimators",
    "PatchPoolAnomalyDetector": "estimators",
    "PatchPoolClassifier": "estimators",
    "PatchPoolError": "errors",
    "PatchPoolRegressor": "estimators",
    "PatchPoolSegmenter": "estimators",
    "as_images": "images",
    "batch_norm": "batchnorm",
    "compare": "estimators",
    "embed": "estimators",
    "load": "estimators",
    "pure_batch_norm": "batchnorm",
    "read_dataset": "datasets",
    "review": "estimators",
    "evaluate": "estimators",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'patchpool' has no attribute {name!r}")
    return getattr(import_module(f"patchpool.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
