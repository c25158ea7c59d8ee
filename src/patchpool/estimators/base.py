"""What all the estimators share: seeds, tags, and a Dask client that cannot be copied."""

import copy
from numbers import Integral
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state


class ImageEstimator(BaseEstimator):
    """An estimator whose samples are images."""

    random_state: Any
    scheduler: Any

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
