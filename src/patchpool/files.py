"""Writing output files so that a failure or Ctrl-C never damages an older one."""

import os
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from patchpool.errors import DataError

PathLike = str | os.PathLike[str]
SOFTWARE = {"Software": "patchpool"}  # In a PNG's text, so that a later run may replace it.

# A finaliser lets go of its function once that has run.
_cleaners: weakref.WeakSet[Callable[[], None]] = weakref.WeakSet()


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Tell whether two paths lead to one file, which need not exist yet."""
    with suppress(OSError):
        return Path(first).samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def when_dropped(owner: object, remove: Callable[[], None]) -> Callable[[], object]:
    """Call `remove` once: on request, when `owner` is collected, or at exit."""
    creator = os.getpid()

    def remove_if_creator() -> None:
        if os.getpid() == creator:  # A forked child must leave its parent's files alone.
            with suppress(OSError):
                remove()

    _cleaners.add(remove_if_creator)
    return weakref.finalize(owner, remove_if_creator)


def clean_up() -> None:
    """Call what `when_dropped` still holds, for a process that must end without unwinding."""
    for cleaner in list(_cleaners):
        cleaner()


@contextmanager
def _draft_of(path: PathLike) -> Iterator[tuple[Path, Path]]:
    """Yield the real target and an empty file beside it, which is removed afterwards."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".patchpool-{uuid.uuid4().hex[:12]}{target.suffix}")
    try:
        if target.exists() and not target.is_file():
            raise DataError(f"Cannot write {path}: it is a folder or a device, not a file")
        with ExitStack() as block:
            # An exit that is forced after a signal unwinds no block, but calls `clean_up`.
            block.callback(when_dropped(block, draft.unlink))
            draft.touch()
            yield target, draft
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


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8, as `replacing` does."""
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", newline="")
