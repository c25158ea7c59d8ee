"""scikit-learn's own checks, whose 2-D tables are drawn as tiny images first."""

import numpy as np
import pytest
from seeds import generator
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import check_is_fitted, validate_data

from patchpool import PatchEncoder, PatchPoolClassifier, PatchPoolRegressor

SIDE = 8
FAST = {
    "preset": "paper",
    "pooling": "grid",
    "atoms": 4,
    "size": SIDE,
    "penalty": 0.001,
    "n_jobs": 1,
}


def draw(estimator, X, reset):
    """Give each column a fixed pattern, and add the patterns up."""
    if not reset:
        check_is_fitted(estimator)
    table = validate_data(estimator, X, reset=reset)
    patterns = generator(0).normal(0, 3, (table.shape[1] + 1, SIDE, SIDE))
    images = 128 + 6 * patterns[0] + np.tensordot(table, patterns[1:], 1)
    return images.clip(0, 255).astype(np.uint8)


class OnTables:
    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        return tags


class SupervisedOnTables(OnTables):
    def fit(self, X, y, sample_weight=None, groups=None):
        return super().fit(draw(self, X, reset=True), y, sample_weight, groups)

    def _partial_fit(self, X, *others):
        fitted = hasattr(self, "model_")
        return super()._partial_fit(draw(self, X, reset=False) if fitted else X, *others)

    def transform(self, X):
        return super().transform(draw(self, X, reset=False))

    def _scores_to_judge(self, X):
        return super()._scores_to_judge(draw(self, X, reset=False))

    def _predictions(self, X, *others):
        return super()._predictions(draw(self, X, reset=False), *others)


class TableClassifier(SupervisedOnTables, PatchPoolClassifier):
    pass


class TableRegressor(SupervisedOnTables, PatchPoolRegressor):
    pass


class TableEncoder(OnTables, PatchEncoder):
    def fit(self, X, y=None):
        return super().fit(draw(self, X, reset=True))

    def transform(self, X):
        return super().transform(draw(self, X, reset=False))

    def fit_transform(self, X, y=None):
        return self.fit(X).transform(X)


def cannot_apply(estimator):
    if isinstance(estimator, PatchEncoder):
        return {}
    return {
        "check_sample_weight_equivalence_on_dense_data": (
            "atoms are learned from random patches, so repeating an image changes them"
        ),
    }


@pytest.mark.filterwarnings("ignore::UserWarning:test_estimator_checks", "ignore:After partial_fit")
@parametrize_with_checks(
    [TableClassifier(**FAST), TableRegressor(**FAST), TableEncoder(4, n_jobs=1)],
    expected_failed_checks=cannot_apply,
    xfail_strict=True,
)
def test_scikit_learn_check(estimator, check):
    check(estimator)
