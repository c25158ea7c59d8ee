"""Parts of a model that are all arrays, each with its shape. They save, load and check themselves.

Kernels trust a model's arrays, and check no bounds, so every file is checked as it is loaded.
"""

from collections.abc import Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np

Arrays = dict[str, np.ndarray]


class Stored(NamedTuple):
    """What a part puts in the file: plain values, and arrays by name."""

    record: dict[str, Any]
    arrays: Arrays


def require(holds: object, part: str) -> None:
    """Raise ValueError, naming the part, unless a condition holds."""
    if not holds:
        raise ValueError(f"its {part} cannot be right")


def is_real(array: np.ndarray | None, *shape: int) -> bool:
    """Whether an array has this shape, and only finite values."""
    return array is not None and array.shape == shape and bool(np.isfinite(array).all())


def _name(each: Field) -> str:
    return each.metadata.get("stored_as", each.name)


def prefixed(prefix: str, part: Any) -> Arrays:
    """Name the arrays among a dataclass's fields. None has none."""
    values = {_name(each): getattr(part, each.name) for each in (fields(part) if part else ())}
    return {f"{prefix}.{name}": a for name, a in values.items() if isinstance(a, np.ndarray)}


def numbered(prefix: str, parts: Sequence[Any]) -> Arrays:
    """Name the arrays of several parts, as in `banks.0.atoms`."""
    named = (prefixed(f"{prefix}.{at}", part) for at, part in enumerate(parts))
    return {name: array for each in named for name, array in each.items()}


def under(prefix: str, arrays: Arrays) -> dict[str, Any]:
    """Undo `prefixed`."""
    split = ((name.rpartition("."), array) for name, array in arrays.items())
    return {name: array for (own, _, name), array in split if own == prefix}


def shaped(sides: str, dtype: str | None = None, **more: str) -> Any:
    """Declare an array by the names or lengths of its sides, and any type that it must have.

    It may lack a last side whose name ends in "?".
    """
    return field(metadata={"sides": sides.split(), "dtype": dtype, **more})


@dataclass(frozen=True, eq=False)
class ArrayPart:
    """Every field is `shaped`, and is stored under its own name or as `stored_as`."""

    @classmethod
    def load(cls, prefix: str, arrays: Arrays, **sizes: int) -> Self:
        """Build the part, and check that sides of one name agree, also with any given `sizes`."""
        for each in fields(cls):
            array, sides = arrays[f"{prefix}.{_name(each)}"], each.metadata["sides"]
            sides = [
                side.rstrip("?")
                for at, side in enumerate(sides)
                if at < array.ndim or "?" not in side
            ]
            shape = [
                int(side) if side.isdigit() else sizes.setdefault(side, length)
                for side, length in zip(sides, array.shape, strict=True)
            ]
            typed = each.metadata["dtype"] in (None, array.dtype.name)
            require(typed and is_real(array, *shape), f"{prefix}.{_name(each)}")
        return cls(*(arrays[f"{prefix}.{_name(each)}"] for each in fields(cls)))

    @classmethod
    def load_any(cls, prefix: str, arrays: Arrays, **sizes: int) -> Self | None:
        """The same for a part that a file may lack."""
        return cls.load(prefix, arrays, **sizes) if under(prefix, arrays) else None
