"""The classes of a painted folder: their names, and their values and colours in its masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from patchpool.datasets.legend import UNLABELLED, Legend
from patchpool.datasets.legend.colours import display_colours
from patchpool.datasets.legend.legend import Form, Value
from patchpool.datasets.legend.values import channels
from patchpool.errors import OptionError
from patchpool.files import write_text
from patchpool.labelling.class_names import known_class
from patchpool.messages import naming

CLASSES_FILE = ".painted-classes.json"
_SHADES = (0, 255, 128, 64, 192, 32, 96, 160, 224)  # Far enough apart to be read as shades.
_COLOURS = list(map(tuple, channels(display_colours(list(range(1, UNLABELLED)))).tolist()))


@dataclass(frozen=True)
class Slot:
    """A class. One that is removed keeps its slot, with no name, so that no number changes."""

    name: str
    value: Value
    colour: tuple[int, ...]


@dataclass(frozen=True)
class Classes:
    """A class's number is its place among the `slots`. `order` lists those that the page shows.

    Masks are written in the `form` of those that the folder had. If it had none, they are
    `indexed`: class numbers with a palette, which any viewer shows in colour.
    """

    slots: tuple[Slot, ...] = ()
    order: tuple[int, ...] = ()
    form: Form = "palette"
    unlabelled: tuple[Value, ...] = (UNLABELLED,)
    blurred: bool = False
    indexed: bool = True

    def __post_init__(self) -> None:
        if sorted(self.order) != [at for at, slot in enumerate(self.slots) if slot.name]:
            raise ValueError("its order does not list its classes")

    @classmethod
    def of(cls, legend: Legend) -> Self:
        """Take over the classes of existing masks."""
        slots = tuple(map(Slot, legend.names, legend.values, legend.palette))
        blank = legend.unlabelled
        if legend.form in ("numbers", "palette") and UNLABELLED not in legend.values + blank:
            blank += (UNLABELLED,) * bool(np.max(legend.values) < UNLABELLED)
        return cls(slots, tuple(range(len(slots))), legend.form, blank, legend.blurred, False)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Read those that were saved in a folder, if any were."""
        if not (path := folder / CLASSES_FILE).exists():
            return None
        with naming(str(path)):
            classes = msgspec.json.decode(path.read_bytes(), type=cls)
            _ = classes.legend  # It checks the values.
        return classes

    def write(self, folder: Path) -> None:
        """Save them in a folder."""
        write_text(folder / CLASSES_FILE, msgspec.json.format(msgspec.json.encode(self)).decode())

    @cached_property
    def legend(self) -> Legend:
        """Reads and draws masks. A legend has at least two classes, so spare slots fill it."""
        slots = list(self.slots)
        while len(slots) < 2:
            slots.append(self._spare(slots))
        # No class's own name starts with a space.
        names = tuple(slot.name or f" {at}" for at, slot in enumerate(slots))
        values, colours = tuple(s.value for s in slots), tuple(s.colour for s in slots)
        return Legend(names, values, self.unlabelled, colours, self.form, self.blurred)

    @property
    def names(self) -> list[str]:
        """In the page's order."""
        return [self.slots[at].name for at in self.order]

    def number(self, name: str) -> int:
        """Find a class that a tab has named, which another tab may have renamed since."""
        return self.order[self.names.index(known_class(name, self.names))]

    def _spare(self, slots: list[Slot]) -> Slot:
        taken = {*self.unlabelled, *(slot.value for slot in slots)}
        colours = [each for each in _COLOURS if each not in {slot.colour for slot in slots}]
        # Zero is left for a background, since it would be taken for one whatever its name.
        by_form: dict[Form, Sequence[Value]] = {"colours": colours, "shades": _SHADES}
        offered = by_form.get(self.form, range(1, UNLABELLED))
        if not colours or not (free := [value for value in offered if value not in taken]):
            raise OptionError("These masks have no value left for another class")
        return Slot("", free[0], free[0] if isinstance(free[0], tuple) else colours[0])

    def named(self, number: int, name: str) -> Self:
        """Add, rename or, with no `name`, remove the class in a slot."""
        slots = list(self.slots)
        slots += [self._spare(slots)] if number == len(slots) else []
        slots[number] = replace(slots[number], name=name)
        order = tuple(at for at in dict.fromkeys((*self.order, number)) if slots[at].name)
        return replace(self, slots=tuple(slots), order=order)

    def adding(self, name: str) -> Self:
        """Give a new class the first free slot."""
        free = (at for at, slot in enumerate(self.slots) if not slot.name)
        return self.named(next(free, len(self.slots)), name)
