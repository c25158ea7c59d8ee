"""From a model file to an estimator."""

from typing import Any

from patchpool.estimators.classifier import PatchPoolClassifier
from patchpool.estimators.regressor import PatchPoolRegressor
from patchpool.files import PathLike
from patchpool.model.storage import load_model
from patchpool.model.task import Classification


def load(path: PathLike, **parameters: Any) -> PatchPoolClassifier | PatchPoolRegressor:
    """Read a model that `save` or the command line wrote, as a fitted estimator.

    Parameters
    ----------
    path : path
    **parameters
        Parameters of the estimator, such as `n_jobs` or `min_confidence`.
    """
    model = load_model(path)
    task = model.task
    estimator = PatchPoolClassifier() if isinstance(task, Classification) else PatchPoolRegressor()
    recorded = {"preset": model.record.preset, "random_state": model.record.seed}
    if isinstance(task, Classification) and (threshold := task.threshold):
        recorded |= {
            "positive": task.classes[threshold.positive].item(),
            "recall": threshold.recall,
        }
    estimator.set_params(**recorded | parameters)
    estimator.model_ = model
    return estimator
