"""Telling the classes of good parts from those of flaws, by their names."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets.names import split_named, words
from patchpool.errors import DataError, OptionError
from patchpool.messages import some_of
from patchpool.tasks.labels import class_name, is_good_name

_NEGATIONS = {"no", "non", "not", "free", "without"}
_NAME_THE_GOOD = "If their images are normal, name each good class with `good`."
_FLAW = re.compile("bad$|defect|flaw|anomal|fault|damage")


def good_classes(
    labels: np.ndarray, named: Collection[Any] = (), known: Collection[str] | None = None
) -> tuple[str, ...]:
    """Say which labels are good parts: those `named`, those `known` from training, or the like.

    In training, where none are known, a lone class is good whatever its name.
    """
    present = [class_name(label) for label in np.unique(labels)]
    if absent := [name for name in map(class_name, named) if name not in present]:
        raise OptionError(f"`good` names {absent[0]!r}, and the classes are {some_of(present, 12)}")
    found = list(map(class_name, named)) or [
        name for name in present if name in (known or ()) or is_good_name(name)
    ]
    doubtful = _may_be_good(present, found) if found and known is None else []
    if (not found and len(present) > 1) or (doubtful and not named):
        raise DataError(
            f"Which of the classes are good: {some_of(present, 12)}? Name each with `good`"
        )
    return tuple(found or (present if known is None else ()))


def _may_be_good(present: list[str], good: Collection[str]) -> list[str]:
    """Find the other classes whose names suggest good parts: `ok_2`, `no_defect` or `val`."""

    def names_flaw(own: list[str]) -> bool:
        flaws = (words(name) for name in present if name not in good)
        return bool(own) and (own in flaws or any(map(_FLAW.match, own)))

    def suggests_good(name: str) -> bool:
        own = words(name)
        said = [word for word in own if word not in _NEGATIONS]
        if len(said) < len(own):
            return names_flaw(said)
        split, rest = split_named(name)
        like_good = any(is_good_name(word) or (word in good and word.isalpha()) for word in own)
        return like_good or bool(split and not names_flaw(words(rest)))

    return [name for name in present if name not in good and suggests_good(name)]


def learned_as_flawed(present: list[str], good: Collection[str]) -> None:
    """Say which classes training takes for flaws, and warn of any that sound good."""
    if doubtful := _may_be_good(present, good):
        progress.warn(f"Learning {some_of(doubtful)} as flaws. {_NAME_THE_GOOD}")
    elif flaws := [name for name in present if name not in good]:
        progress.note(f"Learning {some_of(flaws, 12)} as flaws.")


def counted_as_flawed(present: list[str], good: Collection[str]) -> list[str]:
    """Give a warning of any classes that sound good, and that a score takes for flaws."""
    doubtful = _may_be_good(present, good)
    return [f"{some_of(doubtful)} counted as flawed. {_NAME_THE_GOOD}"] * bool(doubtful)
