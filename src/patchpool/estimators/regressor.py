"""The regressor."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score

from patchpool.estimators.supervised import Supervised
from patchpool.model.explanation import Explanation
from patchpool.tasks.task import Predictions
from patchpool.training.options import check_whole


class PatchPoolRegressor(MultiOutputMixin, RegressorMixin, Supervised):
    """Predict numbers from images, with the classifier's features and a squared loss.

    The parameters and attributes are those of `PatchPoolClassifier` that do not concern classes.
    Targets are (N,) or (N, outputs).
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on learning, with the atoms and regions fixed. If not yet fitted, `fit`.

        A warning says what no longer holds afterwards. A weight of 1 is a typical training image.
        """
        return self._partial_fit(X, self._checked_labels(y), sample_weight, None)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets: (N,) if there is one, otherwise (N, outputs)."""
        return self._predicted(self._predictions(X))

    def _predicted(self, found: Predictions) -> np.ndarray:
        return found.scores[:, 0] if found.scores.shape[1] == 1 else found.scores

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the R² of `predict`. It warns if the model was trained on these images."""
        return float(r2_score(y, self._scores_to_judge(X), sample_weight=sample_weight))

    def explain(self, image: Any, output: int = 0) -> Explanation:
        """Split one prediction into a heat map and a constant.

        Parameters
        ----------
        image : array (H, W) or (H, W, C), Pillow image or path
        output : int
            The column of the targets to explain.
        """
        check_whole("output", output, 0, self._model.head.outputs - 1)
        return self._explain(image, output)
