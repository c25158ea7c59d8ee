"""The images that `label` opens, the labels that come with them, and the table to keep them in."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from patchpool import progress
from patchpool.datasets import read_dataset
from patchpool.datasets.archives import TAR_SUFFIXES
from patchpool.datasets.dataset import ReadOptions
from patchpool.datasets.inner_tables import InnerTables, with_newcomers
from patchpool.datasets.labels import composed
from patchpool.datasets.layout import TOP_FOLDERS, find_splits
from patchpool.datasets.listing import Listed, is_excluded, list_images
from patchpool.datasets.locating import Located, NameIndex, locate_among, locate_on_disk
from patchpool.datasets.manifests import open_manifest, read_columns
from patchpool.datasets.masks import separate_masks
from patchpool.datasets.names import UNANSWERED
from patchpool.datasets.origins import Origins, origins_beside
from patchpool.datasets.tables import Table
from patchpool.errors import DataError, OptionError, PatchPoolError
from patchpool.files import is_within, relative_path
from patchpool.images.formats import TABLE_SUFFIXES
from patchpool.messages import counted, naming, some_of

_CSV_SUFFIXES = (".csv", ".tsv", ".txt")


class Given(NamedTuple):
    """What a data set says of one image. Whatever it does not say is empty."""

    label: str = ""
    group: str = ""
    split: str = ""


@dataclass(frozen=True, eq=False)
class Source:
    """The `files` of the folder, archive or table at `data`, and the `table` for their labels.

    `given` has, by each image's name, what is known without that table. It starts the table.
    """

    data: str
    files: list[Listed]
    table: Path
    options: ReadOptions
    given: dict[str, Given]

    @cached_property
    def class_folders(self) -> list[str]:
        """The folders that gave the labels, if folders did."""
        pairs = [(self.given[file.entry.name].label, file.parts[:-1]) for file in self.files]
        named = all(label in folders for label, folders in pairs if label)
        return sorted({label for label, _ in pairs} - {""}) if named else []

    def locate(self, table: Table, origins: Origins | None) -> Located:
        """Find a table's images as `train` does. Those among the `files` get their entries."""
        if _lies_in(self.table, self.data):
            home = Path(os.path.realpath(self.table.parent))
            place = (*home.relative_to(os.path.realpath(self.data)).parts, self.table.name)
            located = locate_among(table, NameIndex(self.files), place, self.options.path_column)
            return with_newcomers(replace(located, origins=origins), self.files)
        located = locate_on_disk(table, str(self.table), self.options)
        real = cache(os.path.realpath)

        def place_of(name: str) -> str:  # Two links to one file are still two images.
            folder, file = os.path.split(name)
            return composed(f"{real(folder)}/{file}")

        own = {place_of(file.entry.name): file.entry for file in self.files}
        entries = [own.get(place_of(entry.name), entry) for entry in located.entries]
        return replace(located, entries=entries, origins=origins)

    def spelling(self, located: Located | None) -> Callable[[Listed], str]:
        """Choose how to write the paths of new rows: in the way of the rows that are there."""
        index = NameIndex(self.files)

        def shortest(file: Listed) -> str:
            tails = ("/".join(file.parts[at:]) for at in reversed(range(len(file.parts))))
            return next((tail for tail in tails if len(index.candidates(tail)) == 1), file.path)

        def below(folder: str | Path) -> Callable[[Listed], str]:
            return lambda file: composed(
                relative_path(file.entry.name, folder).replace(os.sep, "/")
            )

        ways = [below(self.options.images or self.table.parent), below(os.curdir)]
        files = {file.entry.name: file for file in self.files}
        pairs = zip(located.entries, located.paths, strict=True) if located else ()
        for file, path in ((files[each.name], path) for each, path in pairs if each.name in files):
            if Path(path).is_absolute():
                return lambda file: Path(file.entry.name).absolute().as_posix()
            wanted = os.path.normpath(composed(path))
            return next((way for way in ways if os.path.normpath(way(file)) == wanted), shortest)
        return ways[0]


def open_source(data: str, labels: str | None, reading: dict[str, Any], afresh: bool) -> Source:
    """List `data`, with `read_dataset`'s options. Its own labels are dropped if `afresh`."""
    if reading.get("regression"):
        raise OptionError("The page gives classes, so `regression` does not apply")
    if labels is not None and not labels.lower().endswith(_CSV_SUFFIXES):
        raise OptionError(f"{labels}: `labels` must name a CSV file")
    options, path = ReadOptions(**reading), Path(data)
    with naming(data):
        if not path.exists():
            raise DataError("there is no such file or folder")
        if path.is_dir() or data.lower().endswith((".zip", *TAR_SUFFIXES)):
            files, splits, tables = _in_tree(data, options)
        elif data.lower().endswith(TABLE_SUFFIXES):
            files, splits, tables = _in_table(data, options)
        else:
            raise DataError("labels are kept by file name, so give a folder, an archive or a table")
    table = Path(labels) if labels else _default_table(path, [] if afresh else tables, options)
    is_archive = path.is_file() and not data.lower().endswith(TABLE_SUFFIXES)
    own = replace(options, label_from=None, images=data if is_archive else options.images)
    given = {name: Given(split=split) for name, split in splits.items()}
    # A table of a few corrections among class folders leaves the other labels to the folders.
    may_be_partial = _lies_in(table, data) and not (origins_beside(table) or Origins()).label_column
    if may_be_partial or not table.exists():
        needed = not (afresh or table.exists()) and bool(tables or options.label_from)
        for name, (label, group, split) in _given(data, reading, needed).items():
            if name in given:
                given[name] = Given("" if afresh else label, group, split or splits[name])
    source = Source(data, files, table, own, given)
    if afresh and table.exists():
        progress.note(f"Kept the labels in {table}. For a new table, name one with `labels`.")
    if source.class_folders:
        folders = some_of(source.class_folders)
        progress.note(f"Took the folders {folders} for classes. If they are not, pass `afresh`.")
    return source


def _lies_in(table: Path, data: str) -> bool:
    """Whether the table is among the images, where `train` finds it."""
    return Path(data).is_dir() and is_within(table.parent, data)


def _default_table(data: Path, tables: list[tuple[str, Located]], options: ReadOptions) -> Path:
    if len(tables) == 1 and _is_editable(*tables[0], options):
        return Path(tables[0][0])
    return data / "labels.csv" if data.is_dir() else data.with_name(f"{data.stem}.labels.csv")


_Contents = tuple[list[Listed], dict[str, str], list[tuple[str, Located]]]


def _in_tree(data: str, options: ReadOptions) -> _Contents:
    """Give the images, their splits by the folders, and the tables that label them."""
    listing = list_images(data, options)
    images = listing.images if options.keep_masks else separate_masks(listing.images)[0]
    if masks := len(listing.images) - len(images):
        progress.note(f"Left out {counted(masks, 'mask')}. `keep_masks` takes them for images.")
    layout, splits = find_splits(images, by_pattern=True), dict[str, str]()
    for split, members in layout.splits.items():
        splits |= dict.fromkeys((file.entry.name for file in members), split)
    inner = InnerTables(listing, images, layout, options)
    try:
        used = any(inner.label(split, ()) for split in layout.splits)
    except DataError:  # The table and the folders disagree, which `read_dataset` will say.
        used = True
    tables = [(each.file.entry.name, each.located) for each in inner.found if used]
    files = _with_names_that_fit(images)
    return files, {file.entry.name: splits.get(file.entry.name, "") for file in files}, tables


def _in_table(data: str, options: ReadOptions) -> _Contents:
    located, files = open_manifest(data, options), dict[str, Listed]()
    for path, entry in zip(located.paths, located.entries, strict=True):
        if not is_excluded(parts := tuple(path.split("/")), options.exclude):
            files.setdefault(entry.name, Listed(parts, entry))
    return list(files.values()), dict.fromkeys(files, ""), [(data, located)]


def _with_names_that_fit(files: list[Listed]) -> list[Listed]:
    def fits(path: str) -> bool:
        return "\\" not in path and not any("\ud800" <= each <= "\udfff" for each in path)

    if unfit := [file.path for file in files if not fits(file.path)]:
        count = counted(len(unfit), "image")
        progress.note(f"Left out {count} whose name a CSV cannot hold: {some_of(unfit)}.")
    return [file for file in files if fits(file.path)]


def _is_editable(name: str, located: Located, options: ReadOptions) -> bool:
    """Whether it is a CSV file with its labels in one column."""
    if options.label_from or not located.table.separator or not Path(name).is_file():
        return False
    with suppress(PatchPoolError):  # It is raised again when the table is read.
        return len(read_columns(located, options).used["labels"]) == 1
    return len(located.table.header) > 1


def _given_beside_unanswered(data: str, reading: dict[str, Any]) -> dict[str, Given]:
    """Take a folder such as `unknown`, which `train` asks about, for images that await labels."""
    excluded = tuple(reading.get("exclude") or ())
    folders = Path(data).glob("*/")
    names = [f.name for f in folders if f.name.casefold() in UNANSWERED and f.name not in excluded]
    if not names or reading.get("label_from"):
        return {}
    given = _given(data, reading | {"exclude": (*excluded, *names)}, needed=False)
    if given:
        progress.note(f"Left {some_of(names)} unlabelled. For a class, pass {TOP_FOLDERS}.")
    return given


def _given(data: str, reading: dict[str, Any], needed: bool) -> dict[str, Given]:
    """Read every split as `train` does. A folder need not have labels, unless they are `needed`."""
    try:
        dataset = read_dataset(data, **reading)
    except PatchPoolError as error:
        if partly := _given_beside_unanswered(data, reading):
            return partly
        if needed:
            raise type(error)(f"{error}. To start with no labels, pass `afresh`") from None
        if any(Path(data).glob("[!.]*/")):
            progress.note(f"Found no labels in {error}.")
        return {}
    splits = {"train" if dataset.test else "": dataset}
    for split in ("val", "test") if dataset.test else ():  # With no test split, both give "val".
        with suppress(DataError):
            splits[split] = read_dataset(data, split=split, **reading)
    given: dict[str, Given] = {}
    for split, part in splits.items():
        groups = [""] * len(part.labels) if part.groups is None else part.groups.tolist()
        for name, label, group in zip(part.images.names, part.labels.tolist(), groups, strict=True):
            given.setdefault(name, Given(label, group, split))
    # One folder that holds all the images is no class.
    return given if needed or len({each.label for each in given.values()}) > 1 else {}
