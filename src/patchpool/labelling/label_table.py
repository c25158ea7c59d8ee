"""The labels' CSV file, which is written whole and atomically after every change."""

import json
import os
import unicodedata
from contextlib import suppress
from pathlib import Path

from patchpool.datasets.columns import LABEL_NAMES
from patchpool.datasets.labels import composed
from patchpool.datasets.tables import Table, parse_table
from patchpool.errors import DataError, OptionError
from patchpool.files import check_writable, write_text
from patchpool.images.entries import read_file
from patchpool.messages import naming
from patchpool.spreadsheet import csv_text, plain_text
from patchpool.training.options import MAX_CLASSES

_LONGEST_NAME = 100


def checked_name(name: str) -> str:
    """Spell a class's name as `train` will read it back."""
    name = " ".join(composed(name).split())
    if not 0 < len(name) <= _LONGEST_NAME or any(
        unicodedata.category(each) in ("Cc", "Cs") for each in name
    ):
        raise OptionError(f"A class's name has 1 to {_LONGEST_NAME} printable characters")
    return name


class LabelTable:
    """`labels` maps a path, from the table's folder, to its class.

    Any other rows and columns of the file are kept. The order of the `classes`, and which images
    were `skipped`, are in a hidden file beside it.
    """

    def __init__(self, path: Path) -> None:
        check_writable(path)
        self.path, self._beside = path, path.with_name(f".{path.name}.json")
        self.labels, self.classes, self.skipped = dict[str, str](), list[str](), set[str]()
        self._header, self._columns, self._rows = (
            ["path", "label"],
            (0, 1),
            dict[str, list[list[str]]](),
        )
        self._version: tuple[int, ...] = ()
        with suppress(OSError, ValueError, LookupError, TypeError):  # It only saves some typing.
            kept = json.loads(self._beside.read_text("utf-8"))
            self.classes, self.skipped = (
                list(map(checked_name, kept["classes"])),
                set(kept["skipped"]),
            )
        self.refresh()

    def key(self, path: str) -> str:
        """Spell an image's path as the table does."""
        return _key(os.path.relpath(path, self.path.parent))

    def _current_version(self) -> tuple[int, ...]:
        with suppress(FileNotFoundError):
            return (status := self.path.stat()).st_ino, status.st_mtime_ns, status.st_size
        return ()

    def refresh(self) -> bool:
        """Take in what another program has written, and say whether there was any."""
        if (version := self._current_version()) in (self._version, ()):
            return False
        with naming(str(self.path)):
            content = read_file(str(self.path))
            empty = content.strip() in (b"", ",".join(self._header).encode())
            table = Table(self._header, []) if empty else parse_table(self.path.name, content, None)
            paths, named = (
                self._columns[0] if empty else table.path_column(None),
                table.named(*LABEL_NAMES),
            )
            if paths is None or len(named) != 1 or self.path.suffix.lower() != ".csv":
                raise DataError(
                    "it is not a CSV with a column of image files and one named label. Name "
                    "another with `labels`"
                )
            rows: dict[str, list[list[str]]] = {}
            for row, path in zip(table.rows, table.paths(paths), strict=True):
                rows.setdefault(_key(path), []).append(
                    [plain_text(row.cell(at)) for at in range(len(table.header))]
                )
        self._header, self._columns, self._rows, self._version = (
            table.header,
            (paths, named[0]),
            rows,
            version,
        )
        self.labels = {
            key: composed(own[0][named[0]]) for key, own in rows.items() if own[0][named[0]]
        }
        self.classes += sorted(set(self.labels.values()) - set(self.classes))
        return True

    def add_class(self, name: str) -> None:
        """Add a class, unless it is there."""
        if name not in self.classes:
            if len(self.classes) >= MAX_CLASSES:
                raise OptionError(f"There can be up to {MAX_CLASSES:,} classes")
            self.classes.append(name)

    def write(self, changes: dict[str, str | None]) -> None:
        """Give images these labels, or none. If the file cannot be written, nothing changes."""
        rows, (paths, labels) = dict(self._rows), self._columns
        for key, label in changes.items():
            blank = [f"./{key}" if key[0].isspace() else key] * len(self._header)
            old = rows.get(key, [[cell if at == paths else "" for at, cell in enumerate(blank)]])
            rows[key] = [[*row[:labels], label or "", *row[labels + 1 :]] for row in old]
        if changes:
            write_text(
                self.path, csv_text([self._header, *(row for own in rows.values() for row in own)])
            )
            self._rows, self._version = rows, self._current_version()
            self.labels = {key: label for key, label in (self.labels | changes).items() if label}
        write_text(
            self._beside, json.dumps({"classes": self.classes, "skipped": sorted(self.skipped)})
        )


def _key(path: str) -> str:
    return composed(os.path.normpath(path).replace(os.sep, "/"))
