"""What the classifier and the regressor share."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import TransformerMixin, clone, is_regressor
from sklearn.utils import Tags

from patchpool.errors import DataError
from patchpool.estimators.base import ResizingEstimator
from patchpool.estimators.notebook import DrawnExplanation
from patchpool.evaluation.scoring import scores_to_judge
from patchpool.images.batches import measure_all
from patchpool.model.explanation import Explanation, explain_image
from patchpool.tasks.task import Predictions
from patchpool.training.embedding.of_model import embedding_of
from patchpool.training.options import Options
from patchpool.training.pipeline import train
from patchpool.updating.adaptation import adapt
from patchpool.updating.partial_fit import partial_fit


class Answers(NamedTuple):
    """Labels or values, probabilities (None for a regressor), novelty and its marks."""

    labels: np.ndarray
    probabilities: np.ndarray | None
    novelty: np.ndarray
    unfamiliar: np.ndarray


@dataclass(eq=False, repr=False, kw_only=True)
class Supervised(TransformerMixin, ResizingEstimator):
    """An estimator with a head on pooled features."""

    preset: str = "auto"
    atoms: int | None = None
    start_atoms: int | None = None
    features: int | None = None
    decay: float | None = None
    symmetry: str | None = None
    pooling: str | None = None
    grid: int | None = None
    penalty: float | None = None
    holdout: float | None = None
    sample: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn atoms, regions and a head, choosing every setting that was left as None.

        Parameters
        ----------
        X : array (N, H, W) or (N, H, W, C), or a sequence of arrays, Pillow images or paths
            Those of `read_dataset` know which labels were only the labelling page's proposals.
            Such labels are learned from, but `expected_` is never scored against them.
        y : array_like of N labels or targets
        sample_weight : array_like of shape (N,), optional
        groups : array_like of shape (N,), optional
            Images that share a value stay on one side of every split made in training.
        """
        options = self._options(Options)
        images, labels = self._images(X), self._checked_labels(y)
        with self._executor() as executor:
            self.model_ = train(
                images,
                labels,
                options,
                executor,
                regression=is_regressor(self),
                sample_weight=sample_weight,
                groups=groups,
            ).model
        return self

    def adapt(self, X: Any, *, same_mix: bool = False) -> Self:
        """Return a new estimator, suited to unlabelled images from a changed camera or light.

        This one is left as it is. A warning says what no longer holds for the new one.

        Parameters
        ----------
        X : 100 or more images
        same_mix : bool
            A promise that their classes or targets are distributed as in training. Without it,
            a batch on which adapting could hide a class raises `DataError`.
        """
        adapted = clone(self)
        with self._executor() as executor:
            adapted.model_ = adapt(self._model, self._images(X), executor, same_mix=same_mix)
        return adapted

    def answer(self, X: Any) -> Answers:
        """Give the `labels`, `probabilities`, `novelty` and `unfamiliar` from one encoding."""
        found = self._predictions(X, getattr(self, "min_confidence", 0), detailed=True)
        return Answers(self._predicted(found), found.probabilities, found.novelty, found.unfamiliar)

    def _predicted(self, found: Predictions) -> np.ndarray:
        raise NotImplementedError

    def transform(self, X: Any) -> np.ndarray:
        """Describe each image by at most 256 float32 numbers, for clustering and search.

        An image gets the same numbers in any batch, and after saving and loading.
        """
        embed, size = embedding_of(self._model).embed, self._model.pixel_format
        with self._executor() as executor:
            return measure_all(embed, self._images(X), size, executor, "Embedding")

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns of `transform`. `input_features` is ignored."""
        return np.array(embedding_of(self._model).names, object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def novelty(self, X: Any) -> np.ndarray:
        """Measure how unlike the training images each image is. Above 1 is unfamiliar."""
        return self._predictions(X, detailed=True).novelty

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Mark the images that are unlike the training images, such as a blank frame."""
        return self._predictions(X, detailed=True).unfamiliar

    @property
    def n_atoms_(self) -> int:
        """The filters that the model applies."""
        return self._model.atoms

    @property
    def n_features_(self) -> int:
        """The features that the head reads."""
        return len(self._model.encoder.features)

    @property
    def symmetry_(self) -> str:
        """The symmetry that the model ignores."""
        return self._model.encoder.extractor.banks[0].symmetry

    @property
    def penalty_(self) -> float:
        """The L2 penalty, λ, on the head's weights."""
        return self._model.head.penalty

    @property
    def expected_by_runs_(self) -> dict[str, Any] | None:
        """Metrics on held-out runs, or groups in the names, if clearly worse than `expected_`."""
        return self._model.record.expected_by_runs

    def _checked_labels(self, y: Any) -> np.ndarray:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return np.asarray(y)

    def _scores_to_judge(self, X: Any) -> np.ndarray:
        with self._executor() as executor:
            return scores_to_judge(self._model, self._images(X), executor)

    def _explain(self, image: Any, output: int | None) -> Explanation:
        model, images = self._model, self._images([image])
        return DrawnExplanation.of(explain_image(model, images, output), model, images)

    def _partial_fit(
        self, X: Any, labels: np.ndarray, sample_weight: Any, class_weight: Any
    ) -> Self:
        if not hasattr(self, "model_"):
            return self.fit(X, labels, sample_weight)
        weights = {
            "sample_weight": sample_weight,
            "class_weight": Options(class_weight=class_weight).class_weight,
        }
        with self._executor() as executor:
            self.model_ = partial_fit(self.model_, self._images(X), labels, executor, **weights)
        return self
