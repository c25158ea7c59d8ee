"""The changes that a person can ask for, each of which can be undone.

A request says what its tab last saw. So a tab that is out of date, or its undo, never replaces what
another has done since.
"""

from itertools import count
from typing import Any, NamedTuple

from patchpool.datasets.origins import ACCEPTED, CORRECTED, DRAWN, OWN
from patchpool.errors import OptionError
from patchpool.labelling.class_names import known_class, new_class
from patchpool.labelling.label_table import LabelTable, Mark
from patchpool.tasks.classes.targets import MAX_CLASSES

_MOST_STEPS = 2000


class Done(NamedTuple):
    """The number of a `step` to undo, unless nothing changed, and how many images were left."""

    step: int | None
    refused: int = 0


class _Step(NamedTuple):
    before: dict[str, Mark]
    after: dict[str, Mark]
    classes_before: list[str]
    classes_after: list[str]


class Editor:
    """Changes a table. Its caller refreshes that first, and lets in one thread at a time."""

    def __init__(self, table: LabelTable) -> None:
        self._table, self._steps, self._numbers = table, dict[int, _Step](), count()

    def _apply(self, changes: dict[str, Mark], classes: list[str] | None = None) -> int | None:
        table = self._table
        after = {name: mark for name, mark in changes.items() if mark != table.marks[name]}
        before, old = {name: table.marks[name] for name in after}, table.classes
        if not after and classes in (None, old):
            return None
        table.write(after, old if classes is None else classes)
        self._steps[number := next(self._numbers)] = _Step(before, after, old, table.classes)
        self._steps.pop(number - _MOST_STEPS, None)
        return number

    def mark(self, changes: dict[str, dict[str, Any]]) -> Done:
        """Label, skip or confirm each image whose label is still what it `was`."""
        marks = self._table.marks
        for label in {change.get("label", "") for change in changes.values()} - {""}:
            known_class(label, self._table.classes)
        fresh = {name: own for name, own in changes.items() if marks[name].label == own["was"]}
        step = self._apply({name: _changed(marks[name], own) for name, own in fresh.items()})
        return Done(step, len(changes) - len(fresh))

    def undo(self, number: int) -> Done:
        """Revert a step, for the images that are still as it left them."""
        table, step = self._table, self._steps.get(number)
        if step is None:
            return Done(None, 1)
        classes = step.classes_before if table.classes == step.classes_after else table.classes
        reverted = {
            name: mark
            for name, mark in step.before.items()
            if table.marks.get(name) == step.after[name] and mark.label in ("", *classes)
        }
        is_stale = step.classes_before != step.classes_after and classes != step.classes_before
        self._apply(reverted, classes)
        del self._steps[number]
        return Done(None, max(len(step.before) - len(reverted), is_stale))

    def add_class(self, name: str) -> Done:
        """Add a class at the end."""
        if len(self._table.classes) >= MAX_CLASSES:
            raise OptionError(f"There can be up to {MAX_CLASSES:,} classes")
        return Done(self._apply({}, [*self._table.classes, new_class(name, self._table.classes)]))

    def rename_class(self, old: str, name: str) -> Done:
        """Give a class a name that no other has."""
        known_class(old, self._table.classes)
        name = new_class(name, self._table.classes, old)
        classes = [name if each == old else each for each in self._table.classes]
        return Done(self._apply(self._relabelled(old, name), classes))

    def merge_class(self, old: str, into: str) -> Done:
        """Move a class's images into another class, and remove it."""
        known_class(old, self._table.classes)
        known_class(into, self._table.classes)
        classes = [each for each in self._table.classes if each != old or each == into]
        return Done(self._apply(self._relabelled(old, into), classes))

    def remove_class(self, old: str) -> Done:
        """Remove a class that has no images."""
        if self._relabelled(old, old):
            raise OptionError(f"“{old}” has images, so merge it into another class")
        return Done(self._apply({}, [each for each in self._table.classes if each != old]))

    def order_classes(self, names: list[str]) -> Done:
        """Put the classes in this order. Any that it does not name come last."""
        places = {name: at for at, name in enumerate(names)}
        classes = sorted(self._table.classes, key=lambda name: places.get(name, len(places)))
        return Done(self._apply({}, classes))

    def settle_lost(self, restore: bool) -> Done:
        """Put back the labels that another program changed, or else leave them as it did."""
        if restore:
            return Done(self._apply(self._table.lost))
        self._table.forget_lost()
        return Done(None)

    def _relabelled(self, old: str, new: str) -> dict[str, Mark]:
        marks = self._table.marks.items()
        return {name: mark._replace(label=new) for name, mark in marks if mark.label == old}


def _changed(mark: Mark, change: dict[str, Any]) -> Mark:
    """Apply one change. With a label come the `proposal` in view, and whether it was `drawn`."""
    if "skipped" in change:
        return mark._replace(skipped=bool(change["skipped"]))
    if "confirmed" in change:
        return mark._replace(confirmed=bool(change["confirmed"] and mark.label))
    label, proposal = change["label"], change.get("proposal")
    if not label:
        return Mark()
    if proposal:
        origin = ACCEPTED if label == proposal else CORRECTED
    else:
        origin = DRAWN if change.get("drawn") or mark.origin == DRAWN else OWN
    return Mark(label, origin, confirmed=mark.confirmed and label == mark.label)
