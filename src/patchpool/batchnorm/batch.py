"""Checking a caller's arguments, and viewing an array as the kernels' planes or columns."""

from math import inf, prod

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from patchpool.errors import DataError, OptionError


def checked_eps(eps: float) -> float:
    if not 0 < eps < inf:
        raise OptionError(f"eps must be positive and finite, not {eps}")
    return float(eps)


def checked_momentum(momentum: float) -> float:
    if not 0 <= momentum <= 1:
        raise OptionError(f"the momentum must be between 0 and 1, not {momentum}")
    return float(momentum)


def checked_threads(threads: int | None) -> int | None:
    if threads is not None and threads < 1:
        raise OptionError(f"threads must be at least 1, or None for every core, not {threads}")
    return threads


def real_array(values: ArrayLike, name: str) -> ndarray:
    """Return `values` as an array of booleans, integers or floats."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"{name} is not a rectangular array of numbers") from error
    if array.dtype.kind not in "fiub":
        raise DataError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def require_finite(array: ndarray, name: str) -> None:
    """Refuse NaN and infinity, saying where the first one is."""
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise DataError(f"{name} must be finite, but {name}{index} is {array[tuple(index)]}")


class Batch:
    """An input array, with a C-contiguous float view of it in `block`.

    The block is (rows, C) if the channels vary fastest in memory and (outer, C, inner) otherwise.
    Transposed arrays are viewed in their own memory order, so they need no copy.
    """

    __slots__ = ("array", "axis", "block", "channels", "count", "order")

    def __init__(self, X: ArrayLike, axis: int) -> None:
        array = real_array(X, "X")
        if array.ndim < 2:
            raise DataError(
                f"X needs a sample axis and a channel axis, but its shape is {array.shape}; "
                "pass one sample as X[None]"
            )
        if not -array.ndim <= axis < array.ndim:
            raise DataError(f"X has shape {array.shape}, so it has no channel axis {axis}")
        if array.size == 0:
            raise DataError(f"the batch is empty: X has shape {array.shape}")
        self.array = array
        self.axis = position = axis % array.ndim
        self.channels = array.shape[axis]
        self.count = array.size // self.channels
        self.order: list[int] | None = None
        if not array.flags.c_contiguous:
            strides = array.strides
            self.order = sorted(range(array.ndim), key=lambda k: -abs(strides[k]))
            array, position = array.transpose(self.order), self.order.index(position)
        inner = prod(array.shape[position + 1 :])
        shape = (-1, self.channels) if inner == 1 else (-1, self.channels, inner)
        dtype = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
        self.block = np.ascontiguousarray(array, dtype).reshape(shape)

    def to_block(self, array: ndarray) -> ndarray:
        """Lay out an array of the input's shape as the block is laid out."""
        if self.order is not None:
            array = array.transpose(self.order)
        return np.ascontiguousarray(array, self.block.dtype).reshape(self.block.shape)

    def from_block(self, block: ndarray) -> ndarray:
        """View a result in the input's shape."""
        if self.order is None:
            return block.reshape(self.array.shape)
        stored_shape = self.array.transpose(self.order).shape
        return block.reshape(stored_shape).transpose(np.argsort(self.order))

    def per_channel(self, values: ArrayLike, name: str) -> ndarray:
        """Copy one value a channel to a float64 array (C,)."""
        array = real_array(values, name)
        self.require_per_channel(array.shape, name)
        return array.astype(np.float64).ravel()

    def require_per_channel(self, shape: tuple[int, ...], name: str) -> None:
        """Refuse any shape but (C,) and its form that broadcasts over the input."""
        if shape == (self.channels,):
            return
        broadcast = tuple(n if k == self.axis else 1 for k, n in enumerate(self.array.shape))
        if shape != broadcast:
            raise DataError(
                f"X has shape {self.array.shape} with channels on axis {self.axis}, so {name} "
                f"must have shape ({self.channels},) or {broadcast}, not {shape}"
            )
