"""Batch normalisation as a layer that owns its parameters and statistics."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from patchpool.batchnorm import functional
from patchpool.batchnorm.batch import (
    Batch,
    checked_eps,
    checked_momentum,
    checked_threads,
    real_array,
)
from patchpool.batchnorm.moments import Moments
from patchpool.errors import DataError, OptionError


class BatchNorm:
    """The layer y = γ·(x − μ)/sqrt(σ² + ε) + β, with one μ, σ², γ and β a channel.

    Parameters
    ----------
    channels : int
        The length C of the channel axis.
    axis : int
        The channel axis: 1 for (N, C) and (N, C, ...), -1 for channels last.
    eps : float
        Added to the variance, which is biased.
    momentum : float
        The weight of the past: moving = momentum·moving + (1 − momentum)·batch.
    threads : int, optional
        By default, every core. Results do not depend on it.

    Attributes
    ----------
    gamma, beta : ndarray of shape (C,)
        At first ones and zeros, in float64. Change them in place, or assign to them.
    moving_mean, moving_variance : ndarray of shape (C,)
        The statistics that inference uses. At first zeros and ones, in float64.
    training : bool
        The mode of a call that names none. At first True.
    """

    def __init__(
        self,
        channels: int,
        *,
        axis: int = 1,
        eps: float = 1e-5,
        momentum: float = 0.9,
        threads: int | None = None,
    ) -> None:
        if channels < 1:
            raise OptionError(f"channels must be at least 1, not {channels}")
        self.channels = channels
        self.axis = axis
        self.eps = checked_eps(eps)
        self.momentum = checked_momentum(momentum)
        self.threads = checked_threads(threads)
        self.gamma: ndarray = np.ones(channels)
        self.beta: ndarray = np.zeros(channels)
        self.moving_mean: ndarray = np.zeros(channels)
        self.moving_variance: ndarray = np.ones(channels)
        self.training = True
        self._trace: functional.Trace | None = None

    @classmethod
    def from_moments(cls, moments: Moments, eps: float = 1e-5, **options: Any) -> Self:
        """Make a layer, in inference mode, that standardises data with these moments.

        Parameters
        ----------
        moments : Moments
        eps : float
        **options
            `axis`, `momentum` and `threads`, as for the constructor.
        """
        layer = cls(moments.mean.size, eps=eps, **options)
        layer.move(moments, momentum=0)
        return layer.eval()

    def train(self) -> Self:
        """Normalise by each batch's statistics from now on, and update the moving ones."""
        self.training = True
        return self

    def eval(self) -> Self:
        """Normalise by the moving statistics from now on."""
        self.training = False
        return self

    def forward(self, X: ArrayLike, training: bool | None = None) -> ndarray:
        """Normalise a batch.

        Parameters
        ----------
        X : array_like with C entries along `axis`
            Kept for `backward`, usually without a copy, so leave it unchanged until then.
        training : bool, optional
            The mode of this call alone.

        Returns
        -------
        ndarray of X's shape
            float32 for float32 or float16 input, otherwise float64.
        """
        self._trace = None  # If this call fails, `backward` must not answer for an older one.
        Y, self._trace = functional.forward(
            Batch(X, self.axis),
            self.gamma,
            self.beta,
            self.training if training is None else training,
            self.moving_mean,
            self.moving_variance,
            self.eps,
            self.momentum,
            self.threads,
        )
        return Y

    __call__ = forward

    def backward(self, dY: ArrayLike) -> tuple[ndarray, ndarray, ndarray]:
        """Differentiate the last forward pass, in the mode and with the γ that it had.

        Parameters
        ----------
        dY : array_like of the output's shape
            The gradient of the loss with respect to the output.

        Returns
        -------
        dX : ndarray of the output's shape and type
        dgamma, dbeta : float64 ndarray of shape (C,)
        """
        if self._trace is None:
            raise OptionError("backward needs a successful forward pass before it")
        return functional.backward(self._trace, dY, self.threads)

    def gather(self, batches: Iterable[ArrayLike]) -> Moments:
        """Replace the moving statistics with the exact ones of a whole set, and return those.

        Parameters
        ----------
        batches : iterable of array_like
            Each with C entries along `axis`, and of any size. One is held at a time.
        """
        total = Moments(0, np.zeros(self.channels), np.zeros(self.channels))
        for X in batches:
            total += Moments.of(X, self.axis, threads=self.threads)
        self.move(total, momentum=0)
        return total

    def move(self, moments: Moments, momentum: float | None = None) -> None:
        """Take the moving statistics one step towards `moments`, in place.

        Parameters
        ----------
        moments : Moments
        momentum : float, optional
            The weight of the past in this step alone. 0 replaces the statistics.
        """
        if moments.mean.size != self.channels:
            raise DataError(
                f"the layer has {self.channels} channels, but the moments have {moments.mean.size}"
            )
        if moments.count == 0:
            raise DataError("there are no values to take statistics from")
        momentum = self.momentum if momentum is None else momentum
        moving = self.moving_mean, self.moving_variance
        functional.move(*moving, moments.mean, moments.variance, momentum)

    def affine(self) -> tuple[ndarray, ndarray]:
        """Express inference as `x * scale + shift`.

        Returns
        -------
        scale, shift : float64 ndarray of shape (C,)
        """
        variance = np.ravel(self.moving_variance).astype(np.float64)
        scale = np.ravel(self.gamma) / np.sqrt(variance + self.eps)
        return scale, np.ravel(self.beta) - np.ravel(self.moving_mean) * scale

    def fold(self, weights: ArrayLike, bias: ArrayLike) -> tuple[ndarray, ndarray]:
        """Merge inference into the linear layer `y @ weights + bias` that follows it.

        Parameters
        ----------
        weights : array_like of shape (C, K)
        bias : array_like of shape (K,)

        Returns
        -------
        weights, bias : float64 ndarray of shapes (C, K) and (K,)
            A linear layer that gives the same scores from the input before normalisation.
        """
        weights, bias = real_array(weights, "weights"), real_array(bias, "bias")
        if bias.ndim != 1 or weights.shape != (self.channels, bias.size):
            raise DataError(
                f"weights and bias must have shapes ({self.channels}, K) and (K,), "
                f"not {weights.shape} and {bias.shape}"
            )
        scale, shift = self.affine()
        return weights * scale[:, None], bias + shift @ weights

    def __getstate__(self) -> dict[str, Any]:
        """Leave the last batch out of copies and pickles."""
        return self.__dict__ | {"_trace": None}
