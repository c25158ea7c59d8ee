"""Writing users' text into files that a spreadsheet may open."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@")


def cell_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    # Some spreadsheets pass over leading tabs and line breaks. Text that only looks guarded is
    # guarded too, or it would lose its own apostrophe when it is read.
    return f"'{text}" if text.lstrip("'").lstrip().startswith(_FORMULA_STARTS) else text


def plain_text(cell: str) -> str:
    """Undo `cell_text`."""
    return cell[1:] if cell[:1] == "'" and cell_text(cell[1:]) == cell else cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Spell rows as CSV, with text kept as text."""
    text = io.StringIO()
    safe = ([cell_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(safe)
    return text.getvalue()
