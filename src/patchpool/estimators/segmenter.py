"""The segmenter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.legend import as_masks
from patchpool.estimators.base import ModelEstimator
from patchpool.evaluation.scoring import evaluate
from patchpool.images.batches import refuse_unreadable
from patchpool.images.collection import ArrayImages
from patchpool.model.model import Model
from patchpool.model.outlining import Segmenter, census, map_images, outline, probabilities
from patchpool.network.layers import Maps
from patchpool.segmentation.pipeline import train_segmenter
from patchpool.tasks import Segmentation
from patchpool.training.options import SegmenterOptions


def _mask(model: Segmenter, pixels: np.ndarray, maps: Maps) -> np.ndarray:
    return cast(Segmentation, model.task).legend.as_values(outline(model, pixels, maps).classes)


def _measurements(model: Segmenter, pixels: np.ndarray, maps: Maps) -> dict[str, Any]:
    task = cast(Segmentation, model.task)
    found = task.predictions([census(model, pixels, maps)], {})
    rows = task.object_rows(found, 0)
    objects = [dict(zip(task.object_columns, row, strict=True)) for row in rows]
    return task.row(found, 0) | {"objects": objects}


@dataclass(eq=False, repr=False, kw_only=True)
class PatchPoolSegmenter(ModelEstimator):
    """Learn a class for every pixel, from whole masks or from a few strokes.

    Images keep their own sizes. Given one array of images, `predict` and `predict_proba` return one
    array. Otherwise they return a list.

    Parameters
    ----------
    preset : {"auto", "fast", "accurate"}
        How long to learn for.
    classes : list of str, optional
        Names for the masks' values, in rising order or as "VALUE=NAME".
    unlabelled : int or str, optional
        The value, or the colour as "#000000", of pixels with no label. -1 always means that, and
        so does 255 beside class numbers.
    symmetry : {"none", "mirror", "right-angles"}, optional
        The flips and turns that keep a pixel's class; by default all.
    holdout : float, optional
        The share of images to make the estimate on; by default 0.2. They are learned afterwards.
    min_area : float or str, optional
        Drop objects that are smaller: so many pixels, or an area such as "0.5mm2".
    pixel_size : str, optional
        The side of a pixel, such as "0.1mm", for areas and lengths.
    split_touching : bool
        Whether to count round objects that touch as several. Like the two before it, it may be
        changed after `fit`.
    bands, input_range, skip_unreadable, random_state, n_jobs, memory, work_dir, scheduler
        As for `PatchPoolClassifier`.

    Attributes
    ----------
    model_ : Model
    classes_ : ndarray
        Each class's number in masks, or its colour.
    class_names_ : list of str
    expected_ : dict
        The mean IoU and each class's figures on held-out images, with their intervals.
    """

    preset: str = "auto"
    classes: Sequence[str] | None = None
    unlabelled: int | str | None = None
    symmetry: str | None = None
    holdout: float | None = None
    min_area: float | str | None = None
    pixel_size: str | None = None
    split_touching: bool = False

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from images, and from masks that are arrays, paths or those of `read_dataset`."""
        images, options = self._images(X), self._options(SegmenterOptions)
        with self._executor() as executor:
            self.model_ = train_segmenter(images, y, options, executor, groups=groups).model
        return self

    def predict(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """Give each image's mask, in the values or colours of the training masks."""
        return self._arrays(_mask, X)

    def predict_proba(self, X: Any) -> np.ndarray | list[np.ndarray]:
        """Give each image's probabilities: (height, width, classes)."""
        return self._arrays(probabilities, X)

    def measure(self, X: Any) -> list[dict[str, Any]]:
        """Give each image's `areas`, `shares` and `counts` by class, their `unit`, and `objects`.

        `pandas.DataFrame` takes an image's `objects` as they are.
        """
        return self._each(_measurements, X)

    def score(self, X: Any, y: Any) -> float:
        """Give the mean IoU of the classes, over all labelled pixels together."""
        with self._executor() as executor:
            data = Dataset(self._images(X), self._labels(y))
            return float(evaluate(self._model, data, executor).metrics["mean_iou"])

    @property
    def classes_(self) -> np.ndarray:
        """Each class's number in masks, or its colour."""
        return np.array(cast(Segmentation, self._model.task).legend.values)

    @property
    def class_names_(self) -> list[str]:
        """Each class's name."""
        return list(self._model.task.names)

    @property
    def _model(self) -> Model:
        model = super()._model
        given = {name: getattr(self, name) for name in model.task.parameters()}
        return replace(model, task=model.task.with_measuring(**given))

    def _labels(self, y: Any) -> np.ndarray:
        return as_masks(y)

    def _arrays(self, work: Callable[..., np.ndarray], X: Any) -> np.ndarray | list[np.ndarray]:
        found = self._each(work, images := self._images(X))
        return np.stack(found) if isinstance(images, ArrayImages) else found

    def _each(self, work: Callable[..., Any], X: Any) -> list[Any]:
        found, failures = list[Any](), dict[int, str]()
        with self._executor() as executor:
            for _, own, failed in map_images(work, self._model, self._images(X), executor):
                failures |= {len(found) + at: why for at, why in failed.items()}
                found += own
        refuse_unreadable(failures)
        return found
