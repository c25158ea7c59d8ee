"""The labels' two files, the table and its origins, kept in step with what is in memory."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from patchpool.datasets.origins import IMPORTED, Origins, origins_beside, origins_name
from patchpool.files import check_writable, replacing, write_text
from patchpool.images.entries import read_file
from patchpool.labelling.sheet import Sheet
from patchpool.labelling.source import Source
from patchpool.messages import naming


class Mark(NamedTuple):
    """All that a person has said of one image. With no `label`, it has no `origin` either."""

    label: str = ""
    origin: str = ""
    skipped: bool = False
    confirmed: bool = False


class LabelTable:
    """`marks` go by an image's name, and `revision` counts their versions.

    `lost` has the marks that the page gave and that the table no longer bears out. Another program
    changed those cells, perhaps only by saving an older copy, so a person must say which is meant.
    """

    def __init__(self, source: Source) -> None:
        check_writable(source.table)
        self.path, self._source, self.revision = source.table, source, 0
        self._beside = self.path.with_name(origins_name(self.path.name))
        self._version: list[tuple[int, ...]] = []
        self.unreadable = set[str]()  # These need no label for the pile to be complete.
        self.refresh()

    def _current_version(self) -> list[tuple[int, ...]]:
        return [version_of(self.path), version_of(self._beside)]

    def refresh(self) -> None:
        """Take in whatever another program has written."""
        if (version := self._current_version()) == self._version:
            return
        with naming(str(self.path)):
            origins = origins_beside(self.path)
            content = read_file(str(self.path)) if version[0] else b""
            self.sheet = Sheet(self._source, content, origins)
        origins = origins or Origins(others=IMPORTED)
        origins = replace(origins, folders=origins.folders or self._source.class_folders)
        skipped, marks, lost = set(origins.skipped), {}, {}
        for name, (label, *_) in self.sheet.given.items():
            key = self.sheet.keys[name]
            said = key in skipped, origins.confirmed.get(key) == label
            marks[name] = Mark(label, label and origins.origin(key, label), *said)
            recorded, origin = origins.labels.get(key, (label, ""))
            if recorded != label:
                lost[name] = Mark(recorded, origin, key in skipped)
        self.marks, self.lost, self._origins, self._version = marks, lost, origins, version
        self.classes = _with_classes_in_use(origins.classes, marks.values())
        self.revision += 1

    def write(self, changes: dict[str, Mark], classes: list[str]) -> None:
        """Give images these marks, and order the classes. If that fails, nothing changes."""
        marks, keys = self.marks | changes, self.sheet.keys
        labels = {n: mark.label for n, mark in changes.items() if mark.label != self.marks[n].label}
        # To skip or confirm an image does not settle which of two labels it should have.
        settled = {n for n, mark in changes.items() if mark[:2] != self.marks[n][:2]}
        origins = replace(
            self._origins,
            label_column=self.sheet.label_title,
            labels=self._origins.labels | {keys[name]: list(marks[name][:2]) for name in settled},
            complete=all(m.label or m.skipped or n in self.unreadable for n, m in marks.items()),
            classes=_with_classes_in_use(classes, marks.values()),
            skipped=[keys[name] for name, mark in marks.items() if mark.skipped],
            confirmed={keys[name]: mark.label for name, mark in marks.items() if mark.confirmed},
        )
        self._store(self.sheet.edited(labels), origins)
        self.marks, self.classes = marks, origins.classes
        self.lost = {name: mark for name, mark in self.lost.items() if name not in settled}

    def forget_lost(self) -> None:
        """Let the table's word stand for the `lost` marks."""
        labels = {self.sheet.keys[name]: list(self.marks[name][:2]) for name in self.lost}
        self._store(self.sheet, replace(self._origins, labels=self._origins.labels | labels))
        self.lost = {}

    def _store(self, sheet: Sheet, origins: Origins) -> None:
        """The origins go first: a label that a kill keeps from the table is then found `lost`."""
        before = self._beside.read_bytes() if self._version[1] else None
        write_text(self._beside, json.dumps(vars(origins)))
        if (text := str(sheet.text)) != str(self.sheet.text):
            try:
                write_text(self.path, text)
            except BaseException:  # A spreadsheet on Windows locks the table that it has open.
                _put_back(self._beside, before)
                raise
        self.sheet, self._origins, self._version = sheet, origins, self._current_version()
        self.revision += 1


def version_of(path: Path) -> tuple[int, ...]:
    """Give something that changes whenever a file does."""
    with suppress(FileNotFoundError):
        return (status := path.stat()).st_ino, status.st_mtime_ns, status.st_size
    return ()


def _put_back(path: Path, content: bytes | None) -> None:
    if content is None:
        path.unlink()
    else:
        with replacing(path) as draft:
            draft.write_bytes(content)


def _with_classes_in_use(classes: list[str], marks: Iterable[Mark]) -> list[str]:
    return classes + sorted({mark.label for mark in marks} - {"", *classes})
