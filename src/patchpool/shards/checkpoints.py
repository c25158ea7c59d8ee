"""Shards saved in the work folder under their key, so that an interrupted run can resume."""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from patchpool import __version__
from patchpool.errors import DataError
from patchpool.files import PathLike, check_writable, replacing
from patchpool.shards.disk import is_intact, read_shard, write_shard
from patchpool.shards.stored import Arrays


class Checkpoints:
    """Names the checkpoints of one run, and remembers them for removal."""

    def __init__(self, work_dir: PathLike | None) -> None:
        self.folder = None if work_dir is None else prepare_folder(work_dir)
        self.paths: set[Path] = set()

    def claim(self, key: str | None, count: int) -> Sequence[Path | None]:
        """Return each shard's path, or None for each if there is no key or no work folder."""
        if self.folder is None or key is None:
            return [None] * count
        # Another release may compute other values from the same images and settings.
        digest = hashlib.sha256(ascii((__version__, count, key)).encode()).hexdigest()[:32]
        paths = [self.folder / f"patchpool-{digest}-{index}.shard" for index in range(count)]
        self.paths.update(paths)
        return paths


def load_checkpoint(path: Path | None) -> Arrays | None:
    """Return the saved shard, or None if it is absent or damaged."""
    with suppress(OSError):
        if path is not None and is_intact(path):
            return read_shard(path)
    return None


def save_checkpoint(path: Path | None, arrays: Arrays) -> None:
    """Save a shard so that another run sees all of it or none."""
    if path is not None:
        with replacing(path) as draft:
            write_shard(draft, arrays)


def remove_checkpoints(paths: Iterable[Path]) -> None:
    """Remove those that exist. A leftover is no reason to fail a finished run."""
    for path in paths:
        with suppress(OSError):
            path.unlink()


def prepare_folder(work_dir: PathLike) -> Path:
    """Make the work folder if need be, and check that it can be written."""
    folder = Path(work_dir).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(folder / "patchpool.shard")
    except (OSError, DataError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        raise DataError(f"Cannot use {work_dir} as the work folder: {reason}") from error
    return folder
