"""Knowing a table that we wrote, and that nobody has edited since, so that it may be replaced.

No check of its cells could: a corrected number looks like any other. So a digest is kept in an
extended attribute of the file or, where there are none, in a hidden file beside it.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from patchpool.errors import DataError, OptionError
from patchpool.files import PathLike, replacing, write_text

_ATTRIBUTE = "user.patchpool"


def _digest(table: Path, kind: str) -> bytes:
    with table.open("rb") as file:
        return f"{kind} {hashlib.file_digest(file, 'sha256').hexdigest()}".encode()


def _beside(table: Path) -> Path:
    return table.with_name(f".{table.name}.patchpool")


def _marks(table: Path) -> Iterator[bytes]:
    with suppress(AttributeError, OSError):  # Python has attributes only on Linux.
        yield os.getxattr(table, _ATTRIBUTE)
    with suppress(OSError):
        yield _beside(table).read_bytes()


def mark_table(path: PathLike, kind: str) -> None:
    """Record that a file, as it is now, is our table of this `kind`."""
    table = Path(os.path.realpath(path))
    digest = _digest(table, kind)
    try:
        os.setxattr(table, _ATTRIBUTE, digest)
    except (AttributeError, OSError):
        with suppress(DataError):  # The table is whole, and the next run will say what to do.
            write_text(_beside(table), digest.decode())


def has_rows(path: PathLike | None) -> bool:
    """Whether there is such a file, with more in it than a header."""
    if path is None or not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return len(file.read(2**20).strip().splitlines()) > 1


def check_table(path: PathLike | None, kind: str) -> None:
    """Refuse to replace a table, unless it is one of this `kind`, just as it was written."""
    if path is None or not has_rows(path):
        return
    table = Path(os.path.realpath(path))
    if _digest(table, kind) not in list(_marks(table)):
        raise OptionError(
            f"{path} has been edited, or is not an earlier table of {kind}. It may hold labels, so "
            "it is kept. Choose another name, or delete it"
        )


@contextmanager
def writing_table(path: PathLike, kind: str) -> Iterator[TextIO]:
    """Yield a draft that is open for UTF-8, and mark the table that it becomes."""
    with replacing(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        check_table(path, kind)  # Someone may have saved the old one during a long run.
    mark_table(path, kind)
