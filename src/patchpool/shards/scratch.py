"""A private folder for the shards that do not fit in memory."""

import itertools
import os
import shutil
import socket
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from patchpool.errors import DataError
from patchpool.files import when_dropped
from patchpool.shards.checkpoints import read_shard, write_shard
from patchpool.shards.stored import Arrays, count_bytes

_PREFIX = "patchpool-scratch-"
_OWNER_FILE = "owner"
_MEMORY_FILE_SYSTEMS = {"tmpfs", "ramfs"}


class OnDisk:
    """A shard in a scratch file, which lasts until `free()` or as long as this object."""

    def __init__(self, path: Path, nbytes: int) -> None:
        self._path = path
        self.nbytes = nbytes
        self.free = when_dropped(self, path.unlink)

    def read(self) -> Arrays:
        """Load the arrays."""
        try:
            return read_shard(self._path)
        except OSError as error:
            raise DataError(
                f"Cannot read the scratch file {self._path}: {error.strerror or error}"
            ) from error


class Scratch:
    """A folder inside `parent`, or else a temporary one, which lasts until `remove()`."""

    def __init__(self, parent: Path | None) -> None:
        self._parent = parent or _temporary_folder_on_disk()
        _remove_abandoned(self._parent)
        try:
            self._folder = folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=self._parent))
            owner = (folder / _OWNER_FILE).open("wb", buffering=0)
        except OSError as error:
            raise self._cannot_write(error) from error
        self._numbers = itertools.count()

        def remove() -> None:
            owner.close()
            shutil.rmtree(folder, ignore_errors=True)

        self.remove = when_dropped(self, remove)
        if _lock(owner):
            with suppress(OSError):  # The first shard reports a full disk.
                owner.write(socket.gethostname().encode())

    def put(self, arrays: Arrays, checkpoint: Path | None) -> OnDisk:
        """Write a shard, unless its checkpoint can serve."""
        path = self._folder / f"{os.getpid()}-{next(self._numbers)}.shard"
        piece = OnDisk(path, count_bytes(arrays))
        if checkpoint is not None:
            # A link takes no space, and survives another run's removal of the checkpoint.
            with suppress(OSError):
                os.link(checkpoint, path)
                return piece
        try:
            write_shard(path, arrays)
        except OSError as error:
            raise self._cannot_write(error) from error
        return piece

    def _cannot_write(self, error: OSError) -> DataError:
        return DataError(
            f"Cannot write scratch files in {self._parent}: {error.strerror or error}. "
            "Choose another folder with `work_dir`, or allow more memory with `memory`"
        )


def _remove_abandoned(parent: Path) -> None:
    """Remove the folders of this machine's runs that were killed before they could.

    A run locks its owner file and then signs it, and the system unlocks it when the run dies.
    """
    for path in parent.glob(f"{_PREFIX}*/{_OWNER_FILE}"):
        with suppress(OSError), path.open("rb+") as owner:
            if owner.read() == socket.gethostname().encode() and _lock(owner):
                shutil.rmtree(path.parent)


def _lock(file: IO[bytes]) -> bool:
    """Lock a file until it is closed. False if it is taken, or if there are no such locks."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _temporary_folder_on_disk() -> Path:
    """Find a place for temporary files that is not itself memory, as /tmp often is."""
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    usual = Path(tempfile.gettempdir())
    for candidate in (usual, Path("/var/tmp"), Path()):
        folder = candidate.resolve()
        kind = next((kinds[above] for above in (folder, *folder.parents) if above in kinds), None)
        if kind not in _MEMORY_FILE_SYSTEMS and os.access(folder, os.W_OK):
            return folder
    return usual
