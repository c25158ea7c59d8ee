"""The regressor."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from patchpool.estimators.supervised import Supervised
from patchpool.files import PathLike
from patchpool.model.explanation import Explanation
from patchpool.training.options import check_whole


class PatchPoolRegressor(MultiOutputMixin, RegressorMixin, Supervised):
    """Predict numbers from images, with the classifier's features and a squared loss.

    The parameters and attributes are those of `PatchPoolClassifier` that do not concern classes.
    Targets are (N,) or (N, outputs).
    """

    def __init__(
        self,
        *,
        preset: str = "auto",
        atoms: int | None = None,
        start_atoms: int | None = None,
        features: int | None = None,
        decay: float | None = None,
        size: int | None = None,
        symmetry: str | None = None,
        pooling: str | None = None,
        grid: int | None = None,
        penalty: float | None = None,
        holdout: float | None = None,
        sample: int | None = None,
        bands: Sequence[int] | None = None,
        input_range: Sequence[float] | None = None,
        skip_unreadable: bool = False,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = None,
        memory: int | str | None = None,
        work_dir: PathLike | None = None,
        scheduler: Any = None,
    ) -> None:
        self.preset = preset
        self.atoms = atoms
        self.start_atoms = start_atoms
        self.features = features
        self.decay = decay
        self.size = size
        self.symmetry = symmetry
        self.pooling = pooling
        self.grid = grid
        self.penalty = penalty
        self.holdout = holdout
        self.sample = sample
        self.bands = bands
        self.input_range = input_range
        self.skip_unreadable = skip_unreadable
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.work_dir = work_dir
        self.scheduler = scheduler

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Go on learning, with the atoms and regions fixed. If not yet fitted, `fit`.

        A warning says what no longer holds afterwards. A weight of 1 is a typical training image.
        """
        return self._partial_fit(X, self._checked_labels(y), sample_weight, None)

    def predict(self, X: Any) -> np.ndarray:
        """Predict the targets: (N,) if there is one, otherwise (N, outputs)."""
        scores = self._predictions(X).scores
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def explain(self, image: Any, output: int = 0) -> Explanation:
        """Split one prediction into a heat map and a constant.

        Parameters
        ----------
        image : array (H, W) or (H, W, C), Pillow image or path
        output : int
            The column of the targets to explain.
        """
        check_whole("output", output, 0, len(self._model.bias) - 1)
        return self._explain(image, output)
