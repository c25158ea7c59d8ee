"""The members of zip and tar archives."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patchpool.errors import DataError, OptionError
from patchpool.files import when_dropped
from patchpool.images.entries import Archive, SliceEntry, Stored, Unpacked, ZipEntry
from patchpool.images.formats import (
    MAX_FILE_BYTES,
    MAX_UNPACKED_BYTES,
    check_bytes,
    has_image_suffix,
    holds_image,
)

if TYPE_CHECKING:
    from tarfile import TarFile
    from zipfile import ZipInfo

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_UTF8_FLAG = 0x800
_ZIP_END, _LONGEST_ZIP_END = b"PK\5\6", 22 + 2**16
_JOINED = "it has more after its end, as archives that were joined do; pack its files again"


def _member_name(info: "ZipInfo", encoding: str | None, archive: Archive) -> str:
    if info.flag_bits & _UTF8_FLAG or info.orig_filename.isascii():
        return info.orig_filename
    stored = info.orig_filename.encode("cp437")  # As zipfile decoded it.
    try:
        return stored.decode(encoding or "utf-8")  # macOS writes UTF-8 without the flag.
    except LookupError:
        raise OptionError(
            f"`zip_encoding` '{encoding}' is not an encoding, such as cp932"
        ) from None
    except UnicodeError:
        shown = stored.decode("ascii", "backslashreplace")
        if not (has_image_suffix(shown) or holds_image(ZipEntry(shown, archive, info.filename))):
            return shown
        raise DataError(
            f"the name {shown} is not {encoding or 'UTF-8'}. Give the encoding of the computer "
            f"that made the zip with `zip_encoding`, such as cp850 for Western Europe, cp866 for "
            "Russian, cp932 for Japanese or gbk for Chinese"
        ) from None


def zip_members(root: str, encoding: str | None) -> Iterator[tuple[str, Stored]]:
    """Yield the name and entry of each file."""
    path = Path(root).absolute()
    status = path.stat()
    archive = Archive(str(path), (status.st_ino, status.st_size, status.st_mtime_ns))
    # zipfile reads the last of several archives in a file, and passes over the others.
    start = min((info.header_offset for info in archive.opened().infolist()), default=0)
    with path.open("rb") as file:
        if _ZIP_END in file.read(start - file.seek(max(start - _LONGEST_ZIP_END, 0))):
            raise DataError(_JOINED)
    for member, info in archive.opened().NameToInfo.items():
        if not (name := _member_name(info, encoding, archive).replace("\\", "/")).endswith("/"):
            yield name, ZipEntry(f"{root}/{name}", archive, member)


def _open_tar(root: str) -> "TarFile":
    """Open an archive that must be whole. tarfile takes any bad or missing header for the end."""
    import tarfile

    class Header(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, archive: Any) -> Any:
            try:
                return super().fromtarfile(archive)
            except tarfile.HeaderError as error:
                if not isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                    raise tarfile.ReadError(f"it breaks off at byte {archive.offset:,}") from error
                while rest := archive.fileobj.read(2**20):  # This checks any checksum, too.
                    check_bytes(archive.fileobj.tell(), MAX_UNPACKED_BYTES)
                    if rest.strip(b"\0"):
                        raise DataError(_JOINED) from None
                raise

    return tarfile.open(root, tarinfo=Header)


def tar_members(root: str) -> Iterator[tuple[str, Stored]]:
    """Yield the name and entry of each file.

    A compressed archive can be read only from its start, so its files are copied, end to end, into
    one temporary file. No member's name is ever used as a path.
    """
    places: dict[str, tuple[Unpacked, int, int]] = {}
    links: dict[str, str] = {}
    whole, spool = Unpacked(str(Path(root).absolute()), temporary=False), None
    with ExitStack() as opened:
        archive = opened.enter_context(_open_tar(root))
        is_plain = hasattr(archive.fileobj, "raw")
        for member in archive:
            name = posixpath.normpath(member.name)
            if member.islnk() or member.issym():
                start = posixpath.dirname(name) if member.issym() else ""
                links[name] = posixpath.normpath(posixpath.join(start, member.linkname))
            elif member.isfile() and is_plain and not member.issparse():
                places[name] = whole, member.offset_data, member.size
            elif member.isfile() and (content := archive.extractfile(member)):
                if spool is None:
                    handle, path = tempfile.mkstemp(prefix="patchpool-")
                    spool = Unpacked(path, temporary=True)
                    file = opened.enter_context(os.fdopen(handle, "wb"))
                    when_dropped(spool, Path(path).unlink)
                check_bytes(member.offset_data + member.size, MAX_UNPACKED_BYTES)
                places[name] = spool, file.tell(), member.size
                if member.size <= MAX_FILE_BYTES:  # A larger one is refused if it is ever read.
                    shutil.copyfileobj(content, file)
    for name, target in links.items():
        places[name] = places.get(target, (whole, 0, 0))
    return ((name, SliceEntry(f"{root}/{name}", *place)) for name, place in places.items())
