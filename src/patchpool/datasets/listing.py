"""Listing the image files in a folder or a zip, in one order for both."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from patchpool.datasets.labels import composed
from patchpool.errors import DataError
from patchpool.images.entries import Archive, Entry, FileEntry, ZipEntry
from patchpool.messages import some_of

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif"),
    *(".heic", ".heif", ".ppm", ".pgm", ".pbm", ".pnm"),
)
_SYSTEM_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
_UTF8_FLAG = 0x800


class Listed(NamedTuple):
    """A file, with the parts of its path below the root, in composed form."""

    parts: tuple[str, ...]
    entry: Entry


@dataclass(frozen=True)
class Listing:
    """The images under a root, and the paths of the other visible files."""

    images: list[Listed]
    others: list[str]


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def list_images(root: str) -> Listing:
    """List a folder, following links, or a zip. It must hold an image."""
    files = _walk(FileEntry.at(root), (), frozenset()) if Path(root).is_dir() else _members(root)
    listing = Listing([], [])
    for file in sorted(files, key=lambda file: (file.parts, file.entry.name)):
        if has_image_suffix(file.parts[-1]):
            listing.images.append(file)
        else:
            listing.others.append("/".join(file.parts))
    if not listing.images:
        only = f", only {some_of(listing.others)}" if listing.others else ""
        raise DataError(f"it holds no images{only}")
    return listing


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _walk(folder: FileEntry, parts: tuple[str, ...], above: frozenset[str]) -> Iterator[Listed]:
    real = os.path.realpath(folder.path)
    if real in above:  # A link back to a folder that is being listed
        return
    try:
        with os.scandir(folder.path) as scan:
            children = [child for child in scan if not _is_hidden(child.name)]
    except OSError as error:
        raise DataError(f"cannot list {folder.name}: {error.strerror}") from error
    prefix = folder.name.rstrip("/" + os.sep) + os.sep
    for child in children:
        entry = FileEntry(prefix + child.name, child.path)
        child_parts = (*parts, composed(child.name))
        if _is_folder(child):
            yield from _walk(entry, child_parts, above | {real})
        else:
            yield Listed(child_parts, entry)


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # A link to itself, which is reported if it is ever read.
        return False


def _members(root: str) -> Iterator[Listed]:
    path = Path(root).absolute()
    status = path.stat()
    archive = Archive(str(path), (status.st_ino, status.st_size, status.st_mtime_ns))
    for member, info in archive.opened().NameToInfo.items():
        name = member
        if not name.isascii() and not info.flag_bits & _UTF8_FLAG:
            with suppress(UnicodeError):  # macOS writes UTF-8 without the flag that says so.
                name = name.encode("cp437").decode()
        name = name.replace("\\", "/")
        parts = tuple(part for part in composed(name).split("/") if part not in ("", "."))
        if parts and not name.endswith("/") and not any(map(_is_hidden, parts)):
            yield Listed(parts, ZipEntry(f"{root}/{name}", archive, member))
