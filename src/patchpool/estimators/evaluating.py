"""`evaluate`, for Python."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.estimators.detector import inlier_label
from patchpool.estimators.notebook import framed
from patchpool.evaluation import scoring
from patchpool.evaluation.detector_scoring import DetectorEvaluation, evaluate_detector
from patchpool.images import Images, as_images
from patchpool.model.detector import Detector
from patchpool.shards import open_executor


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A model's `metrics` on labelled images. In a notebook, it draws itself as the report."""

    model: Any
    images: Images
    found: Any

    @property
    def metrics(self) -> dict[str, Any]:
        """What `patchpool evaluate --json` prints."""
        return self.found.metrics

    def html(self) -> str:
        """Draw the report, as a whole page."""
        from patchpool.report.detector_page import detector_page
        from patchpool.report.page import model_page

        if not isinstance(self.found, DetectorEvaluation):
            return model_page(self.model, self.images, self.found, held_out=False)
        with open_executor() as executor:
            return detector_page(self.model, self.images, self.found, executor, held_out=False)

    def __repr__(self) -> str:
        shown = (
            f"{name}={self.metrics[name]:.4g}"
            for name in ("images", "accuracy", "auroc", "mae")
            if self.metrics.get(name) is not None
        )
        return f"Results({', '.join(shown)})"

    def _repr_html_(self) -> str:
        return framed(self.html())


def evaluate(estimator: Any, X: Any, y: Any, groups: Any = None) -> Results:
    """Score a fitted classifier, regressor or detector on labelled images, as the command does."""
    check_is_fitted(estimator, "model_")
    model, images = estimator.model_, as_images(X).in_range(estimator.input_range)
    data = Dataset(images, np.asarray(y), None if groups is None else np.asarray(groups))
    with open_executor(
        threads=estimator.n_jobs, memory=estimator.memory, scheduler=estimator.scheduler
    ) as executor:
        if isinstance(model, Detector):
            good = inlier_label(data.labels)
            found: Any = evaluate_detector(
                model, data, executor, good=good, skip_unreadable=estimator.skip_unreadable
            )
        else:
            found = scoring.evaluate(
                model, data, executor, skip_unreadable=estimator.skip_unreadable
            )
    for text in found.metrics["warnings"]:
        progress.warn(text)
    return Results(model, images, found)
