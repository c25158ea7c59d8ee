"""Matching labels to a model's classes by name."""

import unicodedata
from typing import Any

import numpy as np

from patchpool.errors import OptionError

_CLASSES_SHOWN = 12


def class_name(label: Any) -> str:
    """The text that a label is matched by, however its accents are spelt. 1.0 is "1"."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def is_good_name(name: str) -> bool:
    """Whether a class is named as sound parts usually are."""
    return name.casefold() in ("good", "ok", "normal", "pass")


def class_number(classes: np.ndarray, label: Any, noun: str = "class") -> int:
    """Find the class, or the tag, that an option names."""
    names = [class_name(each) for each in classes]
    if classes.dtype == bool and label in (0, 1):
        label = bool(label)
    if class_name(label) not in names:
        shown = ", ".join(names[:_CLASSES_SHOWN]) + (", …" if len(names) > _CLASSES_SHOWN else "")
        plural = noun + ("es" if noun.endswith("s") else "s")
        raise OptionError(f"There is no {noun} {class_name(label)!r}. The {plural} are {shown}")
    return names.index(class_name(label))


def number_labels(classes: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Give each label's class number, and the names of unseen classes, which are numbered next."""
    distinct, own = np.unique(labels, return_inverse=True)
    numbers = {class_name(each): number for number, each in enumerate(classes)}
    found = [numbers.setdefault(class_name(label), len(numbers)) for label in distinct]
    return np.array(found)[own], list(numbers)[len(classes) :]
