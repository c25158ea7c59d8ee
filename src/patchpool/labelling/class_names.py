"""Checking the names of classes that a page sends."""

import unicodedata
from collections.abc import Sequence

from patchpool.datasets.labels import as_names
from patchpool.errors import OptionError

_LONGEST_NAME = 100


def known_class(name: str, classes: Sequence[str]) -> str:
    """Refuse a name that another tab has changed or removed."""
    if name not in classes:
        raise OptionError(f"There is no longer a class “{name}”, so nothing was changed")
    return name


def new_class(name: str, classes: Sequence[str], replaced: str | None = None) -> str:
    """Spell a class's name as `train` will read it back, unless another class has it."""
    others = [each for each in classes if each != replaced]
    name = as_names([" ".join(name.split())])[0]
    has_controls = any(unicodedata.category(each) in ("Cc", "Cs") for each in name)
    if has_controls or not 0 < len(name) <= _LONGEST_NAME:
        raise OptionError(f"A class's name has 1 to {_LONGEST_NAME} printable characters")
    for twin in (each for each in others if each.casefold() == name.casefold()):
        raise OptionError(f"There is already a class “{twin}”")
    return name
