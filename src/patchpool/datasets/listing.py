"""Listing every file in a folder or an archive, in one order for both."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from patchpool.datasets.archives import tar_members, zip_members
from patchpool.datasets.dataset import Ignored, ReadOptions
from patchpool.datasets.labels import composed
from patchpool.errors import DataError
from patchpool.files import is_same_file
from patchpool.images.entries import FileEntry, Stored
from patchpool.images.formats import has_image_suffix, holds_image, may_be_image
from patchpool.messages import counted, some_of

_SYSTEM_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}

Parts = tuple[str, ...]


class Listed(NamedTuple):
    """A file, with the parts of its path below the root, in composed form."""

    parts: Parts
    entry: Stored

    @property
    def path(self) -> str:
        return "/".join(self.parts)


@dataclass(frozen=True)
class Listing:
    """Every file under a root."""

    images: list[Listed] = field(default_factory=list)
    others: list[Listed] = field(default_factory=list)
    hidden: list[Listed] = field(default_factory=list)
    excluded: list[Listed] = field(default_factory=list)
    outputs: list[Listed] = field(default_factory=list)

    def notes(self, used: Sequence[Listed] = ()) -> list[str]:
        """Count the files that are not images, apart from any that were `used`."""
        images, system = list[Listed](), list[Listed]()
        for file in self.hidden:
            names = [part.lower() for part in file.parts]
            is_image = has_image_suffix(names[-1]) and not names[-1].startswith("._")
            (images if is_image and _SYSTEM_NAMES.isdisjoint(names) else system).append(file)
        return [
            *ignored([file for file in self.others if file not in used], "file", "of other types"),
            *ignored(images, "image", "hidden by a dot before its name or its folder's"),
            *ignored(system, "file", "that the system hides"),
            *ignored(self.excluded, "file", "matched by `exclude`"),
            *ignored(self.outputs, "folder", "that this command writes in"),
        ]


def ignored(files: Sequence[Listed], noun: str, why: str) -> list[str]:
    """Word a note on files that are not used, if there are any."""
    shown = [file.path for file in files[:3]] + [""] * (len(files) - 3)
    note = Ignored(f"Ignored {counted(len(files), noun)} {why}: {some_of(shown)}.")
    return [note] if files else []


def list_files(root: str, options: ReadOptions, depth: int | None = None) -> Listing:
    """List a folder, following links, or an archive.

    With a `depth`, this is only a look around: it goes so many folders down, and passes over those
    that are hidden or cannot be listed.
    """
    listing, files = Listing(), list[Listed]()
    if Path(root).is_dir():
        files += _walk(root, depth, listing, options)
    else:
        is_zip = root.lower().endswith(".zip")
        for name, entry in zip_members(root, options.zip_encoding) if is_zip else tar_members(root):
            if parts := tuple(p for p in composed(name).split("/") if p not in ("", ".", "..")):
                own = listing.hidden if any(map(_is_hidden, parts)) else files
                own.append(Listed(parts, entry))
    listing.hidden.sort(key=lambda file: file.parts)
    files.sort(key=lambda file: (file.parts, file.entry.name))
    paths = {file.parts for file in files}
    for file in files:
        if options.exclude and is_excluded(file.parts, options.exclude):
            listing.excluded.append(file)
        elif has_image_suffix(file.parts[-1]) or _is_image_by_content(file, paths):
            listing.images.append(file)
        else:
            listing.others.append(file)
    return listing


def list_images(root: str, options: ReadOptions) -> Listing:
    """List a folder or an archive that must hold an image."""
    if not (listing := list_files(root, options)).images:
        raise DataError(" ".join(["it holds no images.", *listing.notes()]).rstrip("."))
    return listing


def is_excluded(parts: Parts, patterns: Sequence[str]) -> bool:
    """Whether any pattern matches the whole path, or the name of the file or of a folder in it."""
    names = ("/".join(parts), *parts)
    return any(fnmatchcase(name, composed(each).rstrip("/")) for each in patterns for name in names)


def _is_image_by_content(file: Listed, paths: set[Parts]) -> bool:
    """Scanners name images as they like. But `1.tif.ovr` and `1.png~` only go with an image."""
    name = file.parts[-1]
    owner = name[:-1] if name.endswith("~") else name.rpartition(".")[0]
    if "." in owner and (*file.parts[:-1], owner) in paths and not name[-1].isdigit():
        return False
    return may_be_image(name) and holds_image(file.entry)


def _is_hidden(name: str) -> bool:
    """A name such as `.5mm` or `.22` only looks hidden."""
    return (name[0] == "." and not name[1:2].isdigit()) or name.lower() in _SYSTEM_NAMES


def _walk(root: str, depth: int | None, listing: Listing, options: ReadOptions) -> Iterator[Listed]:
    """Yield the files under a folder. What is hidden, and output folders, go into `listing`."""
    waiting: list[tuple[FileEntry, Parts, set[str]]] = [(FileEntry.at(root), (), set())]
    while waiting:
        folder, parts, above = waiting.pop()
        real = os.path.realpath(folder.path)
        if real in above or (depth is not None and len(parts) > depth):
            continue  # A link back to a folder that is being listed, or too far down
        try:
            children = list(os.scandir(folder.path))
        except OSError as error:
            if depth is not None:
                continue
            raise DataError(f"cannot list {folder.name}: {error.strerror}") from error
        prefix = folder.name.rstrip("/" + os.sep) + os.sep
        for child in children:
            entry = FileEntry(prefix + child.name, child.path)
            file = Listed((*parts, composed(child.name)), entry)
            if _is_hidden(child.name):
                listing.hidden.extend(_hidden_files(file, child) if depth is None else [])
            elif not _is_folder(child):
                yield file
            elif any(is_same_file(child.path, each) for each in options.output_folders):
                listing.outputs.append(file)
            else:
                waiting.append((entry, file.parts, above | {real}))


def _hidden_files(top: Listed, child: os.DirEntry[str]) -> list[Listed]:
    """They are only counted, so no link is followed, and no error matters."""
    if not child.is_dir(follow_symlinks=False):
        return [top]
    return [
        Listed((*top.parts, *Path(folder).relative_to(child.path).parts, name), top.entry)
        for folder, _, names in os.walk(child.path)
        for name in names
    ]


def _is_folder(child: os.DirEntry[str]) -> bool:
    try:
        return child.is_dir()
    except OSError:  # A link to itself, which is reported if it is ever read.
        return False
