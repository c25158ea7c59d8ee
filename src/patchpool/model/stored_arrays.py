"""Naming a model's parts in its file, for classifiers and detectors alike."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from patchpool.features.bank import Bank, ThresholdBank, TriangleBank

Arrays = dict[str, np.ndarray]
_BANK_SETTINGS = ("symmetry", "normalised", "variance_floor", "level", "margin", "block")


def prefixed(prefix: str, part: Any) -> Arrays:
    """Name the arrays among a dataclass's fields. None has none."""
    values = {each.name: getattr(part, each.name) for each in fields(part)} if part else {}
    return {prefix + name: each for name, each in values.items() if isinstance(each, np.ndarray)}


def numbered(prefix: str, parts: Sequence[Any]) -> Arrays:
    """Name the arrays of several parts, as in `banks.0.atoms`."""
    return {
        name: array
        for at, part in enumerate(parts)
        for name, array in prefixed(f"{prefix}.{at}.", part).items()
    }


def under(prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Undo `prefixed`."""
    return {name[len(prefix) :]: each for name, each in arrays.items() if name.startswith(prefix)}


def optional(kind: Any, prefix: str, arrays: Arrays) -> Any:
    """Build a part that is all arrays, or give None if the file has none of them."""
    return kind(**own) if (own := under(f"{prefix}.", arrays)) else None


def bank_settings(banks: Sequence[Bank]) -> list[dict[str, Any]]:
    """List what the banks hold besides arrays."""
    return [{name: getattr(bank, name) for name in _BANK_SETTINGS} for bank in banks]


def build_banks(settings: list[dict[str, Any]], arrays: Arrays) -> tuple[Bank, ...]:
    """Undo `bank_settings` and `numbered`."""
    owns = (under(f"banks.{at}.", arrays) | each for at, each in enumerate(settings))
    return tuple((TriangleBank if "whitening" in own else ThresholdBank)(**own) for own in owns)
