"""The anomaly detector."""

from dataclasses import dataclass, fields
from itertools import chain
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from patchpool.anomaly.pipeline import train_detector
from patchpool.estimators.base import ModelEstimator
from patchpool.estimators.notebook import DrawnFinding
from patchpool.evaluation.detector_scoring import good_classes, is_flawed
from patchpool.images.batches import refuse_unreadable
from patchpool.model.detector import Detector
from patchpool.model.findings import Finding, stream_findings
from patchpool.training.options import DetectorOptions
from patchpool.training.targets import one_each


def inlier_label(labels: np.ndarray) -> list[int]:
    """Name 1 as good if the labels are scikit-learn's 1 and −1, and otherwise nothing."""
    return [1] if set(labels.tolist()) == {1, -1} else []


@dataclass(eq=False, repr=False, kw_only=True)
class PatchPoolAnomalyDetector(OutlierMixin, ModelEstimator[Detector]):
    """Learn what good parts look like, and find flaws of any kind.

    As with scikit-learn's outlier detectors, `predict` gives 1 for a good part and −1 for an
    anomaly, and lower scores are more unusual. `detect` also says where.

    Parameters
    ----------
    false_alarms : float, optional
        The share of good parts that may be rejected; by default 0.01.
    recall : float, optional
        Choose the threshold to catch this share of flaws instead. It needs some flawed images.
    good : label or list of labels, optional
        Which of the labels given to `fit` are good parts. By default "good", or 1 if the
        others are −1.
    size : int, optional
        The longer side, in pixels, that images are resized to.
    crop, bands, input_range, skip_unreadable, random_state, n_jobs, memory, work_dir, scheduler
        As for `PatchPoolClassifier`.

    Attributes
    ----------
    model_ : Detector
    offset_ : float
        `decision_function` is `score_samples` minus this.
    expected_ : dict
        The false alarms on held-out good images, with their interval.
    """

    false_alarms: float | None = None
    recall: float | None = None
    good: Any = None

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn from good images. With labels `y`, those that are not good are known flaws."""
        given, images = self.get_params(deep=False) | {"seed": self._seed()}, self._images(X)
        options = DetectorOptions(
            **{each.name: given[each.name] for each in fields(DetectorOptions)}
        )
        labels = np.full(len(images), "good") if y is None else one_each(y, len(images), "labels")
        named = [] if self.good is None or y is None else np.ravel(self.good).tolist()
        names = good_classes(labels, named or inlier_label(labels))
        with self._executor() as executor:
            flawed = is_flawed(labels, names)
            self.model_ = train_detector(
                images, flawed, options, executor, groups=groups, good_names=names
            ).model
        return self

    def fit_predict(self, X: Any, y: Any = None, groups: Any = None) -> np.ndarray:
        """Learn as `fit` does, with any labels, and predict the same images."""
        images = self._images(X)
        return self.fit(images, y, groups).predict(images)

    def detect(self, X: Any) -> list[Finding]:
        """Give each image's `score`, `anomalous`, `boxes`, `mask` and `heat`, from one encoding.

        These scores are the command line's, so higher is more unusual.
        """
        detector, images = self._model, self._images(X)
        with self._executor() as executor:
            found = list(chain.from_iterable(stream_findings(detector, images, executor)))
        refuse_unreadable({at: each for at, each in enumerate(found) if isinstance(each, str)})
        return [
            DrawnFinding.of(each, detector.pixel_format, images.take(slice(at, at + 1)))
            for at, each in enumerate(found)
            if isinstance(each, Finding)
        ]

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
        return -self._model.task.limit
