"""What all the estimators share: parameters, tags, and a Dask client that cannot be copied."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state

from patchpool.images import Images, as_images


@dataclass(eq=False, repr=False, kw_only=True)
class ImageEstimator(BaseEstimator):
    """An estimator whose samples are images."""

    bands: Sequence[int] | None = None
    input_range: Sequence[float] | None = None
    random_state: int | np.random.RandomState | None = 0
    n_jobs: int | None = None
    scheduler: Any = None

    def _images(self, X: Any) -> Images:
        return as_images(X).in_range(self.input_range)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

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
