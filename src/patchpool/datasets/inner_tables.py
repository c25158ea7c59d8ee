"""Tables that lie among the images, and whether they or the folders give the labels."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from patchpool.datasets.columns import GROUP_NAMES, LABEL_NAMES
from patchpool.datasets.dataset import Dataset, Ignored, ReadOptions
from patchpool.datasets.json_tables import read_table
from patchpool.datasets.layout import TOP_FOLDERS, Layout, unwrapped
from patchpool.datasets.listing import Listed, Listing, ignored
from patchpool.datasets.locating import Located, NameIndex, locate_among, masks_among
from patchpool.datasets.manifests import labelled_splits
from patchpool.datasets.names import is_container, last_split, stem, words
from patchpool.datasets.origins import lone_group, origins_name, parse_origins
from patchpool.datasets.tables import Row
from patchpool.errors import DataError, OptionError, PatchPoolError
from patchpool.images.formats import TABLE_SUFFIXES
from patchpool.messages import naming, some_of

_MOST_TABLES = 24  # Of one extension. More are one for each image, as boxes are.
_NOT_LABELS = {"readme", "license", "licence", "submission", "requirements"}

NO_LINE = 0


class _Found(NamedTuple):
    file: Listed
    located: Located


class InnerTables:
    """The tables, in a `listing`, that list some of the `images`.

    One that the labelling page keeps holds a person's latest word, so it outranks any other table
    and the folders.

    `trouble` ends a sentence with why a table that may have been meant cannot be used.
    """

    def __init__(
        self, listing: Listing, images: list[Listed], layout: Layout, options: ReadOptions
    ) -> None:
        self._layout, self._options, self.trouble = layout, options, ""
        self.found, self.used = list[_Found](), list[Listed]()
        self._files = listing.images
        files = [file for file in listing.others if file.parts[-1].lower().endswith(TABLE_SUFFIXES)]
        hidden = {file.parts: file.entry for file in listing.hidden}
        beside = {f.path: hidden.get((*f.parts[:-1], origins_name(f.parts[-1]))) for f in files}
        files = [file for file in files if beside[file.path]] or files
        suffixes, index = Counter(file.parts[-1][-3:] for file in files), NameIndex(images)
        for file in files if options.label_from is None else ():
            name, kept = file.parts[-1], beside[file.path]
            if not kept and (suffixes[name[-3:]] > _MOST_TABLES or _NOT_LABELS & set(words(name))):
                continue
            try:
                with naming(file.path):
                    table = read_table(name, file.entry.content(), options.path_column)
                    located = locate_among(table, index, file.parts, options.path_column)
                    if kept:
                        origins = parse_origins(name, kept.content())
                        located = with_newcomers(replace(located, origins=origins), images)
            except PatchPoolError as error:
                if kept:
                    raise
                self.trouble = self.trouble or f" ({error})"
                continue
            if list(located.table.header[:2]) == ["path", "look0"] and not kept:
                continue  # `embed` wrote it, and its numbers are not labels.
            if len(located.table.header) > 1 and (not options.segment or self._has_masks(located)):
                self.found.append(_Found(file, located))

    def _has_masks(self, located: Located) -> bool:
        table, name = located.table, self._options.label_column
        return bool(table.named(name) if name else set(table.file_columns()) - {located.column})

    def name_labels(self) -> bool:
        """Whether some table has a column that is plainly one of labels."""
        names = (*LABEL_NAMES, self._options.label_column or "label")
        return any(each.located.table.named(*names) for each in self.found)

    def _listing(self, split: str) -> list[_Found]:
        names = {file.entry.name for file in self._layout.splits[split]} if self.found else set()
        return [each for each in self.found if any(e.name in names for e in each.located.entries)]

    def label(self, split: str, classes: Collection[str]) -> bool:
        """Whether tables give a split's labels. For a test split, `classes` are training's."""
        if not (tables := self._listing(split)):
            return False
        kept = (origins := tables[0].located.origins) and origins.label_column
        needs_table = self._options.segment or self._options.tags
        if self.used or self._options.label_column is not None or kept or needs_table:
            return True
        files = self._layout.splits[split]
        folders = {f.entry.name: f.parts[:-1] for f in unwrapped(files, classes)[0]}
        names = {entry.name for each in tables for entry in each.located.entries}
        listed = [file for file in files if file.entry.name in names]
        tops = {folders.get(file.entry.name, ())[:1] for file in listed} - {()}
        if classes:
            return not any(name in classes for (name,) in tops)
        if len({top[:1] for top in folders.values()} - {()}) < 2:
            return True
        if len(listed) < len(files) / 2:
            return False
        in_containers = all(any(map(is_container, file.parts[:-1])) for file in listed)
        if (len(tops) < 2 and in_containers) or all(is_container(name) for (name,) in tops):
            return True
        for each in tables:
            _refuse_contradiction(each, folders)
        return False

    def read(self, split: str, held_out: bool) -> dict[str, Dataset]:
        """Read one split's rows or, if no folders are splits, every split in the tables."""
        tables, members = self._listing(split), self._layout.splits[split]
        own = {file.entry.name for file in members}
        named = [last_split((stem(each.file.parts[-1]),)) for each in tables]
        by_name = not split and "train" in named and len(set(named) - {""}) > 1
        splits: dict[str, Dataset] = {}
        sources, notes = dict[str, str](), list[str]()
        for (file, located), name in zip(tables, named, strict=True):
            if by_name and not name:
                continue
            if split:
                # A row with no file belongs to the split that the table is in, or to training.
                lost = located.missing if (last_split(file.parts) or "train") == split else set()
                names = (entry.name for entry in located.entries)
                located = located.take([at for at, n in enumerate(names) if n in own or n in lost])
            is_test = held_out or (by_name and name != "train")
            try:
                with naming(file.path):
                    find_masks = partial(masks_among, self._files, file.parts)
                    read = labelled_splits(located, self._options, is_test, find_masks)
            except (DataError, OptionError) as error:
                if not by_name or name == "train":
                    raise DataError(str(error)) if held_out and split else error from None
                notes.append(Ignored(f"Ignored {error}."))
                continue
            if split and len(read) > 1:
                raise DataError(
                    f"{file.path} puts images of the {split} folder in several splits. To go by "
                    f"the folders, pass `split_column` none"
                )
            for key, dataset in read.items():
                key = split or key or (name if by_name else "")
                if key in sources or (sources and "" in (key, *sources)):
                    raise DataError(
                        f"both {next(iter(sources.values()))} and {file.path} could give the "
                        f"labels. Give one of them alone, or leave one out with `exclude` "
                        f"'{file.path}'"
                    )
                splits[key], sources[key] = dataset.noting([f"Read {file.path}."]), file.path
            self.used.append(file)
        listed = {e.name for each in tables if each.file in self.used for e in each.located.entries}
        notes += ignored([f for f in members if f.entry.name not in listed], "image", "in no table")
        return {key: dataset.noting(notes) for key, dataset in splits.items()}


def _refuse_contradiction(found: _Found, folders: dict[str, tuple[str, ...]]) -> None:
    """Refuse a column of labels that cuts across the folders, and shares no name with them."""
    table, within = found.located.table, defaultdict(set)
    for column in table.named(*LABEL_NAMES)[:1]:
        for row, entry in zip(table.rows, found.located.entries, strict=True):
            within["".join(folders.get(entry.name, ())[:1])].add(row.cell(column))
        labels = set().union(*within.values()) - {""}
        if labels.isdisjoint(within) and any(len(own - {""}) > 1 for own in within.values()):
            raise DataError(
                f"the classes could be the folders ({some_of(sorted(within))}) or the labels in "
                f"{found.file.path} ({some_of(sorted(labels))}). For the table, pass "
                f"`label_column` '{table.header[column]}'; for the folders, {TOP_FOLDERS}"
            )


def with_newcomers(located: Located, images: list[Listed]) -> Located:
    """Follow class folders that changed after the labelling page made a table from them.

    Rows are dropped for images that have left the folders, and added for those that have come.
    A new row is on `NO_LINE` of the file, and has the usual label of its folder.
    """
    origins, header = located.origins, located.table.header
    if not (origins and origins.folders and origins.label_column in header):
        return located
    column, folders = header.index(str(origins.label_column)), set(origins.folders)
    gone = {path for path in located.missing if not folders.isdisjoint(path.split("/")[:-1])}
    located = located.take([at for at, e in enumerate(located.entries) if e.name not in gone])
    table = located.table
    listed = {e.name: row.cell(column) for e, row in zip(located.entries, table.rows, strict=True)}
    labels, newcomers = defaultdict[str, Counter[str]](Counter), []
    for file in images:
        folder = next((name for name in file.parts[:-1] if name in folders), None)
        if folder and file.entry.name not in listed:
            newcomers.append((file, folder))
        elif folder:
            labels[folder][listed[file.entry.name]] += 1
    rows = []
    for file, folder in newcomers:
        cells = {
            **dict.fromkeys(table.named(*GROUP_NAMES), lone_group(file.path)),
            **dict.fromkeys(table.named("split"), last_split(file.parts[:-1]) or "train"),
            column: max(labels[folder], key=labels[folder].__getitem__, default=folder),
            located.column: file.path,
        }
        rows.append(Row(NO_LINE, [cells.get(at, "") for at in range(len(table.header))]))
    entries = located.entries + [file.entry for file, _ in newcomers]
    return replace(located, table=replace(table, rows=table.rows + rows), entries=entries)
