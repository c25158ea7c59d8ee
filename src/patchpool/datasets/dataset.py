"""What every reader shares: the options that it takes, and the labelled images that it returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from patchpool.datasets.labels import extract
from patchpool.errors import DataError, OptionError
from patchpool.images.collection import Images
from patchpool.images.entries import Entry
from patchpool.messages import counted

SPLITS = ("train", "val", "test")

COLUMN_OPTIONS = ("path_column", "label_column", "group_column", "split_column")
# Those that need each image to be a file.
FILE_OPTIONS = (*COLUMN_OPTIONS, "label_from", "group_from", "images", "exclude")


class Ignored(str):
    """The kind of note that counts files which are not used. To users it is a plain string."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images. It unpacks as `X, y`.

    `labels` are names, floats for regression, a `TagMatrix`, or the entries of masks. Images that
    share a value in `groups` belong on one side of any split. `notes` say what was understood. If
    the source holds splits, this is the training split, and `test` is the held-out one. `masks`
    maps an image's name to its mask, where a set of classes has one.
    """

    images: Images
    labels: np.ndarray
    groups: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    test: "Dataset | None" = None
    masks: dict[str, Entry] = field(default_factory=dict)

    @property
    def verified(self) -> np.ndarray | None:
        """Marks the labels that are a person's own answer, if only some are.

        The others are learned from, but are never the truth that a model is scored against.
        """
        return self.images.verified

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))

    def take(self, indices: slice | np.ndarray) -> "Dataset":
        """Select images, with their labels and groups."""
        groups = None if self.groups is None else self.groups[indices]
        return Dataset(self.images.take(indices), self.labels[indices], groups, masks=self.masks)

    def noting(self, notes: list[str]) -> "Dataset":
        """Put `notes` before this set's own."""
        return replace(self, notes=notes + self.notes)


def join_splits(splits: dict[str, Dataset], wanted: str | None) -> Dataset:
    """Return the `wanted` split, or by default the training split with its test set."""
    if list(splits) == [""]:
        return splits[""]
    held_out = next((name for name in ("test", "val") if name in splits), None)
    name = held_out if wanted == "test" else wanted or "train"
    if name not in splits:
        raise DataError(f"it has no labelled {wanted or 'train'} split, only {', '.join(splits)}")
    found = "Found splits: " + ", ".join(
        f"{split} ({len(splits[split].images):,})" for split in SPLITS if split in splits
    )
    if wanted or not held_out:
        return splits[name].noting([f"{found}. Using {name}."])
    unused = "; val is not used" if held_out == "test" and "val" in splits else ""
    train, test = splits["train"], splits[held_out]
    notes = [f"{found}. Training on train and testing on {held_out}{unused}.", *train.notes]
    for other in (each for each in ("val", "test") if each in splits):
        for note in splits[other].notes:
            # Advice need not be repeated, but files of the same names are other files.
            if isinstance(note, Ignored):
                notes.append(f"In {other}: {note}")
            elif other == held_out and note not in notes:
                notes.append(note)
    return replace(train, notes=notes, test=test)


@dataclass(frozen=True)
class ReadOptions:
    """The parameters of `read_dataset`, which settle what a layout leaves in doubt.

    Listing passes over the `output_folders`.
    """

    label_from: str | None = None
    group_from: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    group_column: str | None = None
    split_column: str | None = None
    images: str | None = None
    exclude: Sequence[str] = ()
    keep_masks: bool = False
    zip_encoding: str | None = None
    regression: bool = False
    tags: bool = False
    segment: bool = False
    default_label: str | None = None
    background: str | None = None
    output_folders: Sequence[str] = ()

    def refuse(self, names: Sequence[str], source: str) -> None:
        """Refuse options that mean nothing for this kind of source."""
        for name in names:
            if getattr(self, name) not in (None, ()):
                raise OptionError(f"`{name}` does not apply to {source}")

    def groups_in(
        self, paths: Sequence[str], held_out: bool
    ) -> tuple[np.ndarray | None, list[str]]:
        """Apply any `group_from`, with a note if it misses names, as it may in a `held_out` set."""
        if self.group_from is None:
            return None, []
        found = extract(self.group_from, paths, "`group_from`", required=not held_out)
        if all(found):
            return np.array(found), []
        note = (
            f"`group_from` finds nothing in the names of {counted(found.count(''), 'test image')}, "
            "so each of those stands alone."
        )
        groups = [group or path for group, path in zip(found, paths, strict=True)]
        return np.array(groups) if any(found) else None, [note]
