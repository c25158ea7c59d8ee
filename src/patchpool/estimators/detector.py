"""The anomaly detector."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from sklearn.base import OutlierMixin

from patchpool.anomaly.pipeline import train_detector
from patchpool.estimators.base import ResizingEstimator
from patchpool.estimators.notebook import DrawnFinding
from patchpool.images.batches import refuse_unreadable
from patchpool.model.prediction import stream_predictions
from patchpool.tasks import Detection
from patchpool.tasks.anomalies.findings import Finding
from patchpool.tasks.targets import one_each
from patchpool.training.options import DetectorOptions


@dataclass(eq=False, repr=False, kw_only=True)
class PatchPoolAnomalyDetector(OutlierMixin, ResizingEstimator):
    """Learn what good images look like, and find flaws of any kind.

    As with scikit-learn's outlier detectors, `predict` gives 1 for a good part and −1 for an
    anomaly, and lower scores are more unusual. `detect` also says where.

    Parameters
    ----------
    false_alarms : float, optional
        The share of good images that may be flagged; by default 0.01.
    recall : float, optional
        Choose the threshold to catch this share of flaws instead. It needs some flawed images.
    good : label or list of labels, optional
        Which of the labels given to `fit` are good. By default "good", or 1 if the
        others are −1.
    size : int, optional
        The longer side, in pixels, that images are resized to.
    ignore : path or array, optional
        A mask of the frame, white or true at the places that never count.
    min_area : float or str, optional
        Pass flaws that are smaller: so many of a training image's pixels, or an area as "0.5mm2".
    pixel_size : str, optional
        The side of a pixel, such as "0.1mm", for flaws' areas and lengths.
    crop, bands, input_range, skip_unreadable, random_state, n_jobs, memory, work_dir, scheduler
        As for `PatchPoolClassifier`.

    Attributes
    ----------
    model_ : Model
    offset_ : float
        `decision_function` is `score_samples` minus this.
    expected_ : dict
        The false alarms on held-out good images, with their interval.
    """

    false_alarms: float | None = None
    recall: float | None = None
    good: Any = None
    ignore: Any = None
    min_area: float | str | None = None
    pixel_size: str | None = None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn from good images. With labels `y`, those that are not good are known flaws."""
        images = self._images(X)
        labels = np.full(len(images), "good") if y is None else one_each(y, len(images), "labels")
        named = [] if self.good is None or y is None else np.ravel(self.good).tolist()
        options = self._options(DetectorOptions, good=named or self._good_among(labels))
        with self._executor() as executor:
            self.model_ = train_detector(images, labels, options, executor, groups=groups).model
        return self

    def fit_predict(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Learn as `fit` does, with any labels, and predict the same images."""
        images = self._images(X)
        return self.fit(images, y, groups).predict(images)

    def detect(self, X: Any) -> list[Finding]:
        """Give each image's `score`, `anomalous`, `boxes`, `flaws`, `mask` and `heat`.

        A frame that is `unfamiliar` also has a `reason`. These scores are the command
        line's, so higher is more unusual.
        """
        model, found, failures = self._model, list[Finding](), dict[int, str]()
        with self._executor() as executor:
            for run, said in stream_predictions(model, self._images(X), executor):
                failures |= {len(found) + at: why for at, why in said.failures.items()}
                for at in range(len(run)):
                    each = cast(Detection, model.task).finding(said, at)
                    found.append(DrawnFinding.of(each, model.pixel_format, run.take([at])))
        refuse_unreadable(failures)
        return found

    def _good_among(self, labels: np.ndarray) -> list[Any]:
        return [1] if set(labels.tolist()) == {1, -1} else []  # As scikit-learn labels inliers.

    def score_samples(self, X: Any) -> np.ndarray:
        """Score each image. Lower is more unusual."""
        return -self._predictions(X).scores[:, 0]

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each image so that anomalies are negative."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """Give 1 for each good part, and −1 for each anomaly."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    @property
    def offset_(self) -> float:
        """The threshold on `score_samples`."""
        return -cast(Detection, self._model.task).threshold.value
