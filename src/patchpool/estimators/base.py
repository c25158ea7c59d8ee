"""What all the estimators share: parameters, tags, and a Dask client that cannot be copied."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from patchpool.datasets import Dataset
from patchpool.errors import DataError, OptionError
from patchpool.files import PathLike
from patchpool.images import Images, as_images
from patchpool.images.batches import refuse_unreadable
from patchpool.model.model import Model
from patchpool.model.prediction import predict
from patchpool.model.storage import save_model
from patchpool.shards import Executor, open_executor
from patchpool.tasks.targets import one_each
from patchpool.tasks.task import Predictions


def seed_of(random_state: int | np.random.RandomState | None) -> int:
    """Take a whole number as it is, and draw one from any other `random_state`."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31 - 1))


def model_of(estimator: Any) -> Model:
    """Give the model of a fitted estimator that a user has passed."""
    if not isinstance(estimator, ModelEstimator):
        raise OptionError(
            f"Expected a fitted patchpool estimator, but got a {type(estimator).__name__}. "
            "Open a model's file with patchpool.load"
        )
    return estimator._model


@dataclass(eq=False, repr=False, kw_only=True)
class ImageEstimator(BaseEstimator):
    """An estimator whose samples are images."""

    bands: Sequence[int] | None = None
    input_range: Sequence[float] | None = None
    random_state: int | np.random.RandomState | None = 0
    n_jobs: int | None = None
    scheduler: Any = None

    def _images(self, X: Any) -> Images:
        if not len(images := as_images(X)):
            raise DataError("There are no images")
        return images.in_range(self.input_range)

    def _seed(self) -> int:
        return seed_of(self.random_state)

    def __getstate__(self) -> dict[str, Any]:
        """Stand a client's address in for the client, which holds open connections."""
        state = super().__getstate__()
        if hasattr(self.scheduler, "scheduler"):
            return state | {"scheduler": self.scheduler.scheduler.address}
        return state

    def __sklearn_clone__(self) -> Self:
        """Clone as usual, but share the client."""
        clone = super(ImageEstimator, copy.copy(self)).__sklearn_clone__()
        clone.scheduler = self.scheduler
        return clone

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class ModelEstimator(ImageEstimator):
    """An estimator whose whole fitted state is `model_`, which is replaced but never changed."""

    # With metadata routing on, groups given to a search also keep our own splits honest.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    skip_unreadable: bool = False
    memory: int | str | None = None
    work_dir: PathLike | None = None

    def save(self, path: PathLike) -> None:
        """Write the model as one safetensors file, for `load` and the command line."""
        save_model(self._model, path)

    @property
    def expected_(self) -> dict[str, Any] | None:
        """Metrics on held-out images. None if none were held out, or the model has changed."""
        return self._model.record.expected

    @property
    def _model(self) -> Model:
        if not hasattr(self, "model_"):  # scikit-learn's check is too slow for every frame.
            check_is_fitted(self, "model_")
        return vars(self)["model_"]

    def _options(self, kind: type[Any], **more: Any) -> Any:
        given = self.get_params(deep=False) | {"seed": self._seed()} | more
        return kind(**{each.name: given[each.name] for each in fields(kind) if each.name in given})

    def _test_set(self, X: Any, y: Any, groups: Any) -> Dataset:
        images = self._images(X)
        # As text, since None and NaN cannot be sorted among names.
        names = None if groups is None else one_each(groups, len(images), "the groups").astype(str)
        return Dataset(images, self._labels(y), names)

    def _labels(self, y: Any) -> np.ndarray:
        return np.asarray(y)

    def _good_among(self, labels: np.ndarray) -> list[Any]:
        """Name the labels that are good parts, where their form alone shows it."""
        return []

    def _executor(self) -> Executor:
        return open_executor(
            threads=self.n_jobs,
            memory=self.memory,
            work_dir=self.work_dir,
            scheduler=self.scheduler,
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ResizingEstimator(ModelEstimator):
    """An estimator that brings every image to one size, and gives each a row of scores."""

    size: int | None = None
    crop: Sequence[int] | None = None

    @property
    def size_(self) -> tuple[int, int]:
        """The height and width that images are resized to."""
        return self._model.pixel_format.height, self._model.pixel_format.width

    def _predictions(
        self, X: Any, min_confidence: float = 0, detailed: bool = False
    ) -> Predictions:
        with self._executor() as executor:
            found = predict(
                self._model,
                self._images(X),
                executor,
                min_confidence=min_confidence,
                detailed=detailed,
            )
        refuse_unreadable(found.failures)
        return found
