"""Finding the header, the rows and the column of paths in a CSV file."""

import csv
import io
import re
from dataclasses import dataclass
from typing import NamedTuple

from patchpool.datasets.labels import composed
from patchpool.datasets.listing import has_image_suffix
from patchpool.errors import DataError, OptionError
from patchpool.images.entries import read_file
from patchpool.messages import counted, some_of

_SEPARATORS = ",;\t|"
_PATH_NAMES = ("path", "filepath", "file", "filename", "image", "imagepath", "imagefile", "img")


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """Rows of trimmed cells. A file with no header has columns named 1, 2 and so on."""

    header: list[str]
    rows: list[Row]

    def named(self, *names: str) -> list[int]:
        """Find the columns with any of these names, in any letter case and spacing."""
        keys = set(map(_key, names))
        return [column for column, name in enumerate(self.header) if _key(name) in keys]

    def column(self, name: str, flag: str) -> int:
        """Find the column that an option names."""
        exact = [column for column, title in enumerate(self.header) if title == name]
        columns = exact or self.named(name)
        if len(columns) != 1:
            raise OptionError(
                f"{flag} '{name}' matches {counted(len(columns), 'column')} of {self.titles()}"
            )
        return columns[0]

    def titles(self, columns: list[int] | None = None) -> str:
        names = [self.header[column] for column in columns or range(len(self.header))]
        return some_of([f"'{name}'" for name in names if name], shown=12)

    def values(self, column: int) -> list[str]:
        """Return a column that must have no gaps."""
        if empty := [str(row.line) for row in self.rows if not row.cell(column)]:
            raise DataError(f"column '{self.header[column]}' is empty on line {some_of(empty)}")
        return [row.cells[column] for row in self.rows]

    def path_column(self, name: str | None) -> int:
        """Find the column of paths: the one named, or the one that holds images' names."""
        if name is not None:
            return self.column(name, "`path_column`")
        columns = [
            column
            for column in range(len(self.header))
            if any(has_image_suffix(row.cell(column)) for row in self.rows)
        ]
        likely = [column for column in columns if column in self.named(*_PATH_NAMES)] or columns
        if len(likely) != 1:
            raise DataError(
                f"the paths could be in {self.titles(likely)}; choose with `path_column`"
            )
        return likely[0]


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", composed(name).casefold())


def read_table(path: str, path_column: str | None) -> Table:
    """Read a CSV that lists images, passing over titles and empty rows."""
    try:
        text = read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(
            f"it is not UTF-8 text (byte {error.start}); save it as CSV UTF-8"
        ) from None
    if "\0" in text:
        raise DataError("it is not UTF-8 text (it has zero bytes); save it as CSV UTF-8")
    if not text.strip():
        raise DataError("the file is empty")
    tables, errors = [], []
    for separator in _SEPARATORS:
        try:
            if table := _find_table(_split(text, separator), path_column):
                tables.append(table)
        except DataError as error:
            errors.append(error)
    best = max(tables, key=_plausibility, default=None)
    if errors and (best is None or len(best.header) == 1):
        raise errors[0]
    if best is None:
        raise DataError(
            "no row names an image file, such as cat.jpg, between commas, semicolons or tabs; "
            "if the names have no extension, pass `path_column`"
        )
    if overlong := _overlong(best):
        raise DataError(
            f"line {overlong.line} has more cells than the header; "
            "put quotes around values that hold the separator"
        )
    return best


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows = []
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"line {line} is not valid CSV ({error})") from error
    return rows


def _find_table(rows: list[Row], path_column: str | None) -> Table | None:
    """Split rows into a header and the data, which starts at the first name of an image."""
    start = next((i for i, row in enumerate(rows) if any(map(has_image_suffix, row.cells))), None)
    names = set(map(_key, _PATH_NAMES if path_column is None else [path_column]))
    headers = [i for i, row in enumerate(rows[:start]) if names & set(map(_key, row.cells))]
    if headers and (start is not None or path_column is not None):
        header = headers[-1]
    elif start is None:
        return None
    else:
        # A title is one cell, while a header names at least a path and a label.
        least = min(2, sum(map(bool, rows[start].cells)))
        headers = [i for i in range(start) if sum(map(bool, rows[i].cells)) >= least]
        if not headers:
            return Table([str(n + 1) for n in range(len(rows[start].cells))], rows[start:])
        header = headers[-1]
    titles = rows[header].cells
    body = [row for row in rows[header + 1 :] if row.cells != titles]  # Files joined end to end
    return Table(titles, body) if body else None


def _plausibility(table: Table) -> tuple[bool, int, bool, int]:
    """Rank readings. A wrong separator leaves lines whole, or cuts them in the wrong places."""
    with_image = sum(any(map(has_image_suffix, row.cells)) for row in table.rows)
    return len(table.header) > 1, with_image, not _overlong(table), len(table.header)


def _overlong(table: Table) -> Row | None:
    return next((row for row in table.rows if any(row.cells[len(table.header) :])), None)
