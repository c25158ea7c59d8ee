"""Reading a table of paths, labels, groups and splits as a data set."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchpool.datasets.columns import (
    GROUP_NAMES,
    find_labels,
    is_many,
    likely_groups,
    split_column,
)
from patchpool.datasets.dataset import Dataset, join_splits
from patchpool.datasets.json_tables import read_table
from patchpool.datasets.labels import as_labels, as_names, class_names, extract
from patchpool.datasets.listing import is_excluded
from patchpool.datasets.locating import Located, locate_on_disk
from patchpool.datasets.options import ReadOptions
from patchpool.datasets.origins import origins_beside
from patchpool.datasets.tables import Table
from patchpool.errors import DataError
from patchpool.images.collection import Images, ListedImages
from patchpool.images.entries import read_file
from patchpool.images.formats import has_image_suffix
from patchpool.messages import counted, some_of


class Columns(NamedTuple):
    """Each row's labels and split, the columns that were `used` for each role, and notes."""

    labels: list[list[str]]
    splits: list[str]
    used: dict[str, list[int]]
    notes: list[str]


def _located(path: str, options: ReadOptions) -> Located:
    table = read_table(Path(path).name, read_file(path), options.path_column)
    return locate_on_disk(table, path, options)


def manifest_images(path: str, options: ReadOptions) -> tuple[Images, list[str]]:
    """List the images that a table names, with notes on how they were found."""
    located = _located(path, options)
    return ListedImages(located.entries), located.notes


def manifest_groups(path: str, options: ReadOptions) -> list[str]:
    """List each row's group, or nothing if the table has no groups."""
    table, name = (
        read_table(Path(path).name, read_file(path), options.path_column),
        options.group_column,
    )
    columns = (
        table.named(*GROUP_NAMES)[:1] if name is None else [table.column(name, "`group_column`")]
    )
    return [row.cell(column) or "no group" for column in columns for row in table.rows]


def read_manifest(path: str, split: str | None, options: ReadOptions) -> Dataset:
    """Read a table as a data set. Missing files keep their places, and are summarised."""
    located = replace(_located(path, options), origins=origins_beside(Path(path)))
    splits = labelled_splits(located, options, held_out=split == "test")
    return join_splits(splits, split).noting(located.notes)


def labelled_splits(located: Located, options: ReadOptions, held_out: bool) -> dict[str, Dataset]:
    """Read the rows that have labels, by their splits. With no splits, the key is ""."""
    if options.label_from is not None:
        options.refuse(["label_column"], "labels taken with `label_from`")
    if options.group_from is not None:
        options.refuse(["group_column"], "groups taken with `group_from`")
    table, paths = located.table, located.paths
    labels, splits, used, notes = read_columns(located, options)
    reasons: dict[str, list[int]] = defaultdict(list)
    members: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for at, (path, own) in enumerate(zip(paths, labels, strict=True)):
        if options.exclude and is_excluded(tuple(path.split("/")), options.exclude):
            reasons["matched by `exclude`"].append(at)
        elif not own:
            reasons["with no label"].append(at)
        elif splits and not splits[at]:
            reasons["in none of the splits"].append(at)
        else:
            members[splits[at] if splits else ""] += [(at, label) for label in own]
    if not members:
        raise DataError("no row has a label; give some of the images their classes")
    for why, rows in reasons.items():
        shown = some_of([paths[at] for at in rows])
        notes.append(f"Left out {counted(len(rows), 'row')} {why}: {shown}.")
    notes += _missing(located, [at for own in members.values() for at, _ in own])

    datasets = {}
    for split, pairs in members.items():
        rows, texts = [at for at, _ in pairs], [label for _, label in pairs]
        own_table, own_paths = (
            Table(table.header, [table.rows[at] for at in rows]),
            [paths[at] for at in rows],
        )
        texts = texts if options.regression or options.label_from else class_names(texts)
        places = [f"line {row.line}" for row in own_table.rows]
        _check_labels(texts, [located.entries[at].name for at in rows], places)
        values = as_labels(texts, places, options.regression)
        groups, remarks = options.groups_in(own_paths, held_out or split in ("val", "test"))
        for column in used["groups"]:
            groups = np.array(as_names(own_table.values(column)))
        remarks += [] if options.regression else _case_twins(values)
        images = ListedImages(located.entries[at] for at in rows)
        verified = None
        is_kept = located.origins and located.origins.describes(
            table.header, used.get("labels", [])
        )
        if (
            is_kept
            and located.origins
            and options.label_from is None
            and split not in ("val", "test")
        ):
            verified, origin_notes = located.origins.verified(own_paths, as_names(texts))
            remarks += origin_notes
        datasets[split] = Dataset(images, values, groups, notes + remarks, verified=verified)
    return datasets


def read_columns(located: Located, options: ReadOptions) -> Columns:
    """Choose the columns of labels, groups and splits."""
    kept = located.origins.label_column if located.origins else None
    if options.label_column is None and kept in located.table.header:  # It may have been renamed.
        options = replace(options, label_column=kept)
    table, columns = located.table, {"paths": [located.column]}
    found, splits = split_column(table, options.split_column)
    is_label = options.label_column and found == table.column(
        options.label_column, "`label_column`"
    )
    splits, taken = (
        ([], [located.column]) if found is None or is_label else (splits, [located.column, found])
    )
    group = None
    if options.group_column is not None:
        group = table.column(options.group_column, "`group_column`")
    elif options.group_from is None and (options.label_column or "").lower() not in GROUP_NAMES:
        filled = (c for c in table.named(*GROUP_NAMES) if any(row.cell(c) for row in table.rows))
        group = next((column for column in filled if column not in taken), None)
    taken += [] if group is None else [group]
    if options.label_from is not None:
        labels = [[text] for text in extract(options.label_from, located.paths, "`label_from`")]
    else:
        columns["labels"], labels = find_labels(table, taken, options)
    columns |= {"groups": taken[-1:] * (group is not None), "splits": taken[1:2] * bool(splits)}
    used = (
        f"{role} from {table.titles(own) or 'its first column'}"
        for role, own in columns.items()
        if own
    )
    notes = [f"Took {', '.join(used)}."]
    if group is None and options.group_from is None:
        for column in likely_groups(table, taken + columns.get("labels", []))[:1]:
            notes.append(
                f"If images with the same '{table.header[column]}' show one subject, pass "
                f"`group_column` '{table.header[column]}', or the estimate will be too high."
            )
    labels = [
        [] if own and _is_unanswered(table, at, own[0]) else own for at, own in enumerate(labels)
    ]
    return Columns(labels, splits, columns, notes)


def _is_unanswered(table: Table, at: int, label: str) -> bool:
    """Spot a row of `predict`'s own table that has no answer, and was not given one."""
    if label != "unknown":
        return False
    if marks := table.named(
        "unknown"
    ):  # A model may have a class of that name, which is not marked.
        return table.rows[at].cell(marks[0]).lower() != "false"
    return bool(table.named("probability", "unfamiliar"))


def _missing(located: Located, rows: list[int]) -> list[str]:
    paths = located.paths
    lost = [at for at in rows if located.entries[at].name in located.missing]
    if lost and any(map(has_image_suffix, paths)):
        for at in (at for at in lost if not has_image_suffix(paths[at])):  # Such as a row of totals
            line = located.table.rows[at].line
            raise DataError(f"line {line} lists '{paths[at]}', which is not an image file")
    names = [paths[at] for at in lost]
    return [f"Missing {counted(len(names), 'listed file')}: {some_of(names)}."] if names else []


def _check_labels(texts: list[str], names: list[str], places: list[str]) -> None:
    first, conflicting = dict[str, str](), dict[str, None]()
    for text, name, place in zip(texts, names, places, strict=True):
        if "\n" in text or "\r" in text:
            raise DataError(f"the label on {place} spans lines; is a quote left open?")
        if first.setdefault(name, text) != text:
            conflicting[name] = None
    if is_many(len(conflicting), len(first)):
        raise DataError(
            f"it is a multi-label table, with several tags for "
            f"{counted(len(conflicting), 'image')} ({some_of(list(conflicting))}), and a model "
            f"gives one class for each. Keep one row for each image"
        )


def _case_twins(labels: np.ndarray) -> list[str]:
    names = np.unique(labels).tolist()
    folded = [name.casefold() for name in names]
    twins = [name for name in names if folded.count(name.casefold()) > 1]
    note = f"Kept labels that differ only in letter case as separate classes: {some_of(twins, 6)}."
    return [note] if twins else []
