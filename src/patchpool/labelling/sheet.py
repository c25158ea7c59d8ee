"""The table of labels as `train` reads it: which rows are each image's, and what they say."""

from collections import Counter
from copy import copy
from dataclasses import replace
from typing import Self

from patchpool.datasets.columns import GROUP_NAMES, LABEL_NAMES, split_column
from patchpool.datasets.inner_tables import NO_LINE
from patchpool.datasets.labels import as_names, extract, is_number
from patchpool.datasets.locating import Located
from patchpool.datasets.manifests import read_columns
from patchpool.datasets.names import split_named
from patchpool.datasets.origins import Origins, lone_group, row_key
from patchpool.datasets.tables import Table, parse_table
from patchpool.errors import DataError
from patchpool.labelling.source import Given, Source
from patchpool.labelling.table_text import TableText
from patchpool.spreadsheet import cell_text

_LEFT_OUT = "left out"  # The split of a row that is in none of the table's splits.
_NOT_A_LABEL_TABLE = "it is not a CSV with one column of labels. Name another with `labels`"


class Sheet:
    """One version of the table's `text`. `given` and `keys` go by an image's name.

    They cover the source's images, and any others that have rows. A label that has no row yet, such
    as a class folder's, gets one when the table is first `edited`.
    """

    def __init__(self, source: Source, content: bytes, origins: Origins | None) -> None:
        self._source, self._files = source, {file.entry.name: file for file in source.files}
        self.given, self._paths = dict(source.given), dict[str, str]()
        self._rows, self._split_cells = dict[str, list[int]](), dict[str, str]()
        text = content.decode("utf-8-sig", "replace").strip()
        if origins and origins.label_column and text:  # The table alone has the labels.
            self.given = {name: given._replace(label="") for name, given in self.given.items()}
        if "." in text or len(text.splitlines()) > 1:
            located = self._read(content, origins)
        else:
            located = None
            self._start(content.rstrip(b" ") if text else self._new_header().encode())
        spell = source.spelling(located)
        self._paths |= {n: spell(file) for n, file in self._files.items() if n not in self._paths}
        self.keys = {name: row_key(path) for name, path in self._paths.items()}
        if pattern := source.options.group_from:
            groups = extract(pattern, list(self._paths.values()), "`group_from`", required=False)
            for name, group in zip(self._paths, groups, strict=True):
                self.given[name] = self.given[name]._replace(group=group)

    def _new_header(self) -> str:
        """Name the columns as the flags do, so that the same flags read the new table."""
        options, given = self._source.options, self.given.values()
        titles = [options.path_column or "path", options.label_column or "label"]
        titles += [options.group_column or "group"] * any(each.group for each in given)
        titles += [self._split_title] * any(each.split for each in given)
        return ("\t" if self._source.table.suffix.lower() == ".tsv" else ",").join(titles)

    @property
    def _split_title(self) -> str:
        title = self._source.options.split_column or "none"
        return "split" if title.lower() == "none" else title

    def _start(self, header: bytes) -> None:
        """Take a table with no rows, whose columns only their titles can tell apart."""
        options = self._source.options
        header += b"\n" * (not header.endswith((b"\r", b"\n")))
        # The reader knows a header by the row under it.
        table = replace(parse_table(header + b"a.png", options.path_column), rows=[])
        every = list(range(len(table.header)))
        self._path_column = table.choose_paths(table.named(options.path_column or "path") or every)
        self._group_columns = table.named(options.group_column or GROUP_NAMES[0])
        self._split_columns = table.named(self._split_title)
        taken = [self._path_column, *self._group_columns, *self._split_columns]
        named = table.named(*([options.label_column] if options.label_column else LABEL_NAMES))
        self._keep(header, table, named or [column for column in every if column not in taken])

    def _keep(self, content: bytes, table: Table, label_columns: list[int]) -> None:
        if len(label_columns) != 1 or not table.separator:
            raise DataError(_NOT_A_LABEL_TABLE)
        self.text, self._label_column = TableText(content.decode(), table), label_columns[0]
        self.label_title = table.header[self._label_column]

    def _read(self, content: bytes, origins: Origins | None) -> Located:
        options = self._source.options
        parsed = parse_table(content, options.path_column)
        located = self._source.locate(parsed, origins)
        table, rows = located.table, located.table.rows
        filled = [at for at in range(len(table.header)) if any(row.cell(at) for row in rows)]
        named = table.named(*LABEL_NAMES)
        if named and set(named).isdisjoint(filled):  # The labels are all still to come.
            options = replace(options, label_column=options.label_column or table.header[named[0]])
        columns = read_columns(located, options)
        written = [row for row in rows if row.line != NO_LINE]
        self._keep(content, Table(table.header, written, parsed.separator), columns.used["labels"])
        if (kept := origins and origins.label_column) in table.header and kept != self.label_title:
            raise DataError(
                f"the page keeps its labels in the column '{kept}'. For another, copy the table"
            )

        # New rows fill these columns even if this run's flags, or their one value, leave them idle.
        in_use = [at for at in filled if at != self._label_column]
        groups = columns.used["groups"] or table.named(*GROUP_NAMES)
        self._path_column, self._group_columns = located.column, [c for c in groups if c in in_use]
        found = split_column(table, options.split_column)[0]
        self._split_columns = [column for column in in_use if column == found]
        split_cells = ["".join(map(row.cell, self._split_columns)) for row in rows]
        splits = columns.splits or [split_named(cell)[0] for cell in split_cells]
        for (split, cell), _ in Counter(zip(splits, split_cells, strict=True)).most_common():
            self._split_cells.setdefault(split, cell)
        self._split_cells[""] = self._split_cells.get("train", split_cells[0])

        labels = as_names([own[0] if own else "" for own in columns.labels])
        names = as_names(["".join(map(row.cell, columns.used["groups"])) for row in rows])
        for at, (entry, path) in enumerate(zip(located.entries, located.paths, strict=True)):
            before = self.given.get(entry.name, Given())
            split = splits[at] if columns.splits else before.split
            if columns.splits and not split and (split_cells[at] or labels[at]):
                split = _LEFT_OUT
            if entry.name not in self._paths or not before.label:
                self._paths[entry.name] = path
                self.given[entry.name] = Given(labels[at], names[at], split)
            if rows[at].line != NO_LINE:
                self._rows.setdefault(entry.name, []).append(at)
        return located

    def edited(self, labels: dict[str, str]) -> Self:
        """Give a version in which these images have these labels, or none."""
        new = copy(self)
        new.text, new.given, new._rows = self.text.copy(), dict(self.given), dict(self._rows)
        unwritten = {
            n: own.label for n, own in self.given.items() if own.label and n not in self._rows
        }
        for name, label in (unwritten | labels).items():
            new._put(name, label)
        return new

    def _put(self, name: str, label: str) -> None:
        given, path = self.given[name], self._paths[name]
        if name not in self._rows or (label and not given.label):
            path = cell_text(f"./{path}" if path[0].isspace() else path)
            self._rows[name] = self._rows.get(name) or [self.text.append(self._path_column, path)]
            # Training refuses a labelled row with no group, and leaves out one with no split.
            split = self._split_cells.get(given.split, given.split or "train")
            cells = dict.fromkeys(self._split_columns, split)
            cells |= dict.fromkeys(self._group_columns, given.group or lone_group(self.keys[name]))
            for row in self._rows[name]:
                for column in (at for at in cells if self.text.is_empty(row, at)):
                    self.text.put(row, column, _guarded(cells[column]))
        for row in self._rows[name]:
            self.text.put(row, self._label_column, _guarded(label))
        self.given[name] = given._replace(label=label)


def _guarded(text: str) -> str:
    """A number such as −1 is no formula, and must match the cells that already hold it."""
    return text if is_number(text) else cell_text(text)
