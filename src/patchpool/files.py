"""Writing output files so that a failure or Ctrl-C never damages an older one."""

import os
import re
import shutil
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from patchpool.errors import DataError, OptionError

PathLike = str | os.PathLike[str]
SOFTWARE = {"Software": "patchpool"}  # In a PNG's text, so that a later run may replace it.

EXTENSIONS = {
    "model": (".safetensors",),
    "export": (".onnx",),
    "report": (".html", ".htm"),
    "table": (".csv", ".txt"),
    "explanation": (".png", ".svg", ".pdf"),
    "folder": (),
}
# Formats that people ask for, beyond those that Python's `mimetypes` knows.
_FORMATS = (
    *(".safetensors", ".onnx", ".tflite", ".keras", ".pt", ".pth", ".ckpt", ".pkl", ".pickle"),
    *(".joblib", ".npy", ".npz", ".mat", ".parquet", ".feather", ".jsonl", ".ndjson", ".geojson"),
    *(".gpkg", ".shp", ".yaml", ".yml", ".md", ".tex", ".xlsx", ".ods", ".docx", ".odt", ".pptx"),
    *(".rtf", ".db", ".sqlite", ".webp", ".jp2", ".dcm", ".emf", ".7z", ".rar"),
)
_UNDECODED = re.compile("[\udc80-\udcff]+")

# A finaliser lets go of its function once that has run.
_cleaners: weakref.WeakSet[Callable[[], None]] = weakref.WeakSet()


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Tell whether two paths lead to one file, which need not exist yet."""
    with suppress(OSError):
        return Path(first).samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def is_within(path: PathLike, folder: PathLike) -> bool:
    """Tell whether a path leads to a folder, or to anywhere below it."""
    real = Path(os.path.realpath(path))
    return any(is_same_file(each, folder) for each in (real, *real.parents))


def relative_path(path: PathLike, folder: PathLike = os.curdir) -> str:
    """Spell a path from a folder, or in full if it is on another of Windows' drives."""
    try:
        relative = os.path.relpath(path, folder)
        # Going up from a linked folder starts at the link's target.
        goes_up = relative.startswith(os.pardir + os.sep)
        return os.path.relpath(path, os.path.realpath(folder)) if goes_up else relative
    except ValueError:
        return str(Path(path).absolute())


def as_utf8(name: str) -> str:
    """Read as UTF-8 the bytes of a file's name that the locale could not decode."""
    return _UNDECODED.sub(
        lambda run: run[0].encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape"),
        name,
    )


def check_extension(path: PathLike, kind: str) -> None:
    """Refuse a name that promises another format than this `kind` has. `model.v2` promises none."""
    import mimetypes

    suffixes = EXTENSIONS[kind]
    for name in (os.fspath(path), os.path.realpath(path)):
        suffix = Path(name).suffix.lower()
        # Python's own table, since the system's differs between machines.
        media, packing = mimetypes.MimeTypes().guess_type(f"name{suffix}", strict=False)
        is_known = suffix in _FORMATS or packing or media not in (None, "application/octet-stream")
        if is_known and suffix not in suffixes and not Path(name).is_dir():
            advice = f"End its name in {' or '.join(suffixes)}" if suffixes else "Rename it"
            raise OptionError(f"Cannot write {path}: the {kind} is not a {suffix} file. {advice}")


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


def write_new(path: Path, content: bytes) -> bool:
    """Write a file that appears only once it is whole, unless its name is taken. Say if it did."""
    if os.path.lexists(path):
        return False
    with _draft_of(path) as (target, draft):
        draft.write_bytes(content)
        try:
            target.hardlink_to(draft)  # Unlike renaming, this fails if another run got there first.
        except FileExistsError:
            return False
        except OSError:  # A camera's card has no hard links.
            draft.rename(target)
    return True


def write_text(path: PathLike, text: str) -> None:
    """Write UTF-8, as `replacing` does."""
    with replacing(path) as draft:
        draft.write_text(text, "utf-8", newline="")
