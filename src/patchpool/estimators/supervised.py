"""What the classifier and the regressor share."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone, is_regressor
from sklearn.utils.validation import check_is_fitted

from patchpool.errors import DataError
from patchpool.estimators.base import ImageEstimator
from patchpool.evaluation.scoring import scores_to_judge
from patchpool.files import PathLike
from patchpool.images.batches import load_all, refuse_unreadable
from patchpool.model.explanation import Explanation, explain
from patchpool.model.model import Model
from patchpool.model.prediction import Predictions, predict
from patchpool.model.storage import save_model
from patchpool.shards import Executor, open_executor
from patchpool.training.options import Options
from patchpool.training.pipeline import train
from patchpool.updating.adaptation import adapt
from patchpool.updating.partial_fit import partial_fit


@dataclass(eq=False, repr=False, kw_only=True)
class Supervised(ImageEstimator):
    """An estimator whose whole fitted state is `model_`, which is replaced but never changed."""

    # With metadata routing on, groups given to a search also keep our own splits honest.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    preset: str = "auto"
    atoms: int | None = None
    start_atoms: int | None = None
    features: int | None = None
    decay: float | None = None
    size: int | None = None
    symmetry: str | None = None
    pooling: str | None = None
    grid: int | None = None
    penalty: float | None = None
    holdout: float | None = None
    sample: int | None = None
    skip_unreadable: bool = False
    memory: int | str | None = None
    work_dir: PathLike | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Learn atoms, regions and a head, choosing every setting that was left as None.

        Parameters
        ----------
        X : array (N, H, W) or (N, H, W, C), or a sequence of arrays, Pillow images or paths
        y : array_like of N labels or targets
        sample_weight : array_like of shape (N,), optional
        groups : array_like of shape (N,), optional
            Images that share a value stay on one side of every split made in training.
        """
        given = self.get_params(deep=False) | {"seed": self._seed()}
        options = Options(**{f.name: given[f.name] for f in fields(Options) if f.name in given})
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

    def novelty(self, X: Any) -> np.ndarray:
        """Measure how unlike the training images each image is. Above 1 is unfamiliar."""
        return self._predictions(X, with_novelty=True).novelty

    def unfamiliar(self, X: Any) -> np.ndarray:
        """Mark the images that are unlike the training images, such as a blank frame."""
        return self._predictions(X, with_novelty=True).unfamiliar

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file, for `load` and the command line."""
        save_model(self._model, path)

    @property
    def n_atoms_(self) -> int:
        """The filters that the model applies."""
        return self._model.atoms

    @property
    def n_features_(self) -> int:
        """The features that the head reads."""
        return len(self._model.features)

    @property
    def size_(self) -> tuple[int, int]:
        """The height and width that images are resized to."""
        return self._model.pixel_format.height, self._model.pixel_format.width

    @property
    def symmetry_(self) -> str:
        """The symmetry that the model ignores."""
        return self._model.extractor.banks[0].symmetry

    @property
    def penalty_(self) -> float:
        """The head's λ."""
        return self._model.head.penalty

    @property
    def expected_(self) -> dict[str, Any] | None:
        """Metrics on held-out images. None if none were held out, or the model has changed."""
        return self._model.record.expected

    @property
    def expected_by_runs_(self) -> dict[str, Any] | None:
        """Metrics on held-out runs of neighbouring images, if clearly worse than `expected_`."""
        return self._model.record.expected_by_runs

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):  # scikit-learn's check is too slow for every frame.
            check_is_fitted(self, "model_")
        return self.model_

    def _executor(self) -> Executor:
        return open_executor(
            threads=self.n_jobs,
            memory=self.memory,
            work_dir=self.work_dir,
            scheduler=self.scheduler,
        )

    def _checked_labels(self, y: Any) -> np.ndarray:
        if y is None:
            raise DataError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        return np.asarray(y)

    def _predictions(
        self, X: Any, min_confidence: float = 0, with_novelty: bool = False
    ) -> Predictions:
        with self._executor() as executor:
            predictions = predict(
                self._model,
                self._images(X),
                executor,
                min_confidence=min_confidence,
                with_novelty=with_novelty,
            )
        refuse_unreadable(predictions.failures)
        return predictions

    def _scores_to_judge(self, X: Any) -> np.ndarray:
        with self._executor() as executor:
            return scores_to_judge(self._model, self._images(X), executor)

    def _explain(self, image: Any, output: int | None) -> Explanation:
        model = self._model
        return explain(model, load_all(self._images([image]), model.pixel_format)[0], output)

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
