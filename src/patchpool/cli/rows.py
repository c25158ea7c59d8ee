"""Predictions as plain values, as lines of text, as rows of CSV, and as counts."""

import csv as csv_format
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from patchpool.cli.terminal import as_json, printable, show, table_output, with_flags
from patchpool.messages import counted, some_of
from patchpool.spreadsheet import cell_text
from patchpool.table_marks import writing_table
from patchpool.tasks.task import Predictions, Task

Row = dict[str, Any]
Write = Callable[[Iterable[Row]], None]

ANSWERS, GROUPS, OBJECTS = "answers", "groups", "objects"  # The kinds of table.
_OBJECT_COLUMNS = ("path", "object")
_MOST_ANSWERS, _MOST_GROUPS = 20, 200


def prediction_rows(
    task: Task, paths: Sequence[str], found: Predictions, groups: Sequence[str] | None = None
) -> Iterator[Row]:
    """Yield the object that `--json` prints for each image."""
    for at, path in enumerate(paths):
        named = {"path": path} if groups is None else {"path": path, "group": groups[at]}
        if at in found.failures:
            reason = with_flags(found.failures[at].removeprefix(f"{path}: "))
            yield {**named, **task.blank, "error": reason}
        else:
            yield {**named, **task.row(found, at)}


def special_answer(row: Row) -> str | None:
    """Say why an image needs a person, if it does."""
    marks = {
        "unreadable": "error" in row,
        "unfamiliar": row.get("unfamiliar"),
        "unknown": row.get("unknown"),
    }
    return next((name for name, marked in marks.items() if marked), None)


def text_line(task: Task, row: Row) -> str:
    """Word a row for a person."""
    answer = f"error: {row['error']}" if "error" in row else task.line(row)
    group = f" [{row['group']}]" if "group" in row else ""
    return f"{row['path']}{group}: {answer}{', unfamiliar' if row.get('unfamiliar') else ''}"


def _cell(value: str | float | None) -> str:
    if isinstance(value, float):
        return f"{value:.9g}" if abs(value) < 10 else repr(value)  # A target may be 1700000031.25.
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return str(value)
    return "" if value is None else cell_text(printable(value))


@contextmanager
def row_writer(task: Task, json: bool, csv: str | None, grouped: bool) -> Iterator[Write]:
    """Yield a function that writes rows as text, JSON or CSV. A `csv` of "-" is printed."""
    naming = ["path", "group"] if grouped else ["path"]
    if csv is None:
        yield lambda rows: show(*(as_json(row) if json else text_line(task, row) for row in rows))
    elif csv == "-":
        yield _csv_writer(task, naming, table_output())
    else:
        with writing_table(csv, ANSWERS) as file:
            yield _csv_writer(task, naming, file)


def _csv_writer(task: Task, naming: list[str], file: TextIO) -> Write:
    writer = csv_format.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, [*naming, *task.cells(task.blank)]))

    def write(rows: Iterable[Row]) -> None:
        cells = ([*(row[name] for name in naming), *task.cells(row).values()] for row in rows)
        writer.writerows(map(_cell, own) for own in cells)
        file.flush()

    return write


class Tally:
    """An unfamiliar image counts under its answer, and also as unfamiliar."""

    def __init__(self, task: Task) -> None:
        self._task, self.images, self.failed = task, 0, 0
        self._sizes, self._counts = Counter[str](), defaultdict[str, Counter[str]](Counter)
        self._total = Counter[str]()

    def add(self, rows: Iterable[Row]) -> None:
        """Count the next images."""
        for row in rows:
            answers = ["unreadable"] if "error" in row else self._task.answers_in(row)
            answers = answers + ["unfamiliar"] * row.get("unfamiliar", 0)
            self._total.update(answers)
            if "group" in row:
                self._counts[row["group"]].update(answers)
                self._sizes[row["group"]] += 1
            self.images, self.failed = self.images + 1, self.failed + ("error" in row)

    def lines(self) -> list[str]:
        """Word the counts."""
        from patchpool.cli.wording import table  # One image needs no counts, and starts sooner.

        def worded(counts: Counter[str]) -> str:
            return some_of(
                [f"{count:,} {name}" for name, count in counts.most_common()], _MOST_ANSWERS
            )

        rows = [
            (group, counted(size, "image"), worded(self._counts[group]))
            for group, size in sorted(self._sizes.items())
        ]
        rest = [f"  and {counted(len(rows) - _MOST_GROUPS, 'more group')}"] * (
            len(rows) > _MOST_GROUPS
        )
        title = ": ".join(filter(None, (counted(self.images, "image"), worded(self._total)))) + "."
        return [title, *table(rows[:_MOST_GROUPS], "<><"), *rest]


def write_groups(path: str, rows: Iterable[Row]) -> str | None:
    """Write a row of CSV for each group, and return the note that they share."""
    with writing_table(path, GROUPS) as file:
        writer = csv_format.writer(file, lineterminator="\n")
        for at, row in enumerate(rows):
            writer.writerows([map(_cell, row)] * (at == 0) + [map(_cell, row.values())])
    return row["note"]


@contextmanager
def object_writer(
    task: Task, path: str | None
) -> Iterator[Callable[[Sequence[str], Predictions], None]]:
    """Yield a function that writes a row of CSV for each object in some images, given a `path`."""
    if path is None:
        yield lambda names, found: None
        return

    def write(names: Sequence[str], found: Predictions) -> None:
        for at in (at for at in range(len(names)) if at not in found.failures):
            for number, each in enumerate(task.object_rows(found, at), 1):
                values = (float(f"{v:.7g}") if isinstance(v, float) else v for v in each)
                row = (names[at], number, *values)
                writer.writerow(_cell(cell) if isinstance(cell, str) else cell for cell in row)

    with writing_table(path, OBJECTS) as file:
        writer = csv_format.writer(file, lineterminator="\n")
        writer.writerow(_OBJECT_COLUMNS + task.object_columns)
        yield write
