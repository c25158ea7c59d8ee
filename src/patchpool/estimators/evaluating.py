"""`evaluate` and `review`, for Python."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.estimators.base import model_of, seed_of
from patchpool.estimators.classifier import as_tags_if_matrix
from patchpool.estimators.notebook import framed
from patchpool.evaluation import scoring
from patchpool.images import Images, as_images
from patchpool.labelling.reviewing import Judgement, review_labels
from patchpool.model.model import Model
from patchpool.shards import open_executor
from patchpool.training.options import Options


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """A model's `metrics` on labelled images. In a notebook, it draws itself as the report."""

    model: Model
    images: Images
    found: scoring.Evaluation

    @property
    def metrics(self) -> dict[str, Any]:
        """What `patchpool evaluate --json` prints."""
        return self.found.metrics

    def html(self) -> str:
        """Draw the report, as a whole page."""
        from patchpool.report.page import model_page

        with open_executor() as executor:
            return model_page(self.model, self.images, self.found, executor, held_out=False)

    def __repr__(self) -> str:
        shown = (
            f"{name}={self.metrics[name]:.4g}"
            for name in ("images", "accuracy", "average_precision", "auroc", "mae", "mean_iou")
            if self.metrics.get(name) is not None
        )
        return f"Results({', '.join(shown)})"

    def _repr_html_(self) -> str:
        return framed(self.html())


def evaluate(estimator: Any, X: Any, y: Any, groups: Any = None) -> Results:
    """Score a fitted estimator on labelled images or masks, as the command does."""
    model, data = model_of(estimator), estimator._test_set(X, y, groups)
    good, skipping = estimator._good_among(data.labels), estimator.skip_unreadable
    with estimator._executor() as executor:
        found = scoring.evaluate(model, data, executor, good=good, skip_unreadable=skipping)
    for text in found.metrics["warnings"]:
        progress.warn(text)
    return Results(model, data.images, found)


def review(
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    regression: bool = False,
    n_jobs: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    **options: Any,
) -> list[Judgement]:
    """Judge every label by a model that has not seen that image, its copies or its group.

    The likeliest mistakes come first, then conflicts, copies and outliers, and then the rest.
    `pandas.DataFrame` takes the list as it is.

    Parameters
    ----------
    X, y, groups
        As for `PatchPoolClassifier.fit`.
    regression : bool
        Whether the labels are numbers.
    n_jobs, random_state, **options
        As the classifier's parameters, such as `preset`, `size` and `bands`.
    """
    settings = Options(seed=seed_of(random_state), skip_unreadable=True, **options)
    y = y if regression else as_tags_if_matrix(y)
    with open_executor(threads=n_jobs) as executor:
        return review_labels(
            as_images(X), y, settings, executor, regression=regression, groups=groups
        )
