"""Telling which of a table's columns hold the labels, the groups and the splits."""

import re
from collections import Counter
from collections.abc import Collection

from patchpool.datasets.dataset import ReadOptions
from patchpool.datasets.labels import is_number
from patchpool.datasets.names import says_no_label, split_named, words
from patchpool.datasets.tables import Table
from patchpool.errors import DataError
from patchpool.images.formats import has_image_suffix
from patchpool.messages import counted, some_of
from patchpool.spreadsheet import plain_text

LABEL_NAMES = ("label", "labels", "class", "classname", "category", "target", "choice", "tags")
TO_LEARN_TAGS = "To learn all the tags, pass `tags=True`"
GROUP_NAMES = ("group", "groups", "groupid")
_INDEX_NAMES = ("", "Unnamed: 0", "index", "id")
_BOOKKEEPING = ("annotator", "annotationid", "createdat", "updatedat", "leadtime")  # Label Studio's
_SPLIT_COLUMNS = ("split", "partition", "subset", "datasplit")
_SPLIT_FLAGS = {"isvalid": "val", "isval": "val", "istest": "test", "istrain": "train"}
_SUBJECT = re.compile(
    "(patient|subject|slide|lesion|case|study|specimen|sample|donor|animal|batch|lot|session|video"
    "|clip|site|scene|field|plot|plate|well|wafer|coil|part)(id|no|number|name)?"
)
_TRUE, _FALSE = {"1", "1.0", "true"}, {"0", "0.0", "false", ""}
_TAG_SEPARATOR = re.compile(r"\s*[|;,]\s*")


def is_many(count: int, total: int) -> bool:
    """Whether so many rows are the table's design, rather than a few slips."""
    return count > max(3, total / 10)


def _texts(table: Table, column: int) -> list[str]:
    return [row.cell(column) for row in table.rows]


def flags_in(table: Table, column: int) -> list[bool]:
    """Read a column of true and false. Any other gives nothing."""
    texts = [text.lower() for text in _texts(table, column)]
    return [text in _TRUE for text in texts] if set(texts) <= _TRUE | _FALSE else []


def split_column(
    table: Table, name: str | None, tags: bool = False
) -> tuple[int | None, list[str]]:
    """Find the column of splits, and each row's. The list is empty if there is only one split."""
    if name is not None and name.lower() == "none":
        return next(iter(table.named(*_SPLIT_COLUMNS)), None), []
    given = [] if name is None else [table.column(name, "`split_column`")]
    named = given or table.named(*_SPLIT_COLUMNS)
    labels = table.named(*LABEL_NAMES)
    others = [column for column in range(len(table.header)) if column not in labels]
    for column in named + ([] if given else others):
        marked = _SPLIT_FLAGS.get("".join(words(table.header[column])))
        if marked and (given or labels or tags) and (flags := flags_in(table, column)):
            otherwise = "test" if marked == "train" else "train"
            if given or (sum(flags) > len(flags) / 2) == (marked == "train"):
                return column, [marked if flag else otherwise for flag in flags]
        values = Counter(texts := _texts(table, column))
        if len(values) > len(table.rows) / 2 > 5:
            continue
        meanings = {value: split_named(value)[0] for value in values if not _is_path(value)}
        splits = set(meanings.values()) - {""}
        known = sum(values[value] for value, split in meanings.items() if split)
        if splits > {"train"} and (column in named or known > len(texts) / 2):
            return column, [meanings.get(text, "") for text in texts]
        if column in named and known < len(table.rows) and len(values) > 1:
            raise DataError(
                f"column '{table.header[column]}' holds {some_of(sorted(map(repr, values)))}, and "
                f"not train with val or test. Rename those, or use every row with `split_column` "
                f"none"
            )
    return next(iter(named), None), []


def _is_path(text: str) -> bool:
    return "/" in text or "\\" in text or has_image_suffix(text)


def likely_groups(table: Table, taken: Collection[int]) -> list[int]:
    """Find columns such as `patient_id`, whose values are each shared by some images."""
    return [
        column
        for column, title in enumerate(table.header)
        if column not in taken
        and _SUBJECT.fullmatch("".join(words(title)))
        and 1 < len(set(_texts(table, column))) < len(table.rows)
    ]


def find_labels(
    table: Table, taken: list[int], options: ReadOptions
) -> tuple[list[int], list[list[str]]]:
    """Give the columns that hold the labels, and each row's labels (usually one)."""
    if options.segment:
        column = mask_column(table, taken, options.label_column)
        return [column], _cells(table, column)
    columns, labels = _classes_or_targets(table, taken, options)
    files = [own[0] for own in labels if own and has_image_suffix(own[0])]
    if len(files) > sum(map(bool, labels)) / 2:
        raise DataError(
            f"its labels, in {table.titles(columns)}, are names of image files ({some_of(files)}). "
            "If those are masks, pass `segment=True` to learn a class for every pixel"
        )
    return columns, labels


def mask_column(table: Table, taken: list[int], name: str | None) -> int:
    """Find the column of masks: the one named, or the other one that holds names of images."""
    if name is not None:
        return table.column(name, "`label_column`")
    files = [column for column in table.file_columns() if column not in taken]
    likely = table.like_masks(files) or files or table.named("mask")
    if not likely:
        raise DataError(
            f"none of its columns ({table.titles()}) holds the file names of masks, which "
            "`segment` needs; if one holds their ids, name it with `label_column`"
        )
    if len(likely) > 1:
        raise DataError(f"the masks could be in {table.titles(likely)}; choose with `label_column`")
    return likely[0]


def _passed_over(table: Table, taken: list[int]) -> list[int]:
    passed = taken + table.named(*_INDEX_NAMES, *_BOOKKEEPING)
    is_place = table.named("x") and table.named("x")[0] not in taken
    return passed + (table.named("x", "y") if is_place else [])


def free_columns(table: Table, taken: list[int]) -> list[int]:
    """Find the columns that could hold labels: not empty, not `taken`, and not an index."""
    others = sorted(set(range(len(table.header))) - set(_passed_over(table, taken)))
    return [column for column in others if any(row.cell(column) for row in table.rows)]


def _classes_or_targets(
    table: Table, taken: list[int], options: ReadOptions
) -> tuple[list[int], list[list[str]]]:
    if options.label_column is not None:
        column = table.column(options.label_column, "`label_column`")
        return [column], _cells(table, column)
    passed, free = _passed_over(table, taken), free_columns(table, taken)
    named = [c for c in table.named(*LABEL_NAMES) if c in free]
    named = named or [c for c in table.named("y") if c in free]
    meant = table.named("label") or ([] if named else table.named(*LABEL_NAMES, "y"))
    if (meant := [c for c in meant if c not in passed]) and set(meant).isdisjoint(free):
        raise DataError(
            f"no row has a label in the column {table.titles(meant)}; give some of the images "
            "their classes, or name another column with `label_column`"
        )
    binary = {c: flags for c in free if not named and (flags := flags_in(table, c))}
    if len(binary) > 1 and not options.regression:
        return list(binary), _one_hot(table, binary)
    numeric = [c for c in free if options.regression and any(map(is_number, _texts(table, c)))]
    likely = named or numeric or [c for c in free if c not in likely_groups(table, ())] or free
    if options.default_label and not named:
        return [], [[options.default_label]] * len(table.rows)
    if not likely:
        raise DataError(
            f"none of its columns ({table.titles()}) holds labels; "
            "name one with `label_column`, or pass `label_from`"
        )
    if len(likely) > 1:
        examples = "; ".join(
            f"'{table.header[c]}' has {some_of(list(dict.fromkeys(_texts(table, c))))}"
            for c in likely[:4]
        )
        # A tag's column holds a mark for yes, one for no, and perhaps gaps.
        like_tags = sum(len(set(_texts(table, c)) - {""}) <= 2 for c in likely) > 1
        advice = f". {TO_LEARN_TAGS}" * (like_tags and not options.regression)
        raise DataError(
            f"the labels could be in {table.titles(likely)}; choose with `label_column`. "
            f"{examples}{advice}"
        )
    labels = _cells(table, likely[0])
    if not options.regression:
        _refuse_lists(table.header[likely[0]], [own[0] for own in labels if own])
    return likely, labels


def _cells(table: Table, column: int) -> list[list[str]]:
    return [[plain_text(text)] if text else [] for text in _texts(table, column)]


def _one_hot(table: Table, columns: dict[int, list[bool]]) -> list[list[str]]:
    names = [table.header[column] for column in columns]
    marked = [
        [name for name, flag in zip(names, flags, strict=True) if flag]
        for flags in zip(*columns.values(), strict=True)
    ]
    several = sum(len(own) > 1 for own in marked)
    firsts = _texts(table, min(columns))
    zeros = sum(not own and text != "" for own, text in zip(marked, firsts, strict=True))
    if is_many(several, len(marked)) or is_many(zeros, len(marked)):
        count, how = (several, "several") if several >= zeros else (zeros, "none")
        raise DataError(
            f"it is a multi-label table: {counted(count, 'row')} mark {how} of "
            f"{table.titles(list(columns))}, and a classifier gives one class for each image. "
            f"{TO_LEARN_TAGS}. To learn one tag as 1 or 0, pass `label_column` '{names[0]}'"
        )
    return [[name for name in own if not says_no_label(name)] for own in marked]


def _refuse_lists(title: str, labels: list[str]) -> None:
    """Refuse cells that list several tags, which show by varying in length or recurring alone."""
    counts = Counter(labels)
    parts = {label: _TAG_SEPARATOR.split(label) for label in counts}
    tags = Counter(tag for own in parts.values() for tag in own)
    varied = len(set(map(len, parts.values()))) > 1
    words_are_tags = title.lower() == "tags" and len({len(label.split()) for label in counts}) > 1
    listed = []
    for label, own in parts.items():
        spaced = " " in label and (words_are_tags or set(label.split()) <= counts.keys())
        like_tags = label.startswith(("[", "{")) or (varied and all(tags[tag] > 1 for tag in own))
        if spaced or (len(own) > 1 and like_tags and not is_number(label)):
            listed.append(label)
    if is_many(sum(counts[label] for label in listed), len(labels)):
        raise DataError(
            f"it is a multi-label table, with several tags for each image, such as "
            f"'{min(listed)}', and a classifier gives one class for each. {TO_LEARN_TAGS}. To "
            f"make every combination a class, pass `label_column` '{title}'"
        )
