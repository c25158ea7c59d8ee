"""The handle to stored results, wherever an executor keeps them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]


def count_bytes(arrays: Arrays) -> int:
    """Return the size of one shard's arrays."""
    return sum(array.nbytes for array in arrays.values())


def kernel_ready(arrays: Arrays) -> Arrays:
    """Make arrays C-contiguous, aligned and writeable, since Numba compiles again for others."""
    return {name: np.require(array, None, ["C", "A", "W"]) for name, array in arrays.items()}


def checked_arrays(arrays: Arrays) -> Arrays:
    """Give a function's result the one form in which every executor hands it on."""
    for name, array in arrays.items():
        if array.dtype.kind in "OVT":
            raise TypeError(f"Cannot store {name!r}: its type, {array.dtype}, is not a plain one")
    # A view is copied, as it would keep its whole base alive.
    return kernel_ready({name: np.require(own, None, ["O", "E"]) for name, own in arrays.items()})


class Shards:
    """One dict of arrays per shard, made by `Executor.store` and read by passing it as an input.

    Each shard is an executor's *piece*, with `nbytes` and `free()`. Dropping it frees it too.
    """

    def __init__(self, pieces: list[Any], indices: Sequence[int] | None = None) -> None:
        self._pieces = pieces
        self._is_view = indices is not None
        self._indices = range(len(pieces)) if indices is None else indices

    def __len__(self) -> int:
        return len(self._indices)

    @property
    def nbytes(self) -> int:
        """The size of the arrays held, whether in memory, on disk or on workers."""
        return sum(piece.nbytes for piece in self.pieces()) if self._pieces else 0

    def pieces(self) -> list[Any]:
        """Return the pieces in order. Only executors need them."""
        if self._indices and not self._pieces:
            raise RuntimeError("These shards have been released")
        return [self._pieces[index] for index in self._indices]

    def select(self, indices: Iterable[int]) -> "Shards":
        """Return a view of some shards, in the order given. Nothing is copied."""
        return Shards(self._pieces, [self._indices[index] for index in indices])

    def release(self) -> None:
        """Free the storage, for views too. Releasing a view leaves its source whole."""
        if not self._is_view:
            while self._pieces:
                self._pieces.pop().free()
        self._pieces = []
