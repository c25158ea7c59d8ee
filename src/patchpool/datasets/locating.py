"""Finding the files that a table lists: where it says, or else nearby, by their names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from patchpool.datasets.columns import split_column
from patchpool.datasets.dataset import ReadOptions
from patchpool.datasets.labels import composed
from patchpool.datasets.listing import Listed, Parts, ignored, list_files
from patchpool.datasets.masks import separate_masks
from patchpool.datasets.names import is_container, last_split, stem
from patchpool.datasets.origins import Origins
from patchpool.datasets.tables import Row, Table
from patchpool.errors import DataError, OptionError
from patchpool.files import relative_path
from patchpool.images.entries import FileEntry, Stored
from patchpool.images.formats import has_image_suffix
from patchpool.messages import some_of

_SAMPLED, _NEARBY_DEPTH, _MATCHED_PARTS = 200, 4, 4
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts one before an uploaded name.
_CORRECTED_ENDINGS = (".png", ".tif", "_mask.png", "_mask.tif")
_ADVICE = "name the folder that holds them with `images`"


@dataclass(frozen=True)
class Located:
    """A table, its `column` of paths and each row's file. Those named in `missing` do not exist.

    Only a table that the labelling page keeps has `origins`.
    """

    table: Table
    column: int
    entries: list[Stored]
    missing: set[str]
    notes: list[str]
    origins: Origins | None = None

    @property
    def paths(self) -> list[str]:
        return self.table.paths(self.column)

    def take(self, rows: list[int]) -> "Located":
        """Select rows."""
        table = Table(self.table.header, [self.table.rows[at] for at in rows])
        return replace(self, table=table, entries=[self.entries[at] for at in rows])


def _plain(name: str) -> str:
    """A name without its extension, and without the zeros that a spreadsheet drops from an id."""
    name = stem(name) if has_image_suffix(name) else name
    return name.lstrip("0") if name.isdigit() else name


class NameIndex:
    """Images, to be looked up by the end of a path."""

    def __init__(self, files: list[Listed]) -> None:
        @cache
        def by_ending(length: int) -> dict[Parts, list[Listed]]:
            index = defaultdict(list)
            for parts, entry in files:
                # A table may give a scanner's name, such as `7.svs`, with its extension or without.
                name = parts[-1]
                for own in {_plain(name), _plain(name if has_image_suffix(name) else stem(name))}:
                    index[(*parts[-length:-1], own)].append(Listed(parts, entry))
            return index

        self._by_ending = by_ending
        self._folders = {name for file in files for name in file.parts[-2:-1]}

    def candidates(self, path: str) -> list[Listed]:
        """The images that share the longest ending with a path, an id or a server's address."""
        address = re.sub(r"\?d=", "/", path).partition("?")[0]
        for text in dict.fromkeys((path, unquote(address))):
            *folders, name = composed(text).split("/")[-_MATCHED_PARTS:]
            # If `cat/` is here but `cat/1.png` is gone, `dog/1.png` is another image.
            anywhere = self._folders.isdisjoint(f for f in folders[-1:] if not is_container(f))
            for own in dict.fromkeys((name, _UPLOAD_PREFIX.sub("", name))):
                for start in range(len(folders) + anywhere):
                    ending = (*folders[start:], _plain(own))
                    if found := self._by_ending(len(ending)).get(ending):
                        return [file for file in found if file.parts[-1] == own] or found
        return []


def _best(path: str, candidates: list[Listed], table: Parts, split: str) -> Listed | None:
    """Choose among images of one name, by their splits and their nearness to the table."""
    split = last_split(tuple(path.split("/")[-3:-1])) or split
    home, pairs = table[:-1], []
    for file in candidates:
        folders = file.parts[:-1]
        own, below = last_split(folders), folders[: len(home)] == home
        # A validation table may list images in the training folder, but a test image is not one.
        if {split, own} != {"train", "test"} or (len(candidates) == 1 and split == "test"):
            beside = below and "/".join(file.parts[len(home) :]) == path
            pairs.append(((beside, own == split, stem(table[-1]) in folders, below), file))
    best = [file for rank, file in pairs if rank == max(rank for rank, _ in pairs)]
    if len(best) > 1:
        raise DataError(f"'{path}' could be {best[0].path} or {best[1].path}; {_ADVICE}")
    return best[0] if best else None


def _column_of_ids(table: Table, index: NameIndex) -> tuple[Table, int]:
    """Find the column whose values name the most images."""
    rows = table.rows[:: len(table.rows) // _SAMPLED + 1]
    hits = [
        sum(bool(index.candidates(text)) for text in {row.cell(column) for row in rows} - {""})
        for column in range(len(table.header))
    ]
    if not max(hits):
        raise DataError(
            f"none of its columns ({table.titles()}) names an image that is nearby; {_ADVICE}"
        )
    best = [column for column, count in enumerate(hits) if count > max(hits) / 2]
    column = table.choose_paths(best)
    if index.candidates(table.header[column]):  # The first row was no header.
        numbers = [str(number + 1) for number in range(len(table.header))]
        table = Table(numbers, [Row(table.rows[0].line - 1, table.header), *table.rows])
    return table, column


def locate_among(table: Table, index: NameIndex, place: Parts, path_column: str | None) -> Located:
    """Match the rows of the table at `place` with listed images."""
    if (column := table.path_column(path_column)) is None:
        table, column = _column_of_ids(table, index)
    paths, own_split = table.paths(column), last_split((*place[:-1], stem(place[-1])))
    splits = [own_split] * len(paths)
    with suppress(DataError):  # It is raised again if the table's splits are needed.
        splits = split_column(table, None)[1] or splits
    entries, missing, claims = list[Stored](), set(), dict[str, str]()
    for path, split in zip(paths, splits, strict=True):
        found = index.candidates(path)
        file = found[0] if len(found) == 1 and not split else _best(path, found, place, split)
        if file is None:
            missing.add(path)
        elif claims.setdefault(file.entry.name, path) != path:
            other = claims[file.entry.name]
            raise DataError(f"both '{other}' and '{path}' could be {file.path}; {_ADVICE}")
        entries.append(file.entry if file else FileEntry(path, ""))
    if not claims:
        raise DataError(
            f"none of the files it lists exists ({some_of(paths)}); paths are relative to the "
            f"table's folder, unless you {_ADVICE}"
        )
    return Located(table, column, entries, missing, [])


def _existing(folder: Path, path: str) -> Path | None:
    """Find a file, however its accents are spelled on disk."""
    spellings = dict.fromkeys((path, composed(path), unicodedata.normalize("NFD", path)))
    # Unlike Path's method, this raises nothing for a name that is too long.
    return next((at for each in spellings if os.path.isfile(at := folder / each)), None)  # noqa: PTH113


def _nearby(table: Path, options: ReadOptions) -> tuple[list[Listed], Parts]:
    """List the images in the table's folder and in any `images` beside that, with its own place."""
    if options.images is not None:
        return list_files(options.images, options).images, (table.name,)
    home = table.parent.resolve()

    def images_in(folder: str, name: str) -> list[Listed]:
        found = list_files(folder, options, _NEARBY_DEPTH).images
        return [Listed((name, *parts), entry) for parts, entry in found]

    files = images_in(str(table.parent), home.name)
    for folder in () if files else sorted(home.parent.glob("*/")):
        if is_container(folder.name) or folder.name == table.stem:
            files += images_in(relative_path(folder), folder.name)
    return files, (home.name, table.name)


def masks_among(files: list[Listed], place: Parts, images: Located, column: int) -> Located:
    """Match a `column` of the table at `place` with those `files` that are not its images."""
    used = {Path(entry.name).absolute() for entry in images.entries}
    homes = {path.parent for path in used}
    paths = [Path(file.entry.name).absolute() for file in files]
    # Of two files with one name, the one among the images is an image that no row here lists.
    apart = {path.name for path in paths if path.parent not in homes}
    others = [
        file
        for file, path in zip(files, paths, strict=True)
        if path not in used and not (path.parent in homes and path.name in apart)
    ]
    # The painting page adds this ending to a corrected mask whose name would be its image's.
    stems = {stem(file.parts[-1]) for file in others}
    for (*folders, name), entry in list(others):
        former = stem(name).removesuffix("_mask")
        if former not in stems and Path(entry.name).absolute().parent in homes:
            others.append(Listed((*folders, former), entry))
    return locate_among(images.table, NameIndex(others), place, images.table.header[column])


def masks_on_disk(name: str, options: ReadOptions, images: Located, column: int) -> Located:
    """Find the files in a `column` of masks, in the table at `name`."""
    home = Path(name).parent
    folders = [home, Path(), *([Path(options.images)] if options.images else [])]
    used = {Path(entry.name).absolute() for entry in images.entries}

    def existing_mask(folder: Path, path: str) -> Path | None:
        """The painting page saves a corrected mask in its own format."""
        others = (_existing(folder, stem(path) + end) for end in _CORRECTED_ENDINGS)
        corrected = (at for at in others if at and at.absolute() not in used)
        return _existing(folder, path) or next(corrected, None)

    found = _at_their_paths(images.table, column, folders, existing_mask)
    # A bare name may be both an image's and its mask's, in different folders.
    if found and found.entries[0] != images.entries[0]:
        return found
    files = list_files(str(home), options, _NEARBY_DEPTH).images
    return masks_among(files, (Path(name).name,), images, column)


def _at_their_paths(
    table: Table,
    column: int,
    folders: list[Path],
    find: Callable[[Path, str], Path | None] = _existing,
) -> Located | None:
    """Follow a column's paths from whichever folder has most of them, if any has one."""
    paths = table.paths(column)
    sample = paths[:: len(paths) // _SAMPLED + 1]
    hits = [sum(bool(find(folder, path)) for path in sample) for folder in folders]
    if not max(hits):
        return None
    folder = folders[hits.index(max(hits))]
    found = [find(folder, path) for path in paths]
    places = (at or folder / path for at, path in zip(found, paths, strict=True))
    entries: list[Stored] = [FileEntry.at(str(at)) for at in places]
    missing = {entry.name for entry, at in zip(entries, found, strict=True) if not at}
    return Located(table, column, entries, missing, [])


def locate_on_disk(table: Table, name: str, options: ReadOptions) -> Located:
    """Find the files of the table at `name`. Missing ones keep their places."""
    if options.images is not None and not Path(options.images).exists():
        raise OptionError(f"`images` names {options.images}, which does not exist")
    # `predict` writes paths as they were typed, so from the working folder.
    folders = [Path(options.images)] if options.images else [Path(name).parent, Path()]
    column = table.path_column(options.path_column)
    if column is None:  # A scanner's files show by no extension, but a path to one exists.
        firsts = [cell.replace("\\", "/") for cell in table.rows[0].cells[: len(table.header)]]
        own = [at for at, cell in enumerate(firsts) if any(_existing(f, cell) for f in folders)]
        is_titled = own and not any(_existing(f, table.header[own[0]]) for f in folders)
        column = table.choose_paths(own) if is_titled else None
    if column is not None and (found := _at_their_paths(table, column, folders)):
        return found
    files, place = _nearby(Path(name), options)
    images = files if options.keep_masks or not files else separate_masks(files)[0]
    located = locate_among(table, NameIndex(images), place, options.path_column)
    names = {entry.name for entry in located.entries}
    folders_used = sorted({os.path.dirname(each) + os.sep for each in names - located.missing})  # noqa: PTH120
    notes = [f"Found the images by their names, in {some_of(folders_used)}"]
    unlisted = [
        file for file in (images if options.segment else files) if file.entry.name not in names
    ]
    return replace(located, notes=notes + ignored(unlisted, "image", "that it does not list"))
