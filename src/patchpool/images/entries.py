"""Where one image is: in a file, in an archive, or in memory. Entries are small and picklable."""

import os
import stat
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from patchpool.errors import DataError
from patchpool.images.decoding import decode, from_pillow
from patchpool.images.formats import MAX_FILE_BYTES, check_bytes
from patchpool.images.picture import Draft, Picture, upright_picture

if TYPE_CHECKING:
    from zipfile import ZipFile

_ENCRYPTED_FLAG = 0x1


class Entry(Protocol):
    """One image that can be decoded on demand."""

    name: str

    def picture(self, draft: Draft | None = None) -> Picture: ...


class Stored:
    """An entry that has a file's bytes."""

    __slots__ = ()
    name: str

    def content(self) -> bytes:
        raise NotImplementedError

    def head(self, size: int) -> bytes:
        """The first bytes, however large the file is."""
        return self.content()[:size]

    def picture(self, draft: Draft | None = None) -> Picture:
        return decode(self.content(), draft)


def read_file(path: str, head: int = -1) -> bytes:
    """Read a whole file within the limit, or only its `head`, if it is an ordinary one."""
    status = os.stat(path)  # noqa: PTH116 - a Path costs as much as reading a small image
    if not stat.S_ISREG(status.st_mode):
        raise DataError("it is a folder or a device, not a file")
    check_bytes(status.st_size if head < 0 else head, MAX_FILE_BYTES)
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(head)


@dataclass(slots=True)
class FileEntry(Stored):
    """An image file. `path` is absolute, so it outlives a change of working folder."""

    name: str
    path: str

    @classmethod
    def at(cls, path: str) -> "FileEntry":
        return cls(path, str(Path(path).absolute()))

    def content(self) -> bytes:
        return read_file(self.path)

    def head(self, size: int) -> bytes:
        return read_file(self.path, size)


@lru_cache(maxsize=8)
def _open_zip(path: str, version: tuple[int, ...], process: int) -> "ZipFile":
    """Share one handle among threads, but not with a forked child: they would share its offset."""
    from zipfile import ZipFile

    return ZipFile(path)


@dataclass(slots=True)
class Archive:
    """A zip file. `version` tells it from an earlier file at the same path."""

    path: str
    version: tuple[int, ...]

    def opened(self) -> "ZipFile":
        return _open_zip(self.path, self.version, os.getpid())


@dataclass(slots=True)
class ZipEntry(Stored):
    """An image file inside a zip."""

    name: str
    archive: Archive
    member: str

    def content(self) -> bytes:
        check_bytes(size := self.archive.opened().getinfo(self.member).file_size, MAX_FILE_BYTES)
        return self.head(size)  # zipfile stops inflating there, even if the header understates it.

    def head(self, size: int) -> bytes:
        archive = self.archive.opened()
        info = archive.getinfo(self.member)
        if info.flag_bits & _ENCRYPTED_FLAG:
            raise DataError("it is protected by a password; unpack the zip first")
        with archive.open(info) as member:
            return member.read(size)


@dataclass
class Unpacked:
    """A file that holds other files, uncompressed. A `temporary` one lasts as long as this does."""

    path: str
    temporary: bool


@dataclass(slots=True)
class SliceEntry(Stored):
    """A member of a tar archive."""

    name: str
    source: Unpacked
    start: int
    size: int

    def content(self) -> bytes:
        check_bytes(self.size, MAX_FILE_BYTES)
        return self.head(self.size)

    def head(self, size: int) -> bytes:
        with Path(self.source.path).open("rb") as file:
            file.seek(self.start)
            return file.read(min(size, self.size))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.source.temporary and self.size <= MAX_FILE_BYTES:  # Other machines cannot see it.
            return BytesEntry, (self.name, self.content())
        return SliceEntry, (self.name, self.source, self.start, self.size)


@dataclass(slots=True)
class BytesEntry(Stored):
    """A file's bytes, in memory."""

    name: str
    data: bytes

    def content(self) -> bytes:
        return self.data


@dataclass(slots=True)
class MemoryEntry:
    """An array, (H, W) or (H, W, C), a loaded Pillow image, or the error from loading one."""

    name: str
    image: Any

    def picture(self, draft: Draft | None = None) -> Picture:
        if isinstance(self.image, Exception):
            raise self.image.with_traceback(None)
        if isinstance(self.image, np.ndarray):
            return upright_picture(self.image)
        return from_pillow(self.image)
