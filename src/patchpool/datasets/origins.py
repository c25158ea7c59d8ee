"""The hidden file beside a table of labels, which says where each label came from.

The labelling page writes it. Training reads it, so that no model is scored against its own answers.
"""

import json
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from patchpool.datasets.labels import composed
from patchpool.errors import DataError
from patchpool.images.entries import read_file

DRAWN = "drawn"  # For an image drawn at random, with no proposal in view. Proposals never learn it.
OWN = "own"  # For any other image with no proposal in view.
CORRECTED = "corrected"  # Against the proposal in view.
ACCEPTED = "accepted"  # The proposal in view.
IMPORTED = "imported"  # It came with the data set, or from another program.
AIDED = (ACCEPTED, CORRECTED)

# Accepted proposals echo the labels that they were learned from. If there are more than this share,
# a model could recover a held-out label from its echoes.
_FEW_ACCEPTED = 0.1


@dataclass(frozen=True)
class Origins:
    """`labels` maps an image's `row_key` to the label that the page last gave it, and its origin.

    The labels are in `label_column`. Only if that is known does the table outrank class folders.
    A label that is not recorded has the origin `others`. `complete` says that no image lacks a
    label. `folders` are the class folders that the table was made from. The rest is the
    page's own: its order of `classes`, and the images that were `skipped` or `confirmed`.
    """

    label_column: str | None = None
    labels: dict[str, list[str]] = field(default_factory=dict)
    others: str = ACCEPTED
    complete: bool = False
    folders: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    confirmed: dict[str, str] = field(default_factory=dict)

    def origin(self, key: str, label: str) -> str:
        """Give the origin of the label that an image has now.

        A proposal that was edited elsewhere may only have had its class renamed, so it stays one.
        """
        recorded, origin = self.labels.get(key, ("", ""))
        return origin if recorded == label or origin in AIDED else self.others

    def describes(self, header: list[str], columns: list[int]) -> bool:
        """Whether these columns of the table are the page's, which may have been renamed."""
        return self.label_column not in header or [header.index(str(self.label_column))] == columns

    def verified(
        self, paths: Sequence[str], labels: Sequence[str]
    ) -> tuple[np.ndarray | None, list[str]]:
        """Mask the labels that a model may be scored against, with a note, unless all are."""
        origins = [self.origin(row_key(at), own) for at, own in zip(paths, labels, strict=True)]
        if (fair := fair_to_score(origins, self.complete)).all():
            return None, []
        return fair, [
            f"Only {fair.sum():,} of these {len(fair):,} labels can score a model fairly. The rest "
            "are of picked images, or are tied to the labelling page's proposals. For more, label "
            "images under Check on that page."
        ]


def unaided(origins: Sequence[str]) -> np.ndarray:
    """Mask the labels that neither came from a proposal, nor could be recovered from proposals."""
    counts = Counter(origins)
    few = counts[ACCEPTED] <= _FEW_ACCEPTED * (counts[OWN] + counts[IMPORTED])
    return np.isin(origins, [DRAWN, OWN, IMPORTED] if few else [DRAWN])


def fair_to_score(origins: Sequence[str], complete: bool) -> np.ndarray:
    """Mask the `unaided` labels, less those of images that were picked from an unfinished pile."""
    return unaided(origins) & (complete | ~np.isin(origins, [OWN]))


def row_key(path: str) -> str:
    """Spell a table's path one way."""
    return composed(posixpath.normpath(path))


def lone_group(path: str) -> str:
    """Name a group for an image whose group is not known. It must not look like a path."""
    return f"alone ({path})"


def origins_name(table_name: str) -> str:
    """Name the file that lies beside a table."""
    return f".{table_name}.json"


def parse_origins(table_name: str, content: bytes) -> Origins:
    """Read the file of the table with this name."""
    try:
        origins = Origins(**json.loads(content))
        texts = [
            origins.label_column or "",
            *(text for label, origin in origins.labels.values() for text in (label, origin)),
            *origins.folders,
            *origins.confirmed.values(),
            *origins.classes,
            *origins.skipped,
        ]
        "".join(texts).encode()  # Fails unless all are text.
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise DataError(
            f"{origins_name(table_name)}, which says where its labels came from, is damaged. "
            "Restore it, or delete it to count every label as a person's own"
        ) from None
    return origins


def origins_beside(table: Path) -> Origins | None:
    """Read the file of a table on disk, if the labelling page has ever written to it."""
    beside = table.with_name(origins_name(table.name))
    return parse_origins(table.name, read_file(str(beside))) if beside.exists() else None
