"""Copying images into a folder for each answer."""

import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path, PurePath

from patchpool.cli.outputs import check_folder
from patchpool.cli.rows import Row, special_answer
from patchpool.datasets.names import UNANSWERED
from patchpool.errors import DataError, OptionError
from patchpool.files import is_within, write_new
from patchpool.images import Images
from patchpool.images.entries import FileEntry, Stored
from patchpool.tasks.labels import class_name
from patchpool.tasks.task import Task

# What some file system forbids in a name, or reads as another place.
_UNSAFE = re.compile(r'[\x00-\x1f\ud800-\udfff<>:"/\\|?*]|^[. ]|[. ]$')
_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_LONGEST_NAME = 60  # Characters, of up to four bytes.


def _safe(name: str) -> str:
    safe = "_" * bool(_DEVICES.fullmatch(name)) + (_UNSAFE.sub("_", name) or "_")
    return os.fsdecode(safe.encode())  # As UTF-8, since the locale may lack its letters.


class Sorter:
    """Copies into `folder`. It never replaces a file, and adds none that a past run has copied."""

    def __init__(
        self, folder: str, task: Task, images: Images, inputs: Sequence[str | None]
    ) -> None:
        if not all(isinstance(entry, Stored) for entry in images.entries()):
            raise OptionError("--sort copies image files, and some of these images are in an array")
        self._root, self._used, self._numbers = Path(folder), set[Path](), dict[Path, int]()
        self._folders, taken = dict[str, str](), set(UNANSWERED)
        self._task = task
        for name in sorted(map(class_name, task.answers), key=lambda name: _safe(name) != name):
            base = _safe(name[:_LONGEST_NAME])
            names = (base if number == 1 else f"{base} ({number})" for number in count(1))
            self._folders[name] = next(each for each in names if each.casefold() not in taken)
            taken.add(self._folders[name].casefold())
        places = [self._root / name for name in (*UNANSWERED, *self._folders.values())]
        check_folder(folder, places, inputs)
        for place in filter(Path.exists, places):
            for given in (each for each in inputs if each and is_within(each, place)):
                raise OptionError(
                    f"The input {given} is in {place}, which --sort fills. Sort into another folder"
                )
        self._root.mkdir(parents=True, exist_ok=True)

    def copy(self, images: Images, rows: Sequence[Row]) -> None:
        """Copy a run of images, given their answers."""
        for entry, row in zip(images.entries(), rows, strict=True):
            assert isinstance(entry, Stored)
            try:
                content = entry.content()
            except Exception:  # As in `naming`. Its row has said why there is nothing to copy.
                continue
            special = special_answer(row)
            for name in [special] if special else self._task.answers_in(row):
                self._copy(entry, content, self._root / (special or self._folders[name]))

    def _copy(self, entry: Stored, content: bytes, folder: Path) -> None:
        if folder.is_symlink():
            raise DataError(f"{folder} is a link, which could lead out of {self._root}")
        folder.mkdir(exist_ok=True)
        path = self._write(folder, PurePath(_UNSAFE.sub("_", PurePath(entry.name).name)), content)
        if isinstance(entry, FileEntry):
            with suppress(OSError):
                shutil.copystat(entry.path, path)

    def _write(self, folder: Path, name: PurePath, content: bytes) -> Path:
        for number in count(self._numbers.get(folder / name, 0) + 1):
            path = folder / (name if number == 1 else f"{name.stem} ({number}){name.suffix}")
            self._numbers[folder / name] = number
            if not write_new(path, content) and (
                path in self._used or not path.is_file() or path.read_bytes() != content
            ):
                continue
            self._used.add(path)
            break
        return path
