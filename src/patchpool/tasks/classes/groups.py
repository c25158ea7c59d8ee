"""A classifier's call for each group, from sums of its images' answers and probabilities."""

import numpy as np

from patchpool.stats.groups import GroupSums
from patchpool.stats.shares import Confusion
from patchpool.tasks.groups import (
    Errors,
    GroupTable,
    over_groups,
    share_table,
    shared_labels,
    shares_of,
)
from patchpool.tasks.task import Values


def votes(probabilities: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Give what is summed: a mark for each image's answer, and then its probabilities."""
    return np.c_[decisions[:, None] == np.arange(probabilities.shape[1]), probabilities]


def _calls(sums: GroupSums) -> np.ndarray:
    """Choose the commonest answer and, of several, the one with the highest mean probability."""
    counts, chances = np.hsplit(sums.totals, 2)
    return (counts + chances / (sums.images[:, None] + 1)).argmax(axis=1)


def class_table(
    names: list[str], sums: GroupSums, answered: np.ndarray | None, errors: Errors
) -> GroupTable:
    """Give the calls and the shares. `answered` are the decisions on any held-out images."""
    counts, held, confusion = np.hsplit(sums.totals, 2)[0].astype(int), errors.held, None
    if held is not None and answered is not None:
        confusion = Confusion.of(held.truth, answered, held.units, len(names), errors.grouped)
    columns, note = share_table(names, counts, *shares_of(counts, confusion), errors)
    return GroupTable({"label": np.array(names, object)[_calls(sums)]} | columns, note)


def class_figures(truth: np.ndarray, voted: np.ndarray, groups: np.ndarray) -> Values | None:
    """Score the calls, and rank the groups by their mean probabilities."""
    sums, (labels, mixed) = GroupSums.of(groups, voted), shared_labels(truth, groups)
    chances = np.hsplit(sums.means, 2)[1]
    marks = 1 * (labels == np.arange(chances.shape[1]))
    first = 1 if chances.shape[1] == 2 else 0  # Two classes have one curve between them.
    return over_groups(_calls(sums) == labels[:, 0], marks[:, first:], chances[:, first:], mixed)
