"""Images and labels in NumPy's .npz files. Nothing in them is ever unpickled."""

import zipfile
from collections import defaultdict

import numpy as np

from patchpool.datasets.dataset import FILE_OPTIONS, Dataset, ReadOptions, join_splits
from patchpool.datasets.labels import as_labels, class_names
from patchpool.datasets.legend import as_masks
from patchpool.datasets.names import SPLIT_NAMES
from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError
from patchpool.images.collection import Images
from patchpool.images.formats import MAX_ARRAY_BYTES, check_bytes
from patchpool.images.inputs import array_images
from patchpool.messages import some_of

_ROLES = {
    **dict.fromkeys(("images", "image", "imgs", "x", "data", "arr_0"), "images"),
    **dict.fromkeys(("labels", "label", "y", "targets", "target", "arr_1"), "labels"),
    **dict.fromkeys(("masks", "mask", "segmentations"), "masks"),
    **dict.fromkeys(("groups", "group"), "groups"),
}


def npz_images(path: str) -> list[Images]:
    """Return every array of images in the file."""
    with zipfile.ZipFile(path) as archive:
        return [_images(archive, members) for members in _members_by_split(archive).values()]


def read_npz(path: str, split: str | None, options: ReadOptions) -> Dataset:
    """Read `images` and `labels`, or splits such as `x_train` and `test_labels`."""
    options.refuse(FILE_OPTIONS, "an .npz file")
    with zipfile.ZipFile(path) as archive:
        splits = {
            name: _dataset(archive, members, options)
            for name, members in _members_by_split(archive).items()
            if "labels" in members
            or ("masks" in members and not options.default_label)
            or (options.default_label and name in ("", "train"))
        }
        if not splits and options.segment:
            raise DataError(f"it has no array named masks or y, only {_keys(archive)}")
        if not splits:
            raise DataError(f"it has no array named labels or y, only {_keys(archive)}")
    if len(splits) == 1:
        return next(iter(splits.values()))
    whole = splits.pop("", None)
    return join_splits({"train": whole} | splits if whole else splits, split)


def _keys(archive: zipfile.ZipFile) -> str:
    return some_of([name.removesuffix(".npy") for name in archive.namelist()], 8) or "nothing"


def _members_by_split(archive: zipfile.ZipFile) -> dict[str, dict[str, str]]:
    """Map each split that has images ("" if unnamed) to its members, by their roles."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for member in archive.namelist():
        words = member.removesuffix(".npy").lower().split("_")
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), "")
        if role := _ROLES.get("_".join(word for word in words if word not in SPLIT_NAMES)):
            if role in found[split]:
                raise DataError(f"both {found[split][role]} and {member} could be the {role}")
            found[split][role] = member
    splits = {split: members for split, members in found.items() if "images" in members}
    if not splits:
        raise DataError(f"it has no array named images or x, only {_keys(archive)}")
    return splits


def _array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    check_bytes(archive.getinfo(member).file_size, MAX_ARRAY_BYTES)
    with archive.open(member) as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise DataError(
                f"{member} holds pickled objects, which are never loaded; "
                "save it as numbers, or as text with .astype(str)"
            ) from error


def _images(archive: zipfile.ZipFile, members: dict[str, str]) -> Images:
    prefix = f"{archive.filename}/{members['images'].removesuffix('.npy')}/"
    return array_images(_array(archive, members["images"]), prefix)


def _texts(archive: zipfile.ZipFile, member: str, count: int) -> list[str]:
    values = _array(archive, member)
    if values.shape not in ((count,), (count, 1)):
        advice = ". If it holds masks, pass `segment=True`" * (values.ndim > 2)
        advice += ". If it holds a column for each tag, pass `tags=True`" * (values.ndim == 2)
        raise DataError(
            f"{member} has shape {values.shape}, not one value for each of the {count} images"
            + advice
        )
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError(f"{member} has NaN or infinite values")
    values = values.ravel().tolist()
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


def _masks(archive: zipfile.ZipFile, member: str, count: int) -> np.ndarray:
    masks = _array(archive, member)
    if masks.ndim not in (3, 4) or len(masks) != count:
        raise DataError(
            f"{member} has shape {masks.shape}, not a mask for each of the {count} images"
        )
    return as_masks(masks, f"{archive.filename}/{member.removesuffix('.npy')}/")


def _dataset(archive: zipfile.ZipFile, members: dict[str, str], options: ReadOptions) -> Dataset:
    images, regression = _images(archive, members), options.regression
    if options.segment:
        labels = _masks(archive, members.get("masks") or members["labels"], len(images))
    elif options.tags:
        labels = TagMatrix.of(_array(archive, member := members.get("labels") or members["masks"]))
        if len(labels) != len(images):
            raise DataError(f"{member} has {len(labels):,} rows, for {len(images):,} images")
    elif "labels" not in members and options.default_label:
        return Dataset(images, np.full(len(images), options.default_label))
    else:
        texts = _texts(archive, members.get("labels") or members["masks"], len(images))
        labels = as_labels(texts if regression else class_names(texts), images.names, regression)
    if "groups" not in members:
        return Dataset(images, labels)
    return Dataset(images, labels, np.array(_texts(archive, members["groups"], len(images))))
