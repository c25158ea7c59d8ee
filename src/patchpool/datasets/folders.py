"""Understanding a tree of image files as classes and splits."""

from collections import defaultdict
from collections.abc import Collection

from patchpool.datasets.dataset import SPLIT_NAMES, Dataset, join_splits
from patchpool.datasets.labels import COLUMN_OPTIONS, LabelOptions, as_labels, extract
from patchpool.datasets.listing import Listed, list_images
from patchpool.errors import DataError
from patchpool.images.collection import ListedImages
from patchpool.messages import counted, some_of


def read_folders(root: str, split: str | None, options: LabelOptions) -> Dataset:
    """Read a folder or a zip, labelled by its class folders or by a pattern."""
    options.refuse(COLUMN_OPTIONS, "a folder or a zip")
    listing = list_images(root)
    notes = _ignored(listing.others, "file", "of other types")
    files, depth = listing.images, _wrapper_depth(listing.images, 0)
    if depth:
        notes.append(f"Looked inside {'/'.join(files[0].parts[:depth])}/.")

    by_split = defaultdict(list)
    for file in files:
        folder = file.parts[depth] if len(file.parts) > depth + 1 else ""
        by_split[SPLIT_NAMES.get(folder.lower(), "")].append(file)
    outside = by_split.pop("", [])
    if len(by_split) < 2:  # A lone "train" among other folders is a class of vehicle.
        return _labelled(files, depth, options).noting(notes)

    notes += _ignored(_paths(outside), "image", "outside the splits")
    splits: dict[str, Dataset] = {}
    for name in ("train", "val", "test"):
        if not (members := by_split[name]):
            continue
        classes = set(splits["train"].labels.tolist()) if "train" in splits else set()
        try:
            splits[name] = _labelled(members, _wrapper_depth(members, depth + 1, classes), options)
        except DataError as error:
            if name in (split, "train"):
                raise
            # Competitions publish their test images without labels.
            notes.append(f"Ignored the {name} split: {error}.")
    return join_splits(splits, split).noting(notes)


def _wrapper_depth(files: list[Listed], depth: int, classes: Collection[str] = ()) -> int:
    """Descend from `depth` through lone folders that hold folders, and so are not classes."""
    while True:
        inside = [file.parts[depth:] for file in files if len(file.parts) > depth + 1]
        folders = {parts[0] for parts in inside}
        if len(folders) != 1 or len(inside) < len(files) or (name := folders.pop()) in classes:
            return depth
        nested = sum(len(parts) > 2 for parts in inside)
        if nested <= len(files) / 2 and name.lower() not in SPLIT_NAMES:
            return depth
        depth += 1


def _labelled(files: list[Listed], depth: int, options: LabelOptions) -> Dataset:
    notes = []
    if options.label_from is None:
        loose = [file for file in files if len(file.parts) == depth + 1]
        files = [file for file in files if len(file.parts) > depth + 1]
        if not files:
            raise DataError(
                "its images are not in class folders; "
                "if their names hold the labels, pass `label_from` with a regular expression"
            )
        notes += _ignored(_paths(loose), "image", "in no class folder")
        if len({file.parts[depth] for file in files}) == 1:
            notes.append(
                "Found one class folder. If file names hold the labels, pass `label_from`."
            )
        deeper = {"/".join(file.parts[:-1]) for file in files if len(file.parts) > depth + 2}
        if deeper:
            notes.append(
                f"Merged {counted(len(deeper), 'deeper folder')} into the classes above: "
                f"{some_of(sorted(deeper))}."
            )
    paths = _paths(files, depth)
    if options.label_from is None:
        texts = [file.parts[depth] for file in files]
    else:
        texts = extract(options.label_from, paths, "`label_from`")
    images = ListedImages(file.entry for file in files)
    labels = as_labels(texts, paths, options.regression)
    return Dataset(images, labels, options.groups_in(paths), notes)


def _paths(files: list[Listed], depth: int = 0) -> list[str]:
    return ["/".join(file.parts[depth:]) for file in files]


def _ignored(paths: list[str], noun: str, why: str) -> list[str]:
    return [f"Ignored {counted(len(paths), noun)} {why}: {some_of(paths)}."] if paths else []
