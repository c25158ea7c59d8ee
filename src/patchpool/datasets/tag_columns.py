"""Reading tags from a table: from a column of 0 and 1 for each, or from one column of lists."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from patchpool.datasets.columns import LABEL_NAMES, free_columns, is_many, likely_groups
from patchpool.datasets.labels import as_names, is_number
from patchpool.datasets.names import says_no_label, words
from patchpool.datasets.tables import Table
from patchpool.datasets.tag_matrix import TagMatrix, check_tag_count, tag_key
from patchpool.errors import DataError
from patchpool.messages import counted, some_of
from patchpool.spreadsheet import plain_text

_LIST_NAMES = ("tags", "labels")
_NUMBERING_WORDS = {"id", "no", "number", "fold"}  # They end titles such as `patient_id`.
_CROSS, _MINUS_ONE = 2, -1  # Marks whose meanings depend on the other cells.
_MARKS: dict[str, float] = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "✓", "✔", "wahr", "vrai", "verdadero"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n", "falsch", "faux", "falso"), 0),
    **dict.fromkeys(("", "?", "-", "na", "n/a", "#n/a", "nan", "<na>", "null", "unknown"), np.nan),
    **dict.fromkeys(("x", "×"), _CROSS),
    "-1": _MINUS_ONE,
}
# What people write in a list for an image with no tag, and what programs write for a gap.
_NO_TAGS = ("none", "-", "–", "—", "no tag", "no tags", "no_tag", "no_tags")
_GAPS = ("?", "na", "n/a", "#n/a", "nan", "<na>", "null")
_SEPARATORS = {";": "semicolons", "|": "bars", "\n": "line breaks", ",": "commas", " ": "spaces"}


class TagColumns(NamedTuple):
    """The `columns` that hold the tags, each row's `tags`, and what was understood."""

    columns: list[int]
    tags: TagMatrix
    notes: list[str]


def find_tags(table: Table, taken: list[int], named: str | None) -> TagColumns:
    """Read the columns that are `named`, with commas between them, or else find them."""
    if named is not None:
        names = [named] if table.named(named) else named.split(",")
        chosen = [table.column(name.strip(), "`label_column`") for name in dict.fromkeys(names)]
        is_list = len(chosen) == 1 and _holds_lists(table, chosen[0])
        return _from_lists(table, chosen[0]) if is_list else _from_marks(table, chosen)
    free = [column for column in free_columns(table, taken) if not _is_numbering(table, column)]
    lists = [column for column in free if _holds_lists(table, column)]
    marked = [column for column in free if column not in lists]
    titled = [column for column in lists if column in table.named(*LABEL_NAMES)]
    plainly = [column for column in titled if column in table.named(*_LIST_NAMES)]
    if marked and not plainly and (len(marked) > 1 or not titled):
        found = _from_marks(table, marked, _empty_columns(table))
        others = [c for c in range(len(table.header)) if c not in {*taken, *marked}]
        unused = f"Did not take {table.titles(others)} for tags."
        return found._replace(notes=found.notes + [unused] * any(table.header[c] for c in others))
    likely = plainly or titled or [c for c in lists if c not in likely_groups(table, ())]
    if len(likely) == 1:
        return _from_lists(table, likely[0])
    if likely:
        raise DataError(f"the tags could be in {table.titles(likely)}; choose with `label_column`")
    raise DataError(
        f"none of its columns ({table.titles()}) holds tags. Give each tag a column of 0 and 1, or "
        "list each image's tags in a column named tags"
    )


def _empty_columns(table: Table) -> list[str]:
    empty = (c for c in range(len(table.header)) if not any(row.cell(c) for row in table.rows))
    return as_names([plain_text(table.header[column]) for column in empty])


def _is_numbering(table: Table, column: int) -> bool:
    return not _NUMBERING_WORDS.isdisjoint(words(table.header[column])[-1:])


def _mark(text: str) -> float | None:
    text = normalize("NFKC", plain_text(text)).casefold().replace("−", "-")
    with suppress(ValueError):
        text = f"{float(text.replace(',', '.')) + 0:g}"  # Such as 1.0, 0,00 and 1e+00
    return _MARKS.get(text)


def _holds_lists(table: Table, column: int) -> bool:
    """Whether a column holds something other than marks. A few slips do not make it so."""
    counts = Counter(row.cell(column) for row in table.rows if row.cell(column))
    others = sum(count for text, count in counts.items() if _mark(text) is None)
    if column in table.named(*_LIST_NAMES):
        return others > 0
    return others >= counts.total() / 2 or is_many(others, counts.total())


def _marks(table: Table, column: int) -> list[float]:
    texts = [row.cell(column) for row in table.rows]
    meanings = {text: mark for text in set(texts) if (mark := _mark(text)) is not None}
    for row, text in zip(table.rows, texts, strict=True):
        if text not in meanings:
            raise DataError(
                f"line {row.line} has '{text}' for the tag '{table.header[column]}', which must be "
                "1, 0, or empty if it is unknown. If that column is not a tag, list those that are "
                "in `label_column`, with commas between them"
            )
    return [meanings[text] for text in texts]


def _from_marks(table: Table, columns: list[int], unused: Sequence[str] = ()) -> TagColumns:
    """Read these columns. The `unused` ones are wholly empty, so they may be no tags at all."""
    check_tag_count(len(columns))
    names, notes = as_names([plain_text(table.header[column]) for column in columns]), []
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise DataError(f"it has several columns for the tag '{name}'")
    marks = np.array([_marks(table, column) for column in columns], np.float32).T
    crossed, ticked, denied = ((marks == each).any(axis=0) for each in (_CROSS, 1, 0))
    for at in np.flatnonzero(crossed & ticked & ~denied):
        raise DataError(f"x could mean yes or no in the column '{names[at]}'. Write 1 or 0")
    if (minus := marks == _MINUS_ONE).any():
        marks[minus] = np.nan if denied.any() else 0
        notes.append(f"Took -1 for {'unknown' if denied.any() else 'no'}.")
    # Where people only tick what they see, an empty cell is their way of saying no.
    only_ticks = (crossed & ~denied) | ~(marks == 0).any()
    empty = np.array([[not row.cell(column) for column in columns] for row in table.rows])
    if (implied := empty & only_ticks).any():
        marks[implied] = 0
        titles = table.titles([columns[at] for at in np.flatnonzero(implied.any(axis=0))])
        notes.append(f"No cell of {titles} says no, so an empty one is taken for no.")
    if unknown := int(np.isnan(marks).sum()):
        notes.append(f"Took {counted(unknown, 'cell')} with no answer for unknown, and not for no.")
    tags = TagMatrix.of(marks.clip(max=1), names)
    tags.unticked = tuple(unused) if only_ticks.all() else ()
    return TagColumns(columns, tags, notes)


def _is_gap(cell: str) -> bool:
    return cell.casefold() in _GAPS or bool(says_no_label(cell))


def _from_lists(table: Table, column: int) -> TagColumns:
    cells = [plain_text(row.cell(column)) for row in table.rows]
    none = sorted(cell for cell in set(cells) if cell.casefold() in _NO_TAGS)
    gaps = sorted(filter(_is_gap, set(cells) - set(none)))
    parts, how = _split_cells(set(cells).difference(none, gaps))
    # A word that is also listed beside other tags is a tag.
    listed = {tag_key(tag) for own in parts.values() for tag in own}
    none, gaps = ([cell for cell in own if tag_key(cell) not in listed] for own in (none, gaps))
    parts |= {cell: [cell] * (cell not in none + gaps) for cell in set(cells) - set(parts)}
    spellings = _spellings(Counter(tag for cell in cells for tag in parts[cell]))
    numbers = {name: at for at, name in enumerate(sorted(set(spellings.values())))}
    if not numbers:
        raise DataError(f"no row has a tag in the column '{table.header[column]}'")
    check_tag_count(len(numbers))
    marks = np.zeros((len(cells), len(numbers)), np.float32)
    for at, cell in enumerate(cells):
        marks[at, [numbers[spellings[tag]] for tag in parts[cell]]] = 1
    marks[[cell in gaps for cell in cells]] = np.nan
    notes = [f"Split the tags at {how}: {some_of(list(numbers), 6)}."] * bool(how)
    for meaning, own in (("no tag", none), ("tags that are unknown", gaps)):
        notes += [f"Took {some_of([repr(cell) for cell in own])} for {meaning}."] if own else []
    if respelt := [f"'{each}' as '{name}'" for each, name in spellings.items() if each != name]:
        notes.append(f"Read {some_of(respelt)}.")
    return TagColumns([column], TagMatrix.of(marks, list(numbers), unlisted=0), notes)


def _spellings(counts: Counter[str]) -> dict[str, str]:
    """Give each tag its commonest spelling. An image of "Rust" must not count against "rust"."""
    typed, commonest = sorted(counts, key=lambda tag: (-counts[tag], tag)), dict[str, str]()
    names = zip(typed, as_names(typed), strict=True)
    return {tag: commonest.setdefault(tag_key(name), name) for tag, name in names}


def _split_cells(cells: set[str]) -> tuple[dict[str, list[str]], str]:
    """Give the tags in each of these cells, and name any separators.

    A tag's own name may hold a comma or a space, so those separate tags only if no other mark does.
    """
    literal = {cell: own for cell in cells if (own := _literal_list(cell)) is not None}
    if literal:
        return {cell: literal.get(cell, [cell] * bool(cell)) for cell in cells}, ""

    def split(marks: str) -> dict[str, list[str]]:
        pieces = {cell: re.split(f"[{marks}]", cell) if marks else [cell] for cell in cells}
        return {cell: list(filter(None, map(str.strip, own))) for cell, own in pieces.items()}

    marks = "".join(mark for mark in ";|\n" if any(mark in cell for cell in cells))
    tags = {tag for own in split(marks).values() for tag in own}
    with_commas = [set(map(str.strip, tag.split(","))) for tag in tags if "," in tag]
    if with_commas and (not marks or all(not own.isdisjoint(tags) for own in with_commas)):
        marks += ","
    marks = marks or " " * _spaces_separate(cells)
    return split(marks), " and ".join(_SEPARATORS[mark] for mark in marks)


def _spaces_separate(cells: set[str]) -> bool:
    """Tell lists such as "haze road" from names such as "dark spot", or else ask."""
    sets = {frozenset(cell.casefold().split()) for cell in cells}
    counts = Counter(word for own in sets for word in own)
    if not (shared := {word for word, count in counts.items() if count > 1}):
        return False  # Words that only ever come together are one name, as in "leaf miner".
    # A tag comes and goes by itself, in several lists. So may a word such as "dark", but it
    # seldom meets another like it.
    optional = Counter(word for own in sets for word in own if own - {word} in sets or len(own) < 2)
    tags = {word for word, count in optional.items() if count > 1}
    if all(map(is_number, counts)) or any(len(own & tags) > 1 for own in sets):
        return True
    doubtful = min(
        cell for cell in cells if cell.split()[1:] and shared & set(cell.casefold().split())
    )
    raise DataError(
        f"'{doubtful}' could be one tag or several. To keep such names whole, end one cell with a "
        "semicolon. Otherwise put semicolons between the tags"
    )


def _literal_list(cell: str) -> list[str] | None:
    """Read a list as JSON or pandas writes one."""
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return None
    try:  # NumPy prints no commas, and Python would then join the strings.
        found = ast.literal_eval(re.sub(r"""(?<=['"])\s+(?=['"])""", ",", cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    is_list = isinstance(found, list | tuple | set)
    return [str(each).strip() for each in found if str(each).strip()] if is_list else None


def merged_rows(tags: TagMatrix, rows: list[int], images: list[str]) -> tuple[list[int], TagMatrix]:
    """Select `rows`, which are of these `images`. Rows that list one image's tags become one."""
    if np.isnan(tags.unlisted):
        return rows, tags[rows]
    firsts: dict[str, int] = {}
    for image, row in zip(images, rows, strict=True):
        if (first := firsts.setdefault(image, row)) != row:
            tags[first] = np.maximum(tags[first], tags[row])
    return list(firsts.values()), tags[list(firsts.values())]
