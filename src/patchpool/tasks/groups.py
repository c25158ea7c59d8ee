"""What tasks share in speaking of groups: columns of shares, and figures over groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from patchpool.messages import counted, percent, some_of
from patchpool.stats.curves import roc_area, roc_interval
from patchpool.stats.groups import GroupSums
from patchpool.stats.intervals import interval_of_mean, proportion
from patchpool.stats.shares import Confusion, corrected_shares, plain_shares
from patchpool.stats.thresholds import HeldOut

_MOSTLY = 0.9  # A few groups with a slip in their labels should not silence the figures.


class Errors(NamedTuple):
    """What is known of a model's errors: any `held` scores, and whether their units are groups."""

    held: HeldOut | None
    grouped: bool


class GroupTable(NamedTuple):
    """Columns with a value for each group, or NaN for none, and a `note` that holds for all."""

    columns: dict[str, np.ndarray]
    note: str = ""


class OverGroups(TypedDict):
    """What `over_groups` gives."""

    groups: int
    mixed: int
    accuracy: float
    interval: tuple[float, float]
    auroc: float | None
    auroc_interval: tuple[float, float] | None


def columns_by_class(names: Sequence[str], figures: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Name the columns of figures (groups, classes), as in `share_rust`."""
    return {
        f"{figure}_{name}": values[:, at]
        for at, name in enumerate(names)
        for figure, values in figures.items()
    }


def shares_of(counts: np.ndarray, confusion: Confusion | None) -> tuple[np.ndarray, np.ndarray]:
    """Give shares and bounds (3, groups, classes), and mark the classes that could be corrected."""
    shares = plain_shares(counts)
    if confusion is None:
        return shares, np.zeros(counts.shape[1], bool)
    if (telling := confusion.telling).any():
        shares = np.where(telling, corrected_shares(counts, confusion), shares)
    return shares, telling


def share_table(
    names: Sequence[str],
    counts: np.ndarray,
    shares: np.ndarray,
    telling: np.ndarray,
    errors: Errors,
) -> GroupTable:
    """Give each class its count, and what `shares_of` found. The note says what that leaves out."""
    figures = {"count": counts} | dict(zip(("share", "low", "high"), shares.round(6), strict=True))
    notes = []
    if errors.held is None:
        notes.append("The shares are not corrected: the model keeps no estimate of its errors.")
    elif weak := [name for name, tells in zip(names, telling, strict=True) if not tells]:
        notes.append(
            f"Not corrected, since the model is too weak or too little tested: {some_of(weak, 12)}."
        )
    if telling.any() and not errors.grouped:
        notes.append(
            "The model was trained without groups, so the intervals assume that it errs as often "
            "in every group."
        )
    return GroupTable(columns_by_class(names, figures), " ".join(notes))


def shared_labels(
    truth: np.ndarray, groups: np.ndarray, known: np.ndarray | bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Give each group's labels (groups, columns), or −1 if not `known`, and mark mixed groups."""
    values = truth.reshape(len(truth), -1).astype(float)
    highest, lowest = (
        sign * GroupSums.of(groups, np.where(known, sign * values, -1e9)).highest
        for sign in (1, -1)
    )
    return highest.clip(-1).astype(int), (highest > lowest).any(axis=1)


def over_groups(
    right: np.ndarray, truth: np.ndarray, scores: np.ndarray, mixed: np.ndarray
) -> dict[str, Any] | None:
    """Score groups' calls, unless too many are `mixed`, and so have no one label.

    `truth` (groups, columns) is 1, 0 or else unknown. The AUROC is the mean over its columns.
    """
    if mixed.mean() > 1 - _MOSTLY + 1e-9:
        return None
    areas, bounds = [], []
    for own, values in zip(truth[~mixed].T, scores[~mixed].T, strict=True):
        if (area := roc_area(own[own >= 0] == 1, values[own >= 0])) is not None:
            areas.append(area)
            bounds.append(roc_interval(area, np.sum(own == 1), np.sum(own == 0)))
    found = proportion(right[~mixed])
    alike = np.ones((len(areas), len(areas)))  # One wrong group lowers several classes' areas.
    return {
        "groups": found["of"],
        "mixed": int(mixed.sum()),
        "accuracy": found["rate"],
        "interval": found["interval"],
        "auroc": float(np.mean(areas)) if areas else None,
        "auroc_interval": interval_of_mean(areas, bounds, alike) if areas else None,
    }


def group_rows(metrics: dict[str, Any]) -> list[tuple[str, str]]:
    """Word any figures over groups."""
    if not (own := metrics.get("over_groups")):
        return []

    def rate(name: str, interval: str) -> str:
        return f"{percent(own[name])} (95% interval {' to '.join(map(percent, own[interval]))})"

    mixed = f", leaving out {own['mixed']:,} with mixed labels" * bool(own["mixed"])
    accuracy = f"{rate('accuracy', 'interval')} of {counted(own['groups'], 'group')}{mixed}"
    areas = [] if own["auroc"] is None else [("AUROC over groups", rate("auroc", "auroc_interval"))]
    return [("Accuracy over groups", accuracy), *areas]
