"""`read_dataset`'s options, which settle what a data set's layout leaves in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from patchpool.datasets.labels import extract
from patchpool.errors import OptionError
from patchpool.messages import counted

COLUMN_OPTIONS = ("path_column", "label_column", "group_column", "split_column")
# Those that need each image to be a file.
FILE_OPTIONS = (*COLUMN_OPTIONS, "label_from", "group_from", "images", "exclude")


@dataclass(frozen=True)
class ReadOptions:
    """The parameters of `read_dataset`, and the `output_folders` that listing passes over."""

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
    default_label: str | None = None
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
