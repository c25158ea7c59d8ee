"""Reading a CSV file of paths, labels and groups as a data set."""

import unicodedata
from pathlib import Path

import numpy as np

from patchpool.datasets.dataset import Dataset
from patchpool.datasets.labels import (
    LabelOptions,
    as_labels,
    as_names,
    class_names,
    composed,
    extract,
    is_number,
)
from patchpool.datasets.listing import has_image_suffix
from patchpool.datasets.tables import Table, read_table
from patchpool.errors import DataError
from patchpool.images.collection import Images, ListedImages
from patchpool.images.entries import FileEntry
from patchpool.messages import counted, some_of

_LABEL_NAMES = ("label", "labels", "class", "classname", "category", "target", "y")
_GROUP_NAMES = ("group", "groups", "groupid")
_INDEX_NAMES = ("", "Unnamed: 0", "index", "id")


def manifest_images(path: str) -> Images:
    """List the images that a CSV names."""
    table = read_table(path, None)
    return _locate(path, _paths(table, table.path_column(None)))[0]


def read_manifest(path: str, options: LabelOptions) -> Dataset:
    """Read a CSV as a data set. Missing files keep their places, and are summarised."""
    if options.label_from is not None:
        options.refuse(["label_column"], "labels taken with `label_from`")
    if options.group_from is not None:
        options.refuse(["group_column"], "groups taken with `group_from`")
    table = read_table(path, options.path_column)
    table, notes = _answered(table)
    columns = {"paths": table.path_column(options.path_column)}
    paths = _paths(table, columns["paths"])

    if options.label_column is not None:
        columns["labels"] = table.column(options.label_column, "`label_column`")
    if options.group_column is not None:
        columns["groups"] = table.column(options.group_column, "`group_column`")
    elif options.group_from is None:
        named = [column for column in table.named(*_GROUP_NAMES) if column not in columns.values()]
        if named and any(row.cell(named[0]) for row in table.rows):
            columns["groups"] = named[0]
    if options.label_from is not None:
        texts = extract(options.label_from, paths, "`label_from`")
    else:
        if "labels" not in columns:
            columns["labels"] = _label_column(table, list(columns.values()), options.regression)
        texts = table.values(columns["labels"])
        for row, text in zip(table.rows, texts, strict=True):
            if "\n" in text or "\r" in text:
                raise DataError(f"the label on line {row.line} spans lines; is a quote left open?")
        texts = texts if options.regression else class_names(texts)
    labels = as_labels(texts, [f"line {row.line}" for row in table.rows], options.regression)
    groups = options.groups_in(paths)
    if "groups" in columns:
        groups = np.array(as_names(table.values(columns["groups"])))

    used = (f"{role} from '{table.header[column]}'" for role, column in columns.items())
    notes.insert(0, f"Took {', '.join(used)}.")
    images, missing = _locate(path, paths)
    if len(missing) == len(paths):
        raise DataError(
            f"none of the files it lists exists ({some_of(missing)}); "
            "paths are relative to the CSV's folder"
        )
    if stray := next((name for name in missing if not has_image_suffix(name)), None):
        line = table.rows[paths.index(stray)].line  # Such as a row of totals
        raise DataError(f"line {line} lists '{stray}', which is not an image file")
    if missing:
        notes.append(f"Missing {counted(len(missing), 'listed file')}: {some_of(missing)}.")
    if not options.regression:
        notes += _case_twins(labels)
    return Dataset(images, labels, groups, notes)


def _answered(table: Table) -> tuple[Table, list[str]]:
    """Leave out the rows of `predict`'s own table that have no answer, and were not given one."""
    labels, marks = table.named("label"), table.named("unknown")
    if not labels or not (marks or table.named("probability", "unfamiliar")):
        return table, []
    # A model may have a class of that name, which `predict` does not mark.
    rows = [
        row
        for row in table.rows
        if row.cell(labels[0]) not in ("unknown", "")
        or (row.cell(labels[0]) and marks and row.cell(marks[0]).lower() == "false")
    ]
    if not rows:
        raise DataError('every label is "unknown" or empty; give some of the images their classes')
    left = counted(len(table.rows) - len(rows), "row")
    note = f'Left out {left} that `patchpool predict` answered as "unknown", or could not read.'
    return Table(table.header, rows), [note] * (len(rows) < len(table.rows))


def _paths(table: Table, column: int) -> list[str]:
    return [path.replace("\\", "/") for path in table.values(column)]


def _label_column(table: Table, taken: list[int], regression: bool) -> int:
    passed = taken + table.named(*_INDEX_NAMES)
    filled = [c for c in range(len(table.header)) if any(row.cell(c) for row in table.rows)]
    free = [column for column in filled if column not in passed]
    named = [column for column in free if column in table.named(*_LABEL_NAMES)]
    numeric = [c for c in free if regression and any(is_number(r.cell(c)) for r in table.rows)]
    likely = named or numeric or free
    if not likely:
        raise DataError(
            f"none of its columns ({table.titles()}) holds labels; "
            "name one with `label_column`, or pass `label_from`"
        )
    if len(likely) > 1:
        raise DataError(
            f"the labels could be in {table.titles(likely)}; choose with `label_column`"
        )
    return likely[0]


def _locate(manifest: str, paths: list[str]) -> tuple[Images, list[str]]:
    """Find each file from the CSV's folder, however its accents are spelled on disk."""
    folder = Path(manifest).parent
    entries, missing = [], []
    for path in paths:
        spellings = dict.fromkeys((path, composed(path), unicodedata.normalize("NFD", path)))
        found = next(filter(_exists, (folder / spelling for spelling in spellings)), None)
        if found is None:
            missing.append(path)
        entries.append(FileEntry.at(str(found or folder / path)))
    return ListedImages(entries), missing


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # Too long, or in a folder that cannot be entered
        return False


def _case_twins(labels: np.ndarray) -> list[str]:
    names = np.unique(labels).tolist()
    folded = [name.casefold() for name in names]
    twins = [name for name in names if folded.count(name.casefold()) > 1]
    note = f"Kept labels that differ only in letter case as separate classes: {some_of(twins, 6)}."
    return [note] if twins else []
