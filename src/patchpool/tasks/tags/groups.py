"""A tagger's shares and calls for each group. Each tag is a question with two classes."""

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
from patchpool.tasks.tags.metrics import wholly_right
from patchpool.tasks.task import UNKNOWN, Values


def tag_shares(
    names: list[str], sums: GroupSums, answered: np.ndarray | None, errors: Errors
) -> GroupTable:
    """Give each tag's share. `answered` are the decisions on any held-out images."""
    counts, held = sums.totals.astype(int), errors.held
    shares, telling = np.empty((3, *counts.shape)), np.empty(len(names), bool)
    for at, own in enumerate(counts.T):
        confusion = None
        if held is not None and answered is not None:
            known = held.truth[:, at] != UNKNOWN
            tested = held.truth[known, at], answered[known, at], held.units[known]
            confusion = Confusion.of(*tested, 2, errors.grouped)
        both, corrected = shares_of(np.c_[sums.images - own, own], confusion)
        shares[..., at], telling[at] = both[..., 1], corrected[1]
    return share_table(names, counts, shares, telling, errors)


def tag_figures(
    truth: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray, groups: np.ndarray
) -> Values | None:
    """A group gets the tags that at least half its images get, and ranks by mean probability."""
    labels, mixed = shared_labels(truth, groups, truth != UNKNOWN)
    answered, chances = np.hsplit(GroupSums.of(groups, np.c_[decisions, probabilities]).means, 2)
    right, known = wholly_right(labels, answered >= 0.5), (labels != UNKNOWN).any(axis=1)
    return over_groups(right[known], labels[known], chances[known], mixed[known])
