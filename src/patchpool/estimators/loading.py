"""From a model file to an estimator."""

from typing import Any

from patchpool.estimators.classifier import PatchPoolClassifier
from patchpool.estimators.detector import PatchPoolAnomalyDetector
from patchpool.estimators.regressor import PatchPoolRegressor
from patchpool.estimators.segmenter import PatchPoolSegmenter
from patchpool.files import PathLike
from patchpool.model.storage import load_model

_ESTIMATORS: dict[str, Any] = {
    "classifier": PatchPoolClassifier,
    "tagger": PatchPoolClassifier,
    "regressor": PatchPoolRegressor,
    "detector": PatchPoolAnomalyDetector,
    "segmenter": PatchPoolSegmenter,
}


def load(
    path: PathLike, **parameters: Any
) -> PatchPoolClassifier | PatchPoolRegressor | PatchPoolAnomalyDetector | PatchPoolSegmenter:
    """Read a model that `save` or the command line wrote, as a fitted estimator.

    Parameters
    ----------
    path : path
    **parameters
        Parameters of the estimator, such as `n_jobs` or `min_confidence`.
    """
    model = load_model(path)
    estimator, crop = _ESTIMATORS[model.task.kind](), model.pixel_format.crop
    known = {
        "crop": crop and crop[:4],
        "preset": model.record.preset,
        "random_state": model.record.seed,
    }
    own = {name: value for name, value in known.items() if name in estimator.get_params()}
    estimator.set_params(**own | model.task.parameters() | parameters).model_ = model
    return estimator
