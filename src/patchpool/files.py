"""Writing output files so that a failure or Ctrl-C never damages an older one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from patchpool.errors import DataError

PathLike = str | os.PathLike[str]


@contextmanager
def _draft_of(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """Yield the real target and an empty file beside it, which is removed afterwards."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".patchpool-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise DataError(f"Cannot write {path}: it is a folder or a device, not a file")
        draft.touch()
        try:
            yield target, draft
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}") from error


def check_writable(path: PathLike) -> None:
    """Raise now if `path` could not be written later."""
    with _draft_of(path):
        pass


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    with _draft_of(path) as (target, draft):
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
