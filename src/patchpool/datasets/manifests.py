"""Reading a table of paths, labels, groups and splits as a data set."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchpool.datasets.columns import (
    GROUP_NAMES,
    TO_LEARN_TAGS,
    find_labels,
    flags_in,
    is_many,
    likely_groups,
    split_column,
)
from patchpool.datasets.dataset import Dataset, ReadOptions, join_splits
from patchpool.datasets.json_tables import read_table
from patchpool.datasets.labels import as_labels, as_names, class_names, extract
from patchpool.datasets.listing import is_excluded
from patchpool.datasets.locating import Located, locate_on_disk, masks_on_disk
from patchpool.datasets.names import is_named_beside, says_no_label
from patchpool.datasets.origins import Origins, lone_group, origins_beside
from patchpool.datasets.subjects import ImagesOfSubjects
from patchpool.datasets.tables import Table
from patchpool.datasets.tag_columns import find_tags, merged_rows
from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError
from patchpool.images.collection import ListedImages
from patchpool.images.entries import read_file
from patchpool.images.formats import has_image_suffix
from patchpool.messages import counted, naming, some_of

# From the rows of images and the column of their masks, to the masks' files.
MaskFinder = Callable[[Located, int], Located]


class Columns(NamedTuple):
    """Each row's labels and split, the columns that were `used` for each role, and notes.

    With `tags`, a row has one empty label, or none if all its tags are unknown. `subjects` are
    columns that may hold groups, where none were given.
    """

    labels: list[list[str]]
    splits: list[str]
    used: dict[str, list[int]]
    notes: list[str]
    tags: TagMatrix | None
    subjects: list[int]


def open_manifest(path: str, options: ReadOptions) -> Located:
    """Read a table on disk, and find the images that it names."""
    return locate_on_disk(_read(path, options), path, options)


def _read(path: str, options: ReadOptions) -> Table:
    return read_table(Path(path).name, read_file(path), options.path_column)


def listed_images(path: str, options: ReadOptions) -> Located:
    """Find the images of a table on disk, less any that are excluded."""
    located = open_manifest(path, options)
    kept = [at for at, own in enumerate(located.paths) if not _is_excluded(own, options)]
    count = len(located.entries) - len(kept)
    if not kept:
        raise DataError("`exclude` matches every row")
    notes = [f"Left out {counted(count, 'row')} matched by `exclude`."] * bool(count)
    return replace(located.take(kept), notes=located.notes + notes)


def _is_excluded(path: str, options: ReadOptions) -> bool:
    return bool(options.exclude) and is_excluded(tuple(path.split("/")), options.exclude)


def manifest_groups(path: str, options: ReadOptions) -> list[str]:
    """Give the group of each of the `listed_images`, or "" where it has none."""
    with naming(path):
        # Only excluding needs the files, and finding them again takes time.
        table = listed_images(path, options).table if options.exclude else _read(path, options)
        columns = _group_columns(table, options)[:1]
    return ["".join(map(row.cell, columns)) for row in table.rows]


def _group_columns(table: Table, options: ReadOptions) -> list[int]:
    name = options.group_column
    return table.named(*GROUP_NAMES) if name is None else [table.column(name, "`group_column`")]


def read_manifest(path: str, split: str | None, options: ReadOptions) -> Dataset:
    """Read a table as a data set. Missing files keep their places, and are summarised."""
    located = replace(open_manifest(path, options), origins=origins_beside(Path(path)))
    splits = labelled_splits(
        located, options, split == "test", partial(masks_on_disk, path, options)
    )
    return join_splits(splits, split).noting(located.notes)


def labelled_splits(
    located: Located, options: ReadOptions, held_out: bool, find_masks: MaskFinder
) -> dict[str, Dataset]:
    """Read the rows that have labels, by their splits. With no splits, the key is ""."""
    if options.label_from is not None:
        options.refuse(["label_column"], "labels taken with `label_from`")
    if options.group_from is not None:
        options.refuse(["group_column"], "groups taken with `group_from`")
    table, paths = located.table, located.paths
    origins = None if options.label_from or options.segment or options.tags else located.origins
    labels, splits, used, notes, tags, subjects = read_columns(located, options)
    reasons: dict[str, list[int]] = defaultdict(list)
    members: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for at, (path, own) in enumerate(zip(paths, labels, strict=True)):
        if _is_excluded(path, options):
            reasons["matched by `exclude`"].append(at)
        elif not own:
            reasons["with no mask" if options.segment else "with no label"].append(at)
        elif splits and not splits[at]:
            reasons["in none of the splits"].append(at)
        else:
            members[splits[at] if splits else ""] += [(at, label) for label in own]
    if not members and options.segment:
        raise DataError("no row has a mask")
    if not members:
        raise DataError("no row has a label; give some of the images their classes")
    for why, rows in reasons.items():
        shown = some_of([paths[at] for at in rows])
        notes.append(f"Left out {counted(len(rows), 'row')} {why}: {shown}.")
    notes += _missing(located, [at for own in members.values() for at, _ in own])
    if origins and not origins.describes(table.header, used["labels"]):
        origins = None

    datasets = {}
    for split, pairs in members.items():
        rows, texts = [at for at, _ in pairs], [label for _, label in pairs]
        if tags is not None:
            rows, own_tags = merged_rows(tags, rows, [located.entries[at].name for at in rows])
        part, own_paths = located.take(rows), [paths[at] for at in rows]
        is_test = split in ("val", "test")
        groups, remarks = options.groups_in(own_paths, held_out or is_test)
        if options.segment:
            masks = find_masks(part, used["labels"][0])
            values = _checked_masks(part, masks)
            remarks += _missing(masks, list(range(len(rows))))
        elif tags is not None:
            values = own_tags
        else:
            texts = texts if options.regression or options.label_from else class_names(texts)
            places = [f"line {row.line}" for row in part.table.rows]
            _check_labels(texts, [entry.name for entry in part.entries], places)
            values = as_labels(texts, places, options.regression)
            remarks += [] if options.regression else _case_twins(values)
        for column in used["groups"]:
            groups = np.array(as_names(part.table.values(column)))
        verified = None
        if origins and not is_test:
            verified, origin_notes = origins.verified(own_paths, as_names(texts))
            remarks += origin_notes
        images = _images(part, subjects).with_verified(verified)
        datasets[split] = Dataset(images, values, groups, notes + remarks)
    return datasets


def _images(located: Located, subjects: list[int]) -> ListedImages:
    if not subjects:
        return ListedImages(located.entries)
    table, alone = located.table, list(map(lone_group, located.paths))

    def values(column: int) -> np.ndarray:
        cells = zip(table.rows, alone, strict=True)
        return np.array(as_names([row.cell(column) or own for row, own in cells]))

    return ImagesOfSubjects(located.entries, {table.header[c]: values(c) for c in subjects})


def read_columns(located: Located, options: ReadOptions) -> Columns:
    """Choose the columns of labels, groups and splits."""
    kept = located.origins.label_column if located.origins and not options.segment else None
    if (
        options.label_column is None and not options.tags and kept in located.table.header
    ):  # It may have been renamed.
        options = replace(options, label_column=kept)
    table, label_name = located.table, options.label_column
    found, splits = split_column(table, options.split_column, options.tags)
    if label_name and not options.tags and found == table.column(label_name, "`label_column`"):
        found, splits = None, []
    taken = [located.column] if found is None else [located.column, found]
    groups = _group_columns(table, options)
    if options.group_column is None:
        wanted = options.group_from is None and (label_name or "").lower() not in GROUP_NAMES
        filled = (c for c in groups if wanted and any(row.cell(c) for row in table.rows))
        groups = [column for column in filled if column not in taken][:1]
    tags, remarks = None, list[str]()
    if options.tags:
        own, tags, remarks = find_tags(table, taken + groups, label_name)
        labels = [[""] * int(known) for known in np.isfinite(tags).max(axis=1)]
    elif options.label_from is None:
        own, labels = find_labels(table, taken + groups, options)
    else:
        own, labels = [], [[t] for t in extract(options.label_from, located.paths, "`label_from`")]
    if several := sum(len(each) > 1 for each in labels):
        remarks.append(f"Found several classes in {counted(several, 'row')}. {TO_LEARN_TAGS}.")
    used = {"paths": taken[:1], "labels": own, "groups": groups, "splits": taken[1:] * bool(splits)}
    told = (f"{role} from {table.titles(c) or 'its first column'}" for role, c in used.items() if c)
    notes = [f"Took {', '.join(told)}.", *remarks]
    subjects = []
    if not groups and options.group_from is None:
        # A column of 0 and 1 that is named `lesion` or `field` is a tag, and not a subject.
        subjects = [c for c in likely_groups(table, taken + own) if not flags_in(table, c)]
        for column in subjects[:1]:
            notes.append(
                f"If images with the same '{table.header[column]}' show one subject, pass "
                f"`group_column` '{table.header[column]}', or the estimate may be too high."
            )
    if len(own) == 1 and not (options.tags or options.segment):
        blanks = _placeholders({name for each in labels for name in each}, located.origins, options)
        if blanks:
            notes.append(f"Took {some_of(blanks)} for no label. To make a class of it, rename it.")
        labels = [[name for name in each if name not in blanks] for each in labels]
    for at, each in enumerate(labels):
        if each[:1] == ["unknown"] and _is_unanswered(table, at):
            labels[at] = []
    return Columns(labels, splits, used, notes, tags, subjects)


def _placeholders(names: set[str], origins: Origins | None, options: ReadOptions) -> list[str]:
    """Pick the cells, such as `no_label`, that stand where a label is still to come."""
    denied = {name: word for name in sorted(names) if (word := says_no_label(name))}
    if origins and origins.label_column:  # The labelling page has listed the classes.
        return [name for name in denied if name not in origins.classes]
    classes = sorted(names - set(denied))
    blanks = [name for name, word in denied.items() if not is_named_beside(word, classes)]
    if not blanks or len(classes) != 1 or options.regression:
        return blanks
    if options.label_column is None:
        raise DataError(
            f"beside {classes[0]}, '{blanks[0]}' could be a class, or mark images that have none. "
            "For a class, name its column with `label_column`; if not, empty those cells"
        )
    return []


def _is_unanswered(table: Table, at: int) -> bool:
    """Whether a row that says "unknown" is one of `predict`'s own that has no answer."""
    if marks := table.named("unknown"):  # A model's class of that name is not marked.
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


def _checked_masks(images: Located, masks: Located) -> np.ndarray:
    first = dict[str, str]()
    for row, image, mask in zip(images.table.rows, images.entries, masks.entries, strict=True):
        if image.name == mask.name:
            raise DataError(f"line {row.line} gives {image.name} as its own mask")
        if first.setdefault(image.name, mask.name) != mask.name:
            raise DataError(
                f"{image.name} has several masks, {first[image.name]} and {mask.name}. Keep one "
                "row for each image, and draw all its classes in one mask"
            )
    return np.fromiter(masks.entries, object)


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
            f"{counted(len(conflicting), 'image')} ({some_of(list(conflicting))}), and a "
            f"classifier gives one class for each. {TO_LEARN_TAGS}. Otherwise keep one row for "
            "each image"
        )


def _case_twins(labels: np.ndarray) -> list[str]:
    names = np.unique(labels).tolist()
    folded = [name.casefold() for name in names]
    twins = [name for name in names if folded.count(name.casefold()) > 1]
    note = f"Kept labels that differ only in letter case as separate classes: {some_of(twins, 6)}."
    return [note] if twins else []
