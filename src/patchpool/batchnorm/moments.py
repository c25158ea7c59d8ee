"""Per-channel statistics that merge exactly, so a data set can be measured in pieces."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from patchpool.batchnorm import passes
from patchpool.batchnorm.batch import Batch, checked_threads, real_array, require_finite
from patchpool.batchnorm.planes import MEASURE
from patchpool.errors import DataError


@dataclass(eq=False)
class Moments:
    """The count, mean and variance of each channel. `a + b` gives those of both sets together.

    Parameters
    ----------
    count : int
        Values seen in each channel.
    mean, variance : ndarray of shape (C,)
        Held as float64. The variance is biased: it divides by `count`.
    """

    count: int
    mean: ndarray
    variance: ndarray

    def __post_init__(self) -> None:
        self.mean = real_array(self.mean, "mean").astype(np.float64)
        self.variance = real_array(self.variance, "variance").astype(np.float64)
        if self.mean.ndim != 1 or self.mean.shape != self.variance.shape:
            raise DataError(
                "mean and variance must both have shape (channels,), "
                f"not {self.mean.shape} and {self.variance.shape}"
            )
        require_finite(self.mean, "mean")
        require_finite(self.variance, "variance")
        if self.count < 0 or (self.variance < 0).any():
            raise DataError("a count or a variance cannot be negative")

    @classmethod
    def of(cls, X: ArrayLike, axis: int = 1, *, threads: int | None = None) -> "Moments":
        """Measure an array.

        Parameters
        ----------
        X : array_like of two or more dimensions
        axis : int
            The channel axis. The statistics run over all the others.
        threads : int, optional
            By default, every core. With 1, all work stays on the calling thread.
        """
        batch = Batch(X, axis)
        mean, variance = passes.run(MEASURE, batch.block, checked_threads(threads))[1]
        if not np.isfinite(variance).all():
            require_finite(batch.array, "X")
            raise DataError("X is too large: its variance overflows")
        return cls(batch.count, mean, variance)

    def __add__(self, other: "Moments") -> "Moments":
        """Merge by the pairwise update of Chan, Golub and LeVeque, which subtracts no squares."""
        if not isinstance(other, Moments):
            return NotImplemented
        if other.mean.size != self.mean.size:
            raise DataError(
                f"cannot merge the moments of {self.mean.size} and {other.mean.size} channels"
            )
        count = self.count + other.count
        share = other.count / max(count, 1)
        gap = other.mean - self.mean
        variance = (1 - share) * (self.variance + share * gap**2) + share * other.variance
        return Moments(count, self.mean + share * gap, variance)
