"""From a model file to an estimator."""

from typing import Any

from patchpool.estimators.classifier import PatchPoolClassifier
from patchpool.estimators.regressor import PatchPoolRegressor
from patchpool.files import PathLike
from patchpool.model.storage import load_model


def load(path: PathLike, **parameters: Any) -> PatchPoolClassifier | PatchPoolRegressor:
    """Read a model that `save` or the command line wrote, as a fitted estimator.

    Parameters
    ----------
    path : path
    **parameters
        Parameters of the estimator, such as `n_jobs` or `min_confidence`.
    """
    model = load_model(path)
    estimator = PatchPoolRegressor() if model.classes is None else PatchPoolClassifier()
    recorded = {
        "preset": model.summary.get("preset", "auto"),
        "random_state": model.summary.get("seed", 0),
    }
    if model.classes is not None and model.threshold is not None:
        positive = model.classes[model.threshold.positive].item()
        recorded |= {"positive": positive, "recall": model.threshold.recall}
    estimator.set_params(**recorded | parameters)
    estimator.model_ = model
    return estimator
