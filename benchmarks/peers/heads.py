"""Heads for fixed features. Each tunes itself on the features that it is fitted to."""

from typing import Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, SVR

FOLDS = 3
RIDGE_PENALTIES = np.logspace(-5, 4, 19)
SVM_COSTS = [1.0, 10.0]
KERNEL_SHARPNESSES = [0.5, 1.0, 2.0]


def ridge_head(regression: bool) -> Pipeline:
    """Return ridge regression, with the penalty chosen by leave-one-out error.

    In cross-validation it beat softmax regression on ResNet-18's features. They are left unscaled,
    since standardising makes outliers of the channels that seldom fire.
    """
    ridge = RidgeCV if regression else RidgeClassifierCV
    # Double precision: leave-one-out errors are unreliable in single at small penalties.
    return make_pipeline(FunctionTransformer(np.float64), ridge(RIDGE_PENALTIES))


class GaussianSvm:
    """An SVM with a Gaussian kernel, whose width and cost are chosen by cross-validation.

    The kernel comes from one matrix product, which is far faster than libsvm's own loops.
    """

    def __init__(self, regression: bool) -> None:
        self.machine = (
            SVR(kernel="precomputed", epsilon=0.02) if regression else SVC(kernel="precomputed")
        )

    def fit(self, features: np.ndarray, y: np.ndarray) -> Self:
        self.features_ = features
        distances = euclidean_distances(features, squared=True)
        folds = (StratifiedKFold if is_classifier(self.machine) else KFold)(
            FOLDS, shuffle=True, random_state=0
        )
        searches = {
            gamma: GridSearchCV(self.machine, {"C": SVM_COSTS}, cv=folds).fit(
                np.exp(-gamma * distances), y
            )
            for gamma in np.divide(KERNEL_SHARPNESSES, distances.mean(), dtype=np.float32)
        }
        self.gamma_, self.search_ = max(searches.items(), key=lambda item: item[1].best_score_)
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.search_.predict(rbf_kernel(features, self.features_, gamma=self.gamma_))
