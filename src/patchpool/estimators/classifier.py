"""The classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError, OptionError
from patchpool.estimators.supervised import Supervised
from patchpool.model.explanation import Explanation
from patchpool.tasks import Classification, Tagging
from patchpool.tasks.labels import class_number, number_labels
from patchpool.tasks.targets import checked_weights, one_each
from patchpool.tasks.task import Predictions


def as_tags_if_matrix(y: Any) -> Any:
    """Take labels of several columns for tags. One column is classes, as in scikit-learn."""
    values = y if hasattr(y, "shape") else np.asarray(y, object)
    shape = values.shape
    if len(shape) == 1 and isinstance(next(iter(values), None), list | tuple | set):
        raise DataError(
            "The labels are lists of tags. Give a matrix of 0 and 1 instead, as scikit-learn's "
            "MultiLabelBinarizer makes"
        )
    is_matrix = len(shape) == 2 and (shape[1] > 1 or isinstance(y, TagMatrix))
    return TagMatrix.of(y) if is_matrix else y


@dataclass(eq=False, repr=False, kw_only=True)
class PatchPoolClassifier(ClassifierMixin, Supervised):
    """Classify images by learned patches, pooled over learned regions, and a linear head.

    If `y` is an indicator matrix (images, tags), dense, sparse or a data frame, each image gets any
    number of tags. NaN marks a tag that is unknown, and a data frame's columns name the tags.

    Parameters are named as the flags of `patchpool train`. None means "choose from the data".

    Parameters
    ----------
    preset : {"auto", "fast", "accurate", "paper"}
        Trades speed against accuracy. "paper" is the published method.
    atoms, features : int, optional
        The most filters and features in the final model.
    start_atoms : int, optional
        The filters that selection starts from.
    decay : float in [0, 1), optional
        How strongly selection prefers atoms that are already in use.
    size : int, optional
        The longer side, in pixels, that images are resized to.
    symmetry : {"none", "mirror", "right-angles"}, optional
        The flips and turns of an image that keep its label.
    pooling : {"learned", "grid", "pyramid", "overcomplete"}, optional
        Regions that the labels choose, or a fixed set of them.
    grid : int, optional
        Cells along each side.
    penalty : float, optional
        The L2 penalty, λ, on the head's weights.
    class_weight : "balanced", "none" or mapping from labels to weights, optional
        By default, balanced where a class is rare.
    positive : label, optional
        The class or tag that must not be missed.
    recall : float, optional
        With `positive`, choose a threshold that catches this share of that class.
    min_confidence : float
        `predict` answers `unknown_label_` where no class is this probable.
    holdout : float, optional
        The share of the images that `expected_` and the threshold come from. By default, a small
        set is cross-validated instead.
    sample : int, optional
        The most images that features are selected on. The head learns from all.
    crop : (left, top, right, bottom), optional
        The region to use, in pixels of the training frames.
    bands : sequence of int, optional
        The bands to use, counted from 1.
    input_range : (low, high), optional
        The range of pixel values, such as (0, 4095), in the images given to any method.
    skip_unreadable : bool
        Whether `fit` goes on without images that cannot be read.
    random_state : int, RandomState or None
    n_jobs : int, optional
        Threads; by default, one a core. The model does not depend on it.
    memory : int or str, optional
        A budget for training, such as "4GB". What does not fit goes to disk.
    work_dir : path, optional
        A folder for scratch files, from which an interrupted `fit` resumes.
    scheduler : str or dask.distributed.Client, optional
        The cluster to run on.

    Attributes
    ----------
    model_ : Model
        The fitted arrays, from which every other attribute is read.
    classes_ : ndarray of shape (classes,)
    n_atoms_, n_features_ : int
    size_, symmetry_, penalty_
        The settings in force, whether given or chosen.
    expected_ : dict or None
        Accuracy, with its interval, and other metrics on held-out images.
    expected_by_runs_ : dict or None
        The same for held-out runs of images, or groups found in their names, if clearly worse.
    """

    class_weight: str | Mapping[Any, float] | None = None
    positive: Any = None
    recall: float | None = None
    min_confidence: float = 0.0

    @property
    def classes_(self) -> np.ndarray:
        """The labels or the tags, in the order of the columns of `predict_proba`."""
        return self._task.classes

    @property
    def unknown_label_(self) -> Any:
        """What `predict` answers below `min_confidence`: "unknown", or among numbers −1.

        If some labels are negative, it is one less than the lowest of them.
        """
        return (
            "unknown" if self.classes_.dtype.kind in "UO" else min(int(self.classes_.min()), 0) - 1
        )

    @property
    def _task(self) -> Classification | Tagging:
        return cast(Classification | Tagging, self._model.task)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Go on learning, with the atoms and regions fixed. If not yet fitted, `fit`.

        A warning says what no longer holds afterwards.

        Parameters
        ----------
        X, y : any number of images, and their labels
        classes : array_like, optional
            Every class that will appear. The first batch must hold them all.
        sample_weight : array_like of shape (N,), optional
            A weight of 1 is a typical training image.
        """
        if isinstance(labels := self._checked_labels(y), TagMatrix):
            raise OptionError(Tagging.refusals["partial_fit"])
        if classes is not None:
            known = self.classes_ if hasattr(self, "model_") else np.unique(labels)
            numbers, missing = number_labels(known, self._checked_labels(classes))
            if missing:
                raise DataError(
                    f"No image of class {missing[0]!r} was in the first batch, which chooses the "
                    "atoms and regions. Call fit on some images of every class, then partial_fit"
                )
            if len(set(numbers)) < len(known):
                raise DataError(f"classes lists {len(set(numbers))} of the {len(known)} classes")
        return self._partial_fit(X, labels, sample_weight, self.class_weight)

    def predict(self, X: Any) -> np.ndarray:
        """Label each image, obeying the recall threshold and `min_confidence`.

        Below `min_confidence`, the answer is `unknown_label_`. Tags are (N, tags), of 0 and 1.
        """
        return self._predicted(self._predictions(X, self.min_confidence))

    def _predicted(self, found: Predictions) -> np.ndarray:
        decisions = found.decisions
        assert decisions is not None
        if decisions.ndim == 2:
            return decisions
        if not self.min_confidence:
            return self.classes_[decisions]
        return np.array([*self.classes_.tolist(), self.unknown_label_])[decisions]  # UNKNOWN is −1.

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give calibrated probabilities, (N, classes). Each tag has its own."""
        return self._task.probabilities(self._predictions(X).scores)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Give the logarithms of the probabilities, finite even where those round to 0."""
        return self._task.log_probabilities(self._predictions(X).scores)

    def decision_function(self, X: Any) -> np.ndarray:
        """Give the head's scores, before calibration and any threshold.

        They are (N, classes), or for two classes (N,): the second's score less the first's.
        For tags they are (N, tags), and less each tag's threshold: above 0 where it is answered.
        """
        return self._task.margins(self._predictions(X).scores)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy of `predict`. An answer of "unknown" counts as wrong.

        With tags, an image is right if all its known tags are: scikit-learn's subset accuracy.
        It warns if the model was trained on these images.
        """
        _, decisions = self._task.answer(self._scores_to_judge(X), self.min_confidence)
        labels = one_each(self._checked_labels(y), len(decisions), "labels")
        right = self._task.right(self._task.truth(labels).values, decisions)
        weights, judged = checked_weights(sample_weight, len(right)), ~np.isnan(right)
        return float(np.average(right[judged], weights=weights[judged]))

    def explain(self, image: Any, label: Any = None) -> Explanation:
        """Split one class's score into a heat map and a constant.

        Parameters
        ----------
        image : array (H, W) or (H, W, C), Pillow image or path
        label : optional
            The class or tag to explain; by default, the predicted class or the likeliest tag.
        """
        noun = self._task.class_noun
        return self._explain(
            image, None if label is None else class_number(self.classes_, label, noun)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _labels(self, y: Any) -> np.ndarray:
        labels = np.asanyarray(as_tags_if_matrix(y))
        is_column = labels.ndim == 2 and not isinstance(labels, TagMatrix)
        return labels[:, 0] if is_column and isinstance(self._task, Classification) else labels

    def _checked_labels(self, y: Any) -> np.ndarray:
        if isinstance(y := as_tags_if_matrix(y), TagMatrix):
            return y
        labels = column_or_1d(super()._checked_labels(y), warn=True)
        if labels.dtype == object:
            if not all(isinstance(label, str | int | np.integer | np.bool_) for label in labels):
                raise DataError(
                    "Unknown label type: every label must be text or a whole number, "
                    "and none may be missing"
                )
            labels = np.array(labels.tolist())
        if labels.dtype.kind not in "biuU":
            check_classification_targets(labels)
        return labels
