"""Accepting the arrays and sequences that Python callers pass as images."""

import os
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np
from PIL import Image

from patchpool.errors import DataError
from patchpool.images.collection import ArrayImages, Images, ListedImages
from patchpool.images.entries import Entry, FileEntry, MemoryEntry

_EXPECTED = "an array (N, H, W) or (N, H, W, C), or a list of arrays, Pillow images or paths"
_MOST_COLOUR_CHANNELS = 4
_MOST_COMMON_BANDS = 16


def as_images(X: Any) -> Images:
    """View an array, or a sequence of arrays, Pillow images or paths, as Images."""
    if isinstance(X, Images):
        return X
    if hasattr(X, "nnz"):
        raise DataError(f"Sparse input is not supported: pass {_EXPECTED}")
    if isinstance(X, str | bytes | os.PathLike):
        raise DataError(
            f"Got the lone path {os.fsdecode(X)}: pass [path] for one image, "
            "or the images of read_dataset(path) for a data set"
        )
    if isinstance(X, Image.Image):
        raise DataError("Got a lone image: pass [image]")
    if hasattr(X, "shape"):
        if len(X.shape) != 1:
            return array_images(X)
    elif hasattr(X, "__array__"):
        return as_images(np.asarray(X))
    if not isinstance(X, Iterable) or isinstance(X, Mapping | Set):
        raise DataError(f"Expected {_EXPECTED}, but got {type(X).__name__}")
    images = ListedImages(_entry(item, f"image {number}") for number, item in enumerate(X))
    if not len(images):
        raise DataError("There are no images: the sequence is empty")
    return images


def array_images(array: Any, prefix: str = "") -> ArrayImages:
    """Check an array of images by its shape and type alone. `prefix` starts their names."""
    shape = tuple(array.shape)
    if len(shape) not in (3, 4):
        raise DataError(
            f"Expected {_EXPECTED}, but got a {len(shape)}D array {shape}. Reshape your data "
            "to (N, H, W) if each row is an image, or pass [image] for one image"
        )
    if any(side != side for side in shape):
        raise DataError("The Dask array's size is unknown: call compute_chunk_sizes() first")
    if not shape[0]:
        raise DataError(f"There are no images: the array's shape is {shape}")
    if len(shape) == 3 and shape[2] in (1, 3, 4) and shape[1] > _MOST_COLOUR_CHANNELS:
        raise DataError(f"The array {shape} looks like a lone image (H, W, C): pass [image]")
    if not isinstance(array.dtype, np.dtype):  # A tensor of another library
        array = np.asarray(array)
    _check_image(shape[1:], array.dtype, "Each image")
    return ArrayImages(array, prefix)


def _entry(item: Any, name: str) -> Entry:
    if isinstance(item, str | os.PathLike):
        return FileEntry.at(os.fsdecode(item))
    if isinstance(item, Image.Image):
        name = os.fsdecode(getattr(item, "filename", "")) or name
        try:
            # Pillow does both lazily, which is safe neither among threads nor across a fork.
            item.load()
            item.getexif()
        except Exception as error:  # As in `naming`, damage raises errors of every type.
            return MemoryEntry(name, error)
        return MemoryEntry(name, item)
    try:
        array = np.asarray(item)
    except ValueError as error:
        raise DataError(f"{name} is not an array: its rows differ in length") from error
    if array.ndim not in (2, 3):
        found = f"a {array.ndim}D array" if array.ndim else f"a {type(item).__name__}"
        raise DataError(f"Expected {_EXPECTED}, but {name} is {found}. Reshape your data")
    _check_image(array.shape, array.dtype, name)
    return MemoryEntry(name, array)


def _check_image(shape: tuple[int, ...], dtype: np.dtype, subject: str) -> None:
    if dtype.kind == "c":
        raise DataError(f"Complex data not supported: {subject.lower()} is {dtype}")
    if dtype.kind not in "buif":
        raise DataError(f"{subject} holds {dtype} values, but pixels must be numbers")
    if 0 in shape:
        raise DataError(f"{subject} has no pixels: its shape is {shape}")
    if len(shape) == 3 and _looks_channels_first(*shape):
        raise DataError(
            f"{subject} has shape {shape}, which looks like channels first. "
            "Channels go last: use np.moveaxis(X, -3, -1)"
        )


def _looks_channels_first(first: int, middle: int, last: int) -> bool:
    """Tell (3, 32, 32) and (13, 64, 48) from small tiles of many bands, such as (8, 8, 13)."""
    if last <= _MOST_COLOUR_CHANNELS or first >= min(middle, last):
        return False
    few = max(_MOST_COLOUR_CHANNELS, min(_MOST_COMMON_BANDS, middle // 2, last // 2))
    return first <= few or middle == last
