"""From a model file to an estimator."""

from typing import Any

from patchpool.estimators.classifier import PatchPoolClassifier
from patchpool.estimators.detector import PatchPoolAnomalyDetector
from patchpool.estimators.regressor import PatchPoolRegressor
from patchpool.files import PathLike
from patchpool.model.detector import Detector
from patchpool.model.storage import load_model
from patchpool.model.task import Classification


def load(
    path: PathLike, **parameters: Any
) -> PatchPoolClassifier | PatchPoolRegressor | PatchPoolAnomalyDetector:
    """Read a model that `save` or the command line wrote, as a fitted estimator.

    Parameters
    ----------
    path : path
    **parameters
        Parameters of the estimator, such as `n_jobs` or `min_confidence`.
    """
    model = load_model(path)
    crop = {"crop": model.pixel_format.crop and model.pixel_format.crop[:4]}
    if isinstance(model, Detector):
        targets = {"false_alarms": model.task.false_alarms, "recall": model.task.recall}
        detector = PatchPoolAnomalyDetector(random_state=model.record.seed)
        detector.set_params(**crop | targets | parameters).model_ = model
        return detector
    task = model.task
    estimator = PatchPoolClassifier() if isinstance(task, Classification) else PatchPoolRegressor()
    recorded = {"preset": model.record.preset, "random_state": model.record.seed}
    if isinstance(task, Classification) and (threshold := task.threshold) and threshold.recall:
        recorded |= {
            "positive": task.classes[threshold.positive].item(),
            "recall": threshold.recall,
        }
    estimator.set_params(**crop | recorded | parameters)
    estimator.model_ = model
    return estimator
