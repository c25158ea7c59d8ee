"""Images with their labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from patchpool.errors import DataError
from patchpool.images.collection import Images
from patchpool.images.entries import Entry

SPLITS = ("train", "val", "test")


class Ignored(str):
    """The kind of note that counts files which are not used. To users it is a plain string."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images. It unpacks as `X, y`.

    `labels` are names, or floats for regression. Images that share a value in `groups` belong on
    one side of any split. `notes` say what was understood. If the source holds splits, this is
    the training split, and `test` is the held-out one. `masks` maps an image's name to its mask,
    where the set has one. If only some labels are a person's own answer, `verified` marks them:
    the others are learned from, but are never the truth that a model is scored against.
    """

    images: Images
    labels: np.ndarray
    groups: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    test: "Dataset | None" = None
    masks: dict[str, Entry] = field(default_factory=dict)
    verified: np.ndarray | None = None

    def __iter__(self) -> Iterator[Any]:
        return iter((self.images, self.labels))

    def take(self, indices: slice | np.ndarray) -> "Dataset":
        """Select images, with their labels and groups."""
        groups, verified = (
            None if each is None else each[indices] for each in (self.groups, self.verified)
        )
        images, labels = self.images.take(indices), self.labels[indices]
        return Dataset(images, labels, groups, masks=self.masks, verified=verified)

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
