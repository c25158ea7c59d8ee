"""From a path to a data set or a list of images, by the kind of thing that the path is.

Readers are imported when needed, so that predicting one photo does not wait for them.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from patchpool import progress
from patchpool.datasets.archives import TAR_SUFFIXES
from patchpool.datasets.cifar import is_cifar, read_cifar
from patchpool.datasets.dataset import SPLITS, Dataset, ReadOptions
from patchpool.datasets.labels import as_names, extract
from patchpool.errors import DataError, OptionError
from patchpool.files import PathLike
from patchpool.images.collection import Images, ListedImages
from patchpool.images.entries import FileEntry
from patchpool.images.formats import TABLE_SUFFIXES, holds_image
from patchpool.messages import naming, some_of


def read_dataset(
    path: PathLike,
    *,
    split: str | None = None,
    label_from: str | None = None,
    group_from: str | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    images: PathLike | None = None,
    exclude: str | Sequence[str] = (),
    keep_masks: bool = False,
    zip_encoding: str | None = None,
    regression: bool = False,
    tags: bool = False,
    segment: bool = False,
    default_label: str | None = None,
    polygons: PathLike | None = None,
    background: str | None = None,
) -> Dataset:
    """List a labelled data set. The result unpacks as `X, y`.

    Parameters
    ----------
    path
        A folder of class folders or of splits, a zip or tar of one, a table of paths and labels,
        an .npz file, or CIFAR-10's binary version.
    split
        "train", "val" or "test", which falls back on "val". A set with no splits is returned
        whole. By default, the training split, with the held-out one as its `test`.
    label_from, group_from
        Regular expressions whose first group, found in a file's name, is its label or group.
        One with a slash is searched for in the whole relative path.
    path_column, label_column, group_column, split_column
        A table's columns, where their names leave doubt. A `split_column` of "none" uses every row.
    images
        The folder that holds a table's images, or with `segment` those of a folder of masks.
    exclude
        Patterns, such as "*_old.png", for files and folders to leave out.
    keep_masks
        Take files that look like masks for images.
    zip_encoding
        The encoding of a zip's names, if that is not UTF-8.
    regression
        Read the labels as numbers.
    tags
        Read any number of tags for each image, from a table's columns of 0 and 1 or its column of
        lists. The labels are then a matrix (images, tags), with NaN where a tag is unknown, whose
        `columns` are the tags' names. `label_column` may list columns, with commas between them.
    segment
        Give each image's mask as its label, and leave out the images that have none.
    default_label
        The label of every image, in a set that has no labels. A held-out split must have its own.
    polygons
        A file of shapes, or a folder of such files, drawn on the scene or folder of scenes at
        `path`. It implies `segment`, and `label_column` and `group_column` name its fields. The
        images are then windows round the shapes.
    background
        The class of the pixels outside every shape, or "none". By default they are unlabelled,
        but for COCO's and LabelMe's outlines, where they are "background".
    """
    if split is not None and split not in SPLITS:
        raise OptionError(f"split must be 'train', 'val' or 'test', not {split!r}")
    images = None if images is None else os.fsdecode(images)
    exclude = (exclude,) if isinstance(exclude, str) else tuple(exclude)
    segment = segment or polygons is not None
    given = locals()
    options = ReadOptions(**{f.name: given[f.name] for f in fields(ReadOptions) if f.name in given})
    if tags:
        options.refuse(["label_from", "default_label"], "`tags`, which come from a table")
        if regression or segment:
            raise OptionError(
                f"`{'segment' if segment else 'regression'}` does not apply to `tags`"
            )
    if segment:
        options.refuse(["label_from", "default_label"], "`segment`, whose labels are masks")
        if regression or keep_masks:
            other = "regression" if regression else "keep_masks"
            raise OptionError(f"`{other}` does not apply to `segment`, whose labels are masks")
    name = os.fsdecode(path)
    if polygons is not None:
        from patchpool.datasets.polygons.reader import read_polygons

        return read_polygons(name, os.fsdecode(polygons), split, options)
    options.refuse(["background"], "data without `polygons`")
    with naming(name):
        if not name or not Path(name).exists():
            raise DataError("there is no such file or folder")
        kind = _kind(name)
        if is_cifar(Path(name)):
            if segment:
                raise DataError("CIFAR-10 has no masks, which `segment` needs")
            if tags:
                raise DataError("CIFAR-10 has one class for each image, and no `tags`")
            return read_cifar(Path(name), split, options)
        if kind == "tree" and segment:
            from patchpool.datasets.mask_folders import read_mask_folders

            return read_mask_folders(name, split, options)
        if kind == "tree":
            from patchpool.datasets.folders import read_folders

            return read_folders(name, split, options)
        if kind == ".npz":
            from patchpool.datasets.npz import read_npz

            return read_npz(name, split, options)
        from patchpool.datasets.exports import refuse_exports
        from patchpool.datasets.listing import Listed

        refuse_exports([Listed((Path(name).name,), FileEntry.at(name))])
        if kind in TABLE_SUFFIXES:
            from patchpool.datasets.manifests import read_manifest

            return read_manifest(name, split, options)
        if segment and holds_image(FileEntry.at(name)):
            raise DataError("a lone scene needs the shapes that were drawn on it, in `polygons`")
        raise DataError("a data set is a folder, or a .zip, .tar, .csv, .txt, .json or .npz file")


def find_images(paths: Iterable[PathLike] | PathLike, **reading: Any) -> Images:
    """List the images in files, folders, archives, .npz files and tables, in the order given.

    A missing or damaged image keeps its place, and fails when it is loaded. Files that are passed
    over are counted in notes. `reading` has options of `read_dataset`.
    """
    parts: list[Images] = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        name = os.fsdecode(path)
        with naming(name):
            found, notes = _images_at(name, ReadOptions(**reading))
        parts += found
        for note in notes:
            progress.note(f"{name}: {note}")
    if not parts:
        raise DataError("There are no images: no path was given")
    if len(parts) == 1:
        return parts[0]
    return ListedImages(entry for part in parts for entry in part.entries())


def _kind(name: str) -> str:
    """Return "tree" for a folder or archive, a file's suffix in lower case, or else ""."""
    # Unlike Path's methods, these are false for an empty name and raise nothing.
    if not os.path.isfile(name):  # noqa: PTH113
        return "tree" if os.path.isdir(name) else ""  # noqa: PTH112
    return "tree" if name.lower().endswith((".zip", *TAR_SUFFIXES)) else Path(name).suffix.lower()


def _images_at(name: str, options: ReadOptions) -> tuple[list[Images], list[str]]:
    kind = _kind(name)
    if kind and is_cifar(Path(name)):
        dataset = read_cifar(Path(name), None, ReadOptions())
        return [part.images for part in (dataset, dataset.test) if part], []
    if kind == "tree":
        from patchpool.datasets.listing import list_images

        listing = list_images(name, options)
        return [ListedImages(file.entry for file in listing.images)], listing.notes()
    if kind == ".npz":
        from patchpool.datasets.npz import npz_images

        return npz_images(name), []
    if kind in TABLE_SUFFIXES:
        from patchpool.datasets.manifests import listed_images

        located = listed_images(name, options)
        return [ListedImages(located.entries)], located.notes
    return [ListedImages([FileEntry.at(name)])], []


def find_groups(
    paths: Sequence[str],
    images: Images,
    group_from: str | None,
    group_column: str | None,
    **reading: Any,
) -> list[str] | None:
    """Give the groups of the images that `find_images` listed, from their names or their tables."""
    options = ReadOptions(group_column=group_column, **reading)
    if group_from is not None:
        groups = _groups_in_names(group_from, images.names, paths)
    elif all(_kind(path) in TABLE_SUFFIXES for path in paths):
        from patchpool.datasets.manifests import manifest_groups

        groups = [group for path in paths for group in manifest_groups(path, options)]
    else:
        options.refuse(["group_column"], "images that no table lists")
        return None
    if group_from is not None and not any(groups):
        raise DataError(f"`group_from` '{group_from}' finds nothing in {some_of(images.names)}")
    return [group or "no group" for group in as_names(groups)] if any(groups) else None


def _groups_in_names(pattern: str, names: list[str], paths: Sequence[str]) -> list[str]:
    """Search the images' whole paths or, if that tells none apart, those below the one input.

    Training searches below its folder, so `^([^/]+)/` must not give only that folder's name here.
    """
    groups = extract(pattern, names, "`group_from`", required=False)
    if "/" not in pattern or len(paths) > 1 or len(set(groups)) > 1:
        return groups
    root = Path(paths[0]) if _kind(paths[0]) == "tree" else Path(paths[0]).parent
    below = [Path(os.path.relpath(name, root)).as_posix() for name in names]
    inner = extract(pattern, below, "`group_from`", required=False)
    return inner if len(set(inner) - {""}) > len(set(groups) - {""}) else groups
