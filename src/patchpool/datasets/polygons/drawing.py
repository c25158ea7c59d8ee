"""What every format of shapes is read into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from patchpool.datasets.columns import LABEL_NAMES
from patchpool.datasets.dataset import ReadOptions
from patchpool.datasets.labels import as_names
from patchpool.datasets.names import words
from patchpool.errors import DataError
from patchpool.images.windows import Pair
from patchpool.messages import some_of

Fields = Mapping[str, Sequence[Any]]


@dataclass(frozen=True)
class Drawing:
    """The features of one file, layer or image: a shapely geometry or None, a label and a group.

    A feature with an empty label marks pixels whose class is not known. Coordinates are in the
    `crs`, or `in_pixels` of the `image` that is named, whose `size` may be stated. If neither is
    known, they `may_be_degrees`, or else are the scene's own. A `complete` drawing outlines every
    object, and so all else is background.
    """

    name: str
    geometries: Sequence[Any]
    labels: list[str]
    groups: list[str] | None = None
    crs: str | None = None
    may_be_degrees: bool = False
    in_pixels: bool = False
    image: str | None = None
    size: Pair | None = None
    complete: bool = False
    colours: dict[str, tuple[int, ...]] = field(default_factory=dict)


def texts(values: Sequence[Any]) -> list[str]:
    """Spell a field's values. One that is missing, which in numbers is NaN, is empty."""
    return as_names(["" if each is None or each != each else str(each).strip() for each in values])


def field_named(fields: Sequence[str], name: str) -> str | None:
    """Find a field, in any case: shapefiles often have theirs in capitals."""
    return name if name in fields else next((f for f in fields if f.lower() == name.lower()), None)


def _column(fields: Fields, name: str, option: str) -> list[str]:
    if (own := field_named(list(fields), name)) is None:
        known = some_of(list(fields), 12) if fields else "none"
        raise DataError(f"{option} is '{name}', but its fields are: {known}")
    return texts(fields[own])


def labels_and_groups(fields: Fields, options: ReadOptions) -> tuple[list[str], list[str] | None]:
    """Read the fields that the options name. The labels' is guessed only if there is no doubt."""
    name = options.label_column
    if name is None:
        likely = [each for each in fields if "".join(words(each)) in LABEL_NAMES] or list(fields)
        if not likely:
            raise DataError("its shapes have no fields, and one must hold their classes")
        if len(likely) > 1:
            known = some_of(likely, 12)
            raise DataError(f"name the classes' field with `label_column`. It has {known}")
        name = likely[0]
    groups = options.group_column and _column(fields, options.group_column, "`group_column`")
    return _column(fields, name, "`label_column`"), groups or None
