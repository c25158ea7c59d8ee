"""What the peers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol, Self

import numpy as np
import torch
from threadpoolctl import threadpool_limits


class Estimator(Protocol):
    def fit(self, inputs: np.ndarray, y: np.ndarray, /) -> Self: ...

    def predict(self, inputs: np.ndarray, /) -> np.ndarray: ...


class FixedFeaturePeer(ABC):
    """Features that ignore the labels, under a head that learns them."""

    name: str

    def __init__(self, regression: bool = False) -> None:
        self.regression = regression

    def prepare(self, images: np.ndarray) -> None:  # noqa: B027
        """Take from the training images whatever `extract` needs; by default, nothing."""

    @abstractmethod
    def extract(self, images: np.ndarray) -> np.ndarray:
        """Return (N, F) features."""

    @abstractmethod
    def new_head(self, regression: bool) -> Estimator:
        """Return an unfitted head that suits the features."""

    def fit(self, images: np.ndarray, y: np.ndarray) -> Self:
        self.prepare(images)
        self.head_ = self.new_head(self.regression).fit(self.extract(images), y)
        return self

    def predict(self, images: np.ndarray) -> np.ndarray:
        return self.head_.predict(self.extract(images))


@contextmanager
def peer_threads(threads: int) -> Iterator[None]:
    """Give PyTorch, BLAS and OpenMP `threads` threads."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with threadpool_limits(threads):
            yield
    finally:
        torch.set_num_threads(before)
