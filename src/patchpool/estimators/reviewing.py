"""`review`, for Python."""

from typing import Any

from patchpool.images import as_images
from patchpool.labelling.reviewing import Judgement, review_labels
from patchpool.shards import open_executor
from patchpool.training.options import Options


def review(
    X: Any,
    y: Any,
    groups: Any = None,
    *,
    regression: bool = False,
    n_jobs: int | None = None,
    random_state: int = 0,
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
    settings = Options(seed=random_state, skip_unreadable=True, **options)
    with open_executor(threads=n_jobs) as executor:
        return review_labels(
            as_images(X), y, settings, executor, regression=regression, groups=groups
        )
