"""Finding the header, the rows and the column of paths in a table."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

from patchpool.datasets.labels import composed
from patchpool.datasets.names import mentions_masks
from patchpool.errors import DataError, OptionError
from patchpool.images.formats import MAX_FILE_BYTES, has_image_suffix
from patchpool.messages import counted, some_of
from patchpool.spreadsheet import plain_text

_SEPARATORS = ",;\t|"
_PATH_NAMES = ("path", "filepath", "file", "filename", "image", "imagepath", "imagefile", "img")
_ID_NAMES = ("imageid", "imagename", "idcode", "name", "id")
_HEAD = 2**20  # Characters, in which the separator must occur.
_SAMPLED = 2000  # Rows that are enough to tell what a column holds.


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Table:
    """Rows of trimmed cells. A file with no header has columns named 1, 2 and so on.

    Only a table that was read from CSV has a `separator`.
    """

    header: list[str]
    rows: list[Row]
    separator: str = ""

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

    def paths(self, column: int) -> list[str]:
        """Return a column of paths, with forward slashes."""
        return [plain_text(path).replace("\\", "/") for path in self.values(column)]

    def path_column(self, name: str | None) -> int | None:
        """Find the column of paths: the one named, or the one that holds images' names, if any."""
        if name is not None:
            return self.column(name, "`path_column`")
        columns = self.file_columns()
        return self.choose_paths(columns) if columns else None

    def file_columns(self) -> list[int]:
        """Find the columns that hold names of image files."""
        return [
            column
            for column in range(len(self.header))
            if any(_names_image(row.cell(column)) for row in self.rows[:_SAMPLED])
        ]

    def like_masks(self, columns: list[int]) -> list[int]:
        """Pick the columns whose titles, or else whose first paths, speak of masks."""
        titled = [column for column in columns if mentions_masks(self.header[column])]
        return titled or [c for c in columns if self.rows and mentions_masks(self.rows[0].cell(c))]

    def choose_paths(self, columns: list[int]) -> int:
        """Choose among columns that could hold the paths, by their names."""
        for names in (_PATH_NAMES, _ID_NAMES[:-1], _ID_NAMES):
            if likely := [column for column in columns if column in self.named(*names)]:
                break
        unlike_masks = [column for column in columns if column not in self.like_masks(columns)]
        if len(likely := likely or unlike_masks or columns) != 1:
            raise DataError(
                f"the paths could be in {self.titles(likely)}; choose with `path_column`"
            )
        return likely[0]


def _names_image(cell: str) -> bool:
    return has_image_suffix(cell.partition("?")[0] if "://" in cell and "?d=" not in cell else cell)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]", "", composed(name).casefold())


def parse_table(content: bytes, path_column: str | None) -> Table:
    """Read CSV or a list separated by spaces, passing over titles and empty rows."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(
            f"it is not UTF-8 text (byte {error.start}); save it as CSV UTF-8"
        ) from None
    if "\0" in text:
        raise DataError("it is not UTF-8 text (it has zero bytes); save it as CSV UTF-8")
    if not text.strip():
        raise DataError("the file is empty")
    tables, errors = [], []
    for separator in [each for each in _SEPARATORS if each in text[:_HEAD]] or ",":
        try:
            if table := _find_table(_split(text, separator), path_column):
                tables.append(replace(table, separator=separator))
        except DataError as error:
            errors.append(error)
    best = max(tables, key=_plausibility, default=None)
    if errors and (best is None or len(best.header) == 1):
        raise errors[0]
    if best is None or not _plausibility(best)[0] or _holds_pairs(best):
        spaced = _find_table(_split_at_spaces(text), path_column)
        best = max(filter(None, (best, spaced)), key=lambda t: _plausibility(t)[:2], default=None)
    if best is None:
        raise DataError("no row names an image file, such as cat.jpg, or an image's id")
    if overlong := _overlong(best):
        raise DataError(
            f"line {overlong.line} has more cells than the header; "
            "put quotes around values that hold the separator"
        )
    return best


def _holds_pairs(table: Table) -> bool:
    """Whether its one column has two files to a cell, as in `7.jpg 7.png`."""
    return len(table.header) == 1 and sum(map(_names_image, table.rows[0].cell(0).split())) > 1


def _split(text: str, separator: str) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True
    )
    rows = []
    line = 1
    # The limit is the whole process's, and a column of outlines passes its default.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"line {line} is not valid CSV ({error})") from error
    return rows


def _split_at_spaces(text: str) -> list[Row]:
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)
    rows = [Row(number, cells) for number, line in lines if (cells := line.split())]
    ends = [next((at for at, cell in enumerate(r.cells) if _names_image(cell)), 0) for r in rows]
    if len(set(ends[1:])) < 2:
        return rows
    return [  # Some names hold spaces themselves.
        Row(line, [" ".join(cells[: end + 1]), *cells[end + 1 :]])
        for (line, cells), end in zip(rows, ends, strict=True)
    ]


def _find_table(rows: list[Row], path_column: str | None) -> Table | None:
    """Split rows into a header and the data, which starts at the first name of an image."""
    start = next((i for i, row in enumerate(rows) if any(map(_names_image, row.cells))), None)
    names = set(map(_key, _PATH_NAMES if path_column is None else [path_column]))
    headers = [i for i, row in enumerate(rows[:start]) if names & set(map(_key, row.cells))]
    if headers:
        header = headers[-1 if start is not None else 0]
    elif not rows:
        return None
    elif start is None:  # The images have ids. A title is shorter than most rows.
        widths = [sum(map(bool, row.cells)) for row in rows[:_SAMPLED]]
        usual = Counter(widths).most_common(1)[0][0]
        header = next(
            at
            for at, width in enumerate(widths)
            if width >= usual or (width > 1 and not rows[at].cells[0])
        )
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


def _plausibility(table: Table) -> tuple[bool, bool, int, bool, int]:
    """Rank readings. A wrong separator leaves lines whole, or cuts them in the wrong places."""
    with_image = sum(any(map(_names_image, row.cells)) for row in table.rows[:_SAMPLED])
    width = len(table.header)
    return with_image > 0, width > 1, with_image, not _overlong(table), width


def _overlong(table: Table) -> Row | None:
    return next((row for row in table.rows if any(row.cells[len(table.header) :])), None)
