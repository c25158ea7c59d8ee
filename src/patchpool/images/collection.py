"""Lazy sequences of images."""

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self, overload

import numpy as np

from patchpool.images.entries import Entry, MemoryEntry
from patchpool.images.intensity_range import checked_range
from patchpool.images.picture import plain_pixels
from patchpool.messages import counted, naming

Selection = slice | Sequence[int] | np.ndarray

_BLOCK_VALUES = 2**22


class Images(ABC):
    """A sequence of images that are decoded when asked for.

    It may be shared by threads, used after a fork, and pickled; a selection pickles only
    its own images. Make one with `as_images`, `find_images` or `read_dataset`.
    """

    input_range: tuple[float, float] | None = None  # The pixels' range, if the user stated it.
    # Which of their labels a model may be scored against, unless all. The images carry this, since
    # they reach `fit` as they are, through any split and however the labels were recoded.
    verified: np.ndarray | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _take(self, indices: Selection) -> Self: ...

    def take(self, indices: Selection) -> Self:
        """Select by slice, positions or mask, reading nothing."""
        taken = self._take(indices)
        taken.input_range = self.input_range
        if self.verified is not None:
            rows = indices if isinstance(indices, slice) else _as_positions(indices, len(self))
            taken.verified = self.verified[rows]
        return taken

    def with_verified(self, verified: np.ndarray | None) -> Self:
        """Return the same images, of which only those in this mask have verified labels."""
        marked = self.take(slice(None))
        marked.verified = None if verified is None or verified.all() else verified
        return marked

    def in_range(self, input_range: Sequence[float] | None) -> Self:
        """Return the same images, stated to lie on the scale (low, high) if that is given."""
        if input_range is None:
            return self
        stated = self.take(slice(None))
        stated.input_range = checked_range(input_range)
        return stated

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """Each image's path, `archive.zip/member`, or "image 12"."""

    @abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Yield what each image is decoded from."""

    def read(self, index: int) -> np.ndarray:
        """Decode one image: (H, W, C), upright, opaque, at full size and in its own type."""
        position = range(len(self))[index]
        return next(iter(self.take(slice(position, position + 1))))

    @property
    def shape(self) -> tuple[int]:
        """(N,). Without a shape, scikit-learn's splitters would decode every image into a list."""
        return (len(self),)

    @overload
    def __getitem__(self, key: int) -> np.ndarray: ...
    @overload
    def __getitem__(self, key: Selection) -> "Images": ...
    def __getitem__(self, key: Any) -> "np.ndarray | Images":
        if isinstance(key, tuple):  # scikit-learn asks for `images[key, ...]`.
            if len(key) != 2 or key[1] is not Ellipsis:
                raise IndexError("Images take one index; index the image that it returns")
            key = key[0]
        if isinstance(key, slice) or np.ndim(key):
            return self.take(key)
        return self.read(operator.index(key))

    def __iter__(self) -> Iterator[np.ndarray]:
        for entry in self.entries():
            with naming(entry.name):
                picture = entry.picture()
                pixels = picture.flattened(bands=picture.measured_bands)
            yield pixels

    def __repr__(self) -> str:
        return f"<Images: {counted(len(self), 'image')}>"


def _as_positions(indices: Sequence[int] | np.ndarray, length: int) -> np.ndarray:
    """Check positions or a mask as NumPy would, without an array as long as the whole set."""
    positions = np.asarray(indices)
    if positions.dtype == bool and positions.shape == (length,):
        return np.flatnonzero(positions)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise IndexError("select images by a slice, whole numbers, or a mask of the same length")
    positions = positions.astype(np.intp)
    if ((positions < -length) | (positions >= length)).any():
        raise IndexError(f"position out of range for {counted(length, 'image')}")
    return np.where(positions < 0, positions + length, positions)


class ListedImages(Images):
    """Images that are each stored on their own."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = list(entries)

    def __len__(self) -> int:
        return len(self._entries)

    def _take(self, indices: Selection) -> "ListedImages":
        if isinstance(indices, slice):
            return ListedImages(self._entries[indices])
        return ListedImages(self._entries[i] for i in _as_positions(indices, len(self)).tolist())

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self._entries]

    def entries(self) -> Iterator[Entry]:
        return iter(self._entries)


class ArrayImages(Images):
    """Rows of one array, (N, H, W) or (N, H, W, C), which may be on disk or not yet computed."""

    def __init__(
        self,
        array: Any,
        prefix: str = "",
        rows: range | np.ndarray | None = None,
        numbers: range | np.ndarray | None = None,
    ) -> None:
        self._array = array
        self._prefix = prefix
        self._rows = range(array.shape[0]) if rows is None else rows
        # The numbers in the names, which stay when pickling leaves the other rows behind.
        self._numbers = self._rows if numbers is None else numbers

    def __len__(self) -> int:
        return len(self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        array, rows = self._array, self._rows
        if isinstance(array, np.ndarray):
            array, rows = self._fetch(rows), range(len(rows))
        elif hasattr(array, "dask") and len(self) and not _is_on_cluster(array):
            import dask

            # Optimising drops the other chunks and their data, but also any handles to a cluster.
            first, last = int(np.min(rows)), int(np.max(rows))
            (array,) = dask.optimize(array[first : last + 1])
            rows = np.subtract(rows, first)
        state = {"input_range": self.input_range, "verified": self.verified}
        return ArrayImages, (array, self._prefix, rows, self._numbers), state

    def _take(self, indices: Selection) -> "ArrayImages":
        key = indices if isinstance(indices, slice) else _as_positions(indices, len(self))
        rows, numbers = _select(self._rows, key), _select(self._numbers, key)
        return ArrayImages(self._array, self._prefix, rows, numbers)

    @property
    def names(self) -> list[str]:
        return [self.name(position) for position in range(len(self))]

    def name(self, position: int) -> str:
        return f"{self._prefix}image {self._numbers[position]}"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        height, width, *bands = self._array.shape[1:]
        return height, width, bands[0] if bands else 1

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    def stacked(self) -> np.ndarray:
        """Return all the images as (n, H, W, C): a view, where the array allows one."""
        pixels = plain_pixels(self._fetch(self._rows))
        return pixels if pixels.ndim == 4 else pixels[..., None]

    def blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield a few megabytes of images at a time, with the position of the first."""
        height, width, bands = self.image_shape
        step = max(1, _BLOCK_VALUES // (height * width * bands))
        for start in range(0, len(self), step):
            yield start, self.take(slice(start, start + step)).stacked()

    def entries(self) -> Iterator[Entry]:
        for start, block in self.blocks():
            for position, image in enumerate(block, start):
                yield MemoryEntry(self.name(position), image)

    def _fetch(self, rows: range | np.ndarray) -> np.ndarray:
        if isinstance(rows, range) and rows.step == 1:
            return _computed(self._array[rows.start : rows.stop])
        # Arrays on disk read each chunk once if asked in order, and some insist on it.
        ordered, places = np.unique(np.asarray(rows, np.intp), return_inverse=True)
        return _computed(self._array[ordered])[places]


def _select(rows: range | np.ndarray, key: slice | np.ndarray) -> range | np.ndarray:
    if isinstance(key, slice):
        return rows[key]
    return rows.start + rows.step * key if isinstance(rows, range) else rows[key]


def _is_on_cluster(array: Any) -> bool:
    distributed = sys.modules.get("distributed")
    return bool(distributed and distributed.futures_of(array))


def _computed(part: Any) -> np.ndarray:
    if hasattr(part, "dask"):
        # In this thread where possible: a worker must not wait for a task queued behind it.
        part = part.compute(scheduler=None if _is_on_cluster(part) else "synchronous")
    return np.asarray(part)
