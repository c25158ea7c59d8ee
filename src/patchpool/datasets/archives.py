"""The members of zip and tar archives."""

import os
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from patchpool.errors import DataError, OptionError
from patchpool.files import when_dropped
from patchpool.images.entries import Archive, SliceEntry, Stored, Unpacked, ZipEntry
from patchpool.images.formats import has_image_suffix
from patchpool.images.limits import MAX_FILE_BYTES, MAX_UNPACKED_BYTES, check_bytes

if TYPE_CHECKING:
    from zipfile import ZipInfo

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_UTF8_FLAG = 0x800


def _member_name(info: "ZipInfo", encoding: str | None) -> str:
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
        if not has_image_suffix(shown):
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
    for member, info in archive.opened().NameToInfo.items():
        if not (name := _member_name(info, encoding).replace("\\", "/")).endswith("/"):
            yield name, ZipEntry(f"{root}/{name}", archive, member)


def tar_members(root: str) -> Iterator[tuple[str, Stored]]:
    """Yield the name and entry of each file.

    A compressed archive can be read only from its start, so its files are copied, end to end, into
    one temporary file. No member's name is ever used as a path.
    """
    import tarfile

    places: dict[str, tuple[Unpacked, int, int]] = {}
    links: dict[str, str] = {}
    whole, spool = Unpacked(str(Path(root).absolute()), temporary=False), None
    with ExitStack() as opened:
        archive = opened.enter_context(tarfile.open(root))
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
                    spool, file = (
                        Unpacked(path, True),
                        opened.enter_context(os.fdopen(handle, "wb")),
                    )
                    when_dropped(spool, Path(path).unlink)
                check_bytes(member.offset_data + member.size, MAX_UNPACKED_BYTES)
                places[name] = spool, file.tell(), member.size
                if member.size <= MAX_FILE_BYTES:  # A larger one is refused if it is ever read.
                    shutil.copyfileobj(content, file)
    for name, target in links.items():
        places[name] = places.get(target, (whole, 0, 0))
    return ((name, SliceEntry(f"{root}/{name}", *place)) for name, place in places.items())
