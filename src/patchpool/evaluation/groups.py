"""Groups of images, such as patients: the figures over them, and a row for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from patchpool.model.model import Model
from patchpool.stats.groups import GroupSums
from patchpool.tasks.groups import Errors
from patchpool.tasks.task import Predictions, Task, Values


def group_figures(task: Task, truth: np.ndarray, scores: np.ndarray, groups: Any) -> Values:
    """Count the groups and, if each has a label of its own, score the model's calls on them."""
    names, numbers = np.unique(np.asarray(groups).astype(str), return_inverse=True)
    worth_it = 1 < len(names) < len(numbers)
    over = task.over_groups(truth, scores, numbers) if worth_it else None
    return {"groups": len(names), "over_groups": over}


def known_errors(model: Model) -> Errors:
    """Choose the held-out scores that say most about a group which the model has not seen."""
    record, held, by_runs = model.record, model.held_out, model.held_out_by_runs
    grouped = "groups" in (record.expected or {})
    if held is None or by_runs is None or not np.isin(held.truth, by_runs.truth).all():
        return Errors(held, grouped)
    found = {"group_from", "group_column"}.intersection(record.expected_by_runs or {})
    return Errors(by_runs, grouped or bool(found))


class GroupSummary:
    """Gathers predictions, in the order of their `groups`, into a row for each group."""

    def __init__(self, model: Model, groups: Sequence[str]) -> None:
        numbers: dict[str, int] = {}
        self._numbers = np.array([numbers.setdefault(each, len(numbers)) for each in groups])
        self._model, self._names, self._done = model, list(numbers), 0
        self._unfamiliar = np.zeros(len(numbers), int)
        self._sums: GroupSums | None = None

    def add(self, found: Predictions) -> None:
        """Take in the next images."""
        usable = np.delete(np.arange(len(found.scores)), list(found.failures))
        groups, values = self._numbers[self._done + usable], self._model.task.group_values(found)
        self._sums = self._sums or GroupSums(len(self._names), values.shape[1])
        self._sums.add(groups, values[usable])
        np.add.at(self._unfamiliar, groups, found.unfamiliar[usable])
        self._done += len(found.scores)

    def rows(self) -> Iterator[Values]:
        """Yield each group's cells. One with no usable image has only its counts."""
        sums = self._sums
        assert sums is not None
        unreadable = (sizes := np.bincount(self._numbers)) - sums.images
        table = self._model.task.group_table(sums, unreadable, known_errors(self._model))
        for at, name in enumerate(self._names):
            counts = {"images": sizes, "unreadable": unreadable, "unfamiliar": self._unfamiliar}
            cells = {title: values.item(at) for title, values in table.columns.items()}
            yield {
                "group": name,
                **{title: values.item(at) for title, values in counts.items()},
                **{k: v if sums.images[at] and v == v else None for k, v in cells.items()},
                "note": table.note or None,
            }
