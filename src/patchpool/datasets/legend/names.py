"""Reading the names and the values that a user gives to the classes in masks."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from patchpool.datasets.legend.legend import Value
from patchpool.datasets.legend.values import LARGEST
from patchpool.errors import OptionError
from patchpool.messages import counted, some_of

_VALUE = r"(\d{1,9})|#([0-9a-fA-F]{6})"


def parse_value(given: Any, option: str) -> Value | None:
    """Read a number or a colour. A negative number gives None: it never is a class."""
    text = str(given).strip()
    if given is None or re.fullmatch(r"-\d+", text):
        return None
    if not (match := re.fullmatch(_VALUE, text)) or int(match[1] or 0) > LARGEST:
        raise OptionError(
            f"{option} needs a number up to {LARGEST}, or a colour such as #ff0000; not {given!r}"
        )
    if match[1]:
        return int(match[1])
    red, green, blue = bytes.fromhex(match[2])
    return red, green, blue


class SavedNames(tuple[str, ...]):
    """Items VALUE=NAME that were saved beside the masks, which may since have changed."""

    def fitting(self, values: set[int], find: Callable[[Value], int]) -> list[str] | None:
        """Give the items of these `values`, or None if any lacks one."""
        items = {find(parse_value(each.partition("=")[0], "`classes`") or 0): each for each in self}
        return [items[value] for value in values] if values and values <= items.keys() else None


class ClassNames(NamedTuple):
    """The `items` of `classes`, and if they are VALUE=NAME, each value's item."""

    items: list[str] | None
    by_value: dict[int, str]

    def of(self, values: list[int], texts: list[str], usual: list[str]) -> tuple[str, ...]:
        """Name the `values`, which are spelled as `texts`. The unnamed keep their `usual` names."""
        found = f"the masks' classes have {counted(len(values), 'value')}: {some_of(texts, 30)}"
        for item in (item for value, item in self.by_value.items() if value not in values):
            raise OptionError(f"`classes` has '{item}', but {found}")
        names = usual if self.items is None else self.items
        if self.by_value:
            named = {value: item.partition("=")[2].strip() for value, item in self.by_value.items()}
            names = [named.get(value, name) for value, name in zip(values, usual, strict=True)]
        if len(names) != len(values):
            raise OptionError(f"`classes` has {counted(len(names), 'name')}, but {found}")
        if not all(names):
            raise OptionError("`classes` has an empty name")
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise OptionError(f"`classes` gives the name '{name}' to several values")
        return tuple(names)


def class_names(classes: Sequence[str] | None, find: Callable[[Value], int]) -> ClassNames:
    """Read `classes`. `find` turns a value as it was given into the masks' own."""
    if classes is None:
        return ClassNames(None, {})
    listed = classes.split(",") if isinstance(classes, str) else classes
    items = [str(item).strip() for item in listed]
    keyed = [match for item in items if (match := re.match(rf"({_VALUE})\s*=", item))]
    if 0 < len(keyed) < len(items):
        raise OptionError("`classes` must be all names, or all VALUE=NAME, as in 0=soil 1=crop")
    by_value = {find(parse_value(match[1], "`classes`") or 0): match.string for match in keyed}
    if len(by_value) < len(keyed):
        raise OptionError("`classes` names one value twice")
    return ClassNames(items, by_value)
