"""Changing cells of a CSV file, and adding rows to it, while every other byte stays as it is."""

import io
import re
from copy import copy
from itertools import pairwise
from typing import Self

from patchpool.datasets.tables import Table

_NEEDS_QUOTES = re.compile(r'[,;\t|"\r\n]')


class TableText:
    """The text that `table` was parsed from. Rows are numbered as the table's are."""

    def __init__(self, text: str, table: Table) -> None:
        self._mark = "\ufeff" * text.startswith("\ufeff")
        lines = list(io.StringIO(text.removeprefix(self._mark), newline=""))
        starts = [0, *(row.line - 1 for row in table.rows), len(lines)]
        # What comes before the first row, and then each row with any empty lines after it.
        self._head, *self._rows = ("".join(lines[start:end]) for start, end in pairwise(starts))
        self._separator, self._width = table.separator, len(table.header)
        self._cell = re.compile(f'( *)("(?:[^"]|"")*"|[^{re.escape(table.separator)}\\r\\n]*)')
        self._had_quotes: dict[tuple[int, int], bool] = {}
        self._newline = (re.search(r"\r\n?|\n", text) or "\n")[0]

    def __str__(self) -> str:
        return self._mark + self._head + "".join(self._rows)

    def copy(self) -> Self:
        """Give a copy that can be changed on its own."""
        other = copy(self)
        other._rows = list(self._rows)
        return other

    def _find(self, row: int, column: int) -> tuple[re.Match[str], int]:
        """Match a cell, or else the last of a short row. Also count the cells that it lacks."""
        text, start = self._rows[row], 0
        while True:
            cell = self._cell.match(text, start)
            assert cell is not None  # The pattern matches nothing, too.
            if not column or not text.startswith(self._separator, cell.end()):
                return cell, column
            start, column = cell.end() + 1, column - 1

    def is_empty(self, row: int, column: int) -> bool:
        """Whether a cell holds nothing."""
        cell, lacking = self._find(row, column)
        return bool(lacking) or not cell[2].strip('" \t')

    def put(self, row: int, column: int, value: str) -> None:
        """Replace a cell, keeping any quotes that it came with, and any spaces around it."""
        text, (cell, lacking) = self._rows[row], self._find(row, column)
        if lacking:
            start, end = cell.end(), cell.end()
            written = self._separator * lacking + _quoted(value)
        else:
            start, end = cell.start(2), cell.start(2) + len(cell[2].rstrip())
            had_quotes = self._had_quotes.setdefault((row, column), cell[2].startswith('"'))
            written = _quoted(value, always=had_quotes)
            end = cell.end() if written.startswith('"') else end  # Nothing may follow a quote.
        self._rows[row] = text[:start] + written + text[end:]

    def append(self, column: int, value: str) -> int:
        """Add a row that is empty but for one cell, and give its number."""
        if self._rows and not self._rows[-1].endswith(("\r", "\n")):
            self._rows[-1] += self._newline
        values = (_quoted(value) if at == column else "" for at in range(self._width))
        self._rows.append(self._separator.join(values) + self._newline)
        return len(self._rows) - 1


def _quoted(value: str, *, always: bool = False) -> str:
    return '"' + value.replace('"', '""') + '"' if always or _NEEDS_QUOTES.search(value) else value
