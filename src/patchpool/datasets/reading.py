"""From a path to a data set or a list of images, by the kind of thing that the path is.

Readers are imported when needed, so that predicting one photo loads neither zipfile nor csv.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from patchpool.datasets.cifar import is_cifar, read_cifar
from patchpool.datasets.dataset import SPLIT_NAMES, Dataset
from patchpool.datasets.labels import LabelOptions
from patchpool.errors import DataError, OptionError
from patchpool.files import PathLike
from patchpool.images.collection import Images, ListedImages
from patchpool.images.entries import FileEntry
from patchpool.messages import naming

_TABLE_SUFFIXES = (".csv", ".tsv")


def read_dataset(
    path: PathLike,
    *,
    split: str | None = None,
    label_from: str | None = None,
    group_from: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    regression: bool = False,
) -> Dataset:
    """List a labelled data set, decoding nothing. The result unpacks as `X, y`.

    Parameters
    ----------
    path
        A folder of class folders or of splits, a zip of one, a CSV of paths and labels, an
        .npz file, or CIFAR-10's binary version.
    split
        "train", "val" or "test", which falls back on "val". A set with no splits is returned
        whole. By default, the training split, with the held-out one as its `test`.
    label_from, group_from
        Regular expressions whose first group, found in a file's name, is its label or group.
        One with a slash is searched for in the whole relative path.
    path_column, label_column, group_column
        A CSV's columns, where their names leave doubt.
    regression
        Read the labels as numbers.
    """
    if split is not None and split not in SPLIT_NAMES.values():
        raise OptionError(f"split must be 'train', 'val' or 'test', not {split!r}")
    options = LabelOptions(
        label_from, group_from, path_column, label_column, group_column, regression
    )
    name = os.fsdecode(path)
    with naming(name):
        if not name or not Path(name).exists():
            raise DataError("there is no such file or folder")
        kind = _kind(name)
        if is_cifar(Path(name)):
            return read_cifar(Path(name), split, options)
        if kind in ("folder", ".zip"):
            from patchpool.datasets.folders import read_folders

            return read_folders(name, split, options)
        if kind == ".npz":
            from patchpool.datasets.npz import read_npz

            return read_npz(name, split, options)
        if kind in (*_TABLE_SUFFIXES, ".txt"):
            from patchpool.datasets.manifests import read_manifest

            return read_manifest(name, options)
        raise DataError("a data set is a folder, or a .zip, .csv or .npz file")


def find_images(paths: Iterable[PathLike] | PathLike) -> Images:
    """List the images in files, folders, zips, .npz and CSV files, in the order given.

    A missing or damaged image keeps its place, and fails when it is loaded.
    """
    parts: list[Images] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        name = os.fsdecode(path)
        with naming(name):
            parts += _images_at(name)
    if not parts:
        raise DataError("There are no images: no path was given")
    if len(parts) == 1:
        return parts[0]
    return ListedImages(entry for part in parts for entry in part.entries())


def _kind(name: str) -> str:
    """Return "folder", a file's suffix in lower case, or "" for anything else."""
    # Unlike Path's methods, these are false for an empty name and raise nothing.
    if os.path.isdir(name):  # noqa: PTH112
        return "folder"
    return Path(name).suffix.lower() if os.path.isfile(name) else ""  # noqa: PTH113


def _images_at(name: str) -> list[Images]:
    kind = _kind(name)
    if kind and is_cifar(Path(name)):
        dataset = read_cifar(Path(name), None, LabelOptions())
        return [part.images for part in (dataset, dataset.test) if part]
    if kind in ("folder", ".zip"):
        from patchpool.datasets.listing import list_images

        return [ListedImages(file.entry for file in list_images(name).images)]
    if kind == ".npz":
        from patchpool.datasets.npz import npz_images

        return npz_images(name)
    if kind in _TABLE_SUFFIXES:
        from patchpool.datasets.manifests import manifest_images

        return [manifest_images(name)]
    return [ListedImages([FileEntry.at(name)])]
