"""A tagger's figures: each tag's, on the images where it is known, and their means."""

from itertools import compress
from typing import NotRequired, TypedDict

import numpy as np

from patchpool.messages import counted, percent
from patchpool.stats.calibration import sigmoid
from patchpool.stats.curves import against_the_rest, area_intervals
from patchpool.stats.groups import GroupSums
from patchpool.stats.intervals import Proportion, error_rates, interval_of_mean, proportion
from patchpool.tasks.task import MOST_LISTED, UNKNOWN, Table, Values, lowest

_AREAS = ("average_precision", "auroc")


class _TagEstimate(TypedDict):
    average_precision: float | None
    average_precision_interval: tuple[float, float] | None
    auroc: float | None
    precision: float | None
    misses: Proportion
    false_alarms: Proportion


class Estimate(TypedDict):
    """What is printed of a stored estimate."""

    images: int
    average_precision: float | None
    interval: tuple[float, float] | None
    auroc: float | None
    auroc_interval: tuple[float, float] | None
    exact_match: Proportion
    by_tag: dict[str, _TagEstimate]
    folds: NotRequired[int]


def wholly_right(truth: np.ndarray, decisions: np.ndarray) -> np.ndarray:
    """Mark the images whose known tags are all answered rightly."""
    return ((truth == decisions) | (truth == UNKNOWN)).all(axis=1)


def _one_tag(
    truth: np.ndarray, answered: np.ndarray, scores: np.ndarray, units: np.ndarray
) -> Values:
    known = truth != UNKNOWN
    own, answered, scores, units = (each[known] for each in (truth == 1, answered, scores, units))
    figures = against_the_rest(own, answered, scores, with_curves=False)
    del figures["curves"]
    precision = proportion(own[answered], units[answered])
    return {
        "images": len(own),
        **figures,
        **area_intervals(figures, own, scores, units),
        "precision": precision["rate"],
        "precision_interval": precision["interval"],
        **error_rates(own, answered, units),
    }


def _correlations(truth: np.ndarray, scores: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Measure how far tags go wrong on the same units, as "cloud" and "haze" would."""
    errors = np.square(truth - sigmoid(scores)) * (truth != UNKNOWN)
    own = np.unique(units, return_inverse=True)[1]
    totals = GroupSums.of(own, errors - errors.mean(axis=0)).totals
    totals /= np.linalg.norm(totals, axis=0).clip(1e-100)
    return np.maximum(totals.T @ totals, np.eye(truth.shape[1]))


def tag_metrics(
    truth: np.ndarray,
    decisions: np.ndarray,
    scores: np.ndarray,
    units: np.ndarray,
    names: list[str],
) -> Values:
    """Score tags (images, tags). A mean is over those that some images have and some lack."""
    columns = zip(names, truth.T, decisions.T == 1, scores.T, strict=True)
    by_tag = {name: _one_tag(own, said, values, units) for name, own, said, values in columns}
    is_scored = [own["auroc"] is not None for own in by_tag.values()]
    scored, metrics = list(compress(by_tag.values(), is_scored)), Values()
    alike = _correlations(truth[:, is_scored], scores[:, is_scored], units)
    for name, title in zip(_AREAS, ("interval", "auroc_interval"), strict=True):
        values, bounds = ([own[key] for own in scored] for key in (name, f"{name}_interval"))
        metrics[name] = float(np.mean(values)) if scored else None
        metrics[title] = interval_of_mean(values, bounds, alike) if scored else None
    labelled = (truth != UNKNOWN).any(axis=1)
    right = proportion(wholly_right(truth, decisions)[labelled], units[labelled])
    return {"images": len(truth), **metrics, "exact_match": right, "by_tag": by_tag}


def weakest_first(by_tag: dict[str, Values]) -> list[str]:
    """Order tags by average precision, with any that have none at the end."""
    return sorted(by_tag, key=lambda name: by_tag[name]["average_precision"] or np.inf)


def weakest_table(by_tag: dict[str, Values]) -> Table:
    """Word the errors of the tags with the lowest average precision."""

    def cells(name: str, own: Values) -> tuple[str, ...]:
        misses, alarms = own["misses"], own["false_alarms"]
        caught = f"caught {misses['of'] - misses['count']:,} of {misses['of']:,}"
        wrong = counted(alarms["count"], "false alarm")
        return name, f"average precision {percent(own['average_precision'])}", caught, wrong

    names = lowest({name: own["average_precision"] for name, own in by_tag.items()})
    return Table("The weakest tags", [cells(name, by_tag[name]) for name in names], "<<<<")


def tag_table(by_tag: dict[str, Values]) -> Table:
    """Word each tag's figures or, of many, the weakest tags'."""

    def cells(name: str, own: Values) -> tuple[str, ...]:
        bounds, misses = own["average_precision_interval"], own["misses"]
        interval = " to ".join(map(percent, bounds)) if bounds else "–"
        recall = 1 - misses["rate"] if misses["of"] else None
        rates = map(percent, (own["auroc"], recall, own["precision"]))
        return name, f"{misses['of']:,}", percent(own["average_precision"]), interval, *rates

    title, listed = "By tag:", list(by_tag)
    if len(listed) > MOST_LISTED:
        title = f"The weakest of {len(listed):,} tags (--json has them all):"
        listed = weakest_first(by_tag)[:MOST_LISTED]
    header = ("Tag", "Images", "Average precision", "95% interval", "AUROC", "Recall", "Precision")
    return Table(title, [header, *(cells(name, by_tag[name]) for name in listed)], "<>>>>>>")
