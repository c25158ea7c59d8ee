"""A classifier's figures."""

from collections.abc import Sequence
from typing import NotRequired, TypedDict

import numpy as np

from patchpool.messages import percent
from patchpool.stats.intervals import Proportion, error_rates, interval_of_mean, proportion
from patchpool.tasks.task import MOST_LISTED, Table, Values, lowest, recall_row

_CALIBRATION_BINS = 15
_WEAKEST_CLASSES, _CONFUSIONS = 10, 5


class Estimate(TypedDict):
    """What is printed of a stored estimate. The first files lack some of it."""

    images: int
    accuracy: float
    interval: tuple[float, float]
    balanced_accuracy: float
    balanced_interval: NotRequired[tuple[float, float]]
    calibration_error: float
    by_class: NotRequired[list[Proportion]]
    misses: NotRequired[Proportion]
    false_alarms: NotRequired[Proportion]
    folds: NotRequired[int]


def _balanced(by_class: list[Values]) -> Values:
    """The mean recall. A class with no images counts as missed, but may have any recall."""
    rates, own = ([each[key] for each in by_class if each["of"]] for key in ("rate", "interval"))
    tested = len(rates) / len(by_class)
    bounds = tested * np.array(interval_of_mean(rates, own)) + [0, 1 - tested]
    return {
        "balanced_accuracy": float(np.sum(rates) / len(by_class)),
        "balanced_interval": bounds.clip(0, 1).tolist(),
    }


def reliability(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Bin answers by their probability: rows of counts, mean confidence and accuracy."""
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    counts, *sums = (np.bincount(bins, by, _CALIBRATION_BINS) for by in (None, confidence, right))
    return np.array([counts, *(sums / counts.clip(1))])


def classification_metrics(
    truth: np.ndarray,
    decisions: np.ndarray,
    probabilities: np.ndarray,
    positive: int | None = None,
    units: np.ndarray | None = None,
    required: np.ndarray | None = None,
) -> Values:
    """Score class numbers. A truth past the model's classes is a class that it never saw.

    `confusion[t][d]` counts images of class t answered as d. `recalls` has None for a class with
    no images. Images that share a value in `units` are not counted as independent. A class in the
    mask `required` counts in the balanced accuracy even if it has no images, as if all were missed.
    """
    classes = probabilities.shape[1]
    confusion = np.zeros((max(classes, truth.max() + 1), classes), int)
    np.add.at(confusion, (truth, decisions), 1)
    members = np.split(np.argsort(truth, kind="stable"), np.cumsum(confusion.sum(axis=1))[:-1])
    by_class = [
        proportion(decisions[own] == truth[own], None if units is None else units[own])
        for own in members
    ]
    counted = [
        each
        for at, each in enumerate(by_class)
        if each["of"] or (required is not None and required[at])
    ]
    counts, confidence, accuracy = reliability(
        probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    )
    overall = proportion(truth == decisions, units)
    metrics = {
        "images": len(truth),
        "accuracy": overall["rate"],
        "interval": overall["interval"],
        **_balanced(counted),
        "calibration_error": float(counts @ np.abs(confidence - accuracy) / len(truth)),
        "recalls": [each["rate"] for each in by_class],
        "by_class": by_class,
        "confusion": confusion.tolist(),
    }
    if positive is not None:
        metrics |= error_rates(truth == positive, decisions == positive, units)
    return metrics


def recall_table(by_class: list[Values], names: Sequence[str], wanted: Sequence[object]) -> Table:
    """Word the recalls of the `wanted` classes or, of many, the lowest."""
    listed, title = [at for at, each in enumerate(wanted) if each], "Recall by class:"
    if len(listed) > MOST_LISTED:
        title = f"Lowest recalls, of {len(listed):,} classes (--json has them all):"
        listed = sorted(listed, key=lambda each: by_class[each]["rate"] or 0)[:_WEAKEST_CLASSES]
    return Table(title, [recall_row(names[each], by_class[each]) for each in listed], "<><")


def weakest_table(metrics: Values, names: Sequence[str]) -> Table:
    """Word the lowest recalls and, given the confusion, the commonest wrong answer for each."""
    by_class, rows = dict(zip(names, metrics["by_class"], strict=False)), []
    for name in lowest({name: own["rate"] for name, own in by_class.items()}):
        mistake, at = "", names.index(name)
        if "confusion" in metrics:
            wrong = [count * (given != at) for given, count in enumerate(metrics["confusion"][at])]
            mistake = f"{max(wrong):,} taken for {names[wrong.index(max(wrong))]}"
        rows.append((*recall_row(name, by_class[name]), mistake))
    return Table("The weakest classes", rows, "<><<")


def commonest_confusions(confusion: np.ndarray, count: int) -> list[tuple[int, int, int]]:
    """List at most `count` true classes, each with a wrong answer and how often it was given."""
    truth, answer = np.nonzero(confusion * (1 - np.eye(*confusion.shape)))
    order = np.argsort(-confusion[truth, answer], kind="stable")[:count]
    return [(truth[at], answer[at], confusion[truth[at], answer[at]]) for at in order]


def confusion_table(confusion: np.ndarray, names: Sequence[str]) -> Table:
    """Word the commonest confusions."""
    rows = [
        (f"{count:,}", f"{names[truth]} taken for {names[answer]}")
        for truth, answer, count in commonest_confusions(confusion, _CONFUSIONS)
    ]
    return Table("Commonest confusions:", rows, "><")


def figure_rows(metrics: Values) -> list[tuple[str, str]]:
    """Word any precision, F1 and areas, two to a row."""
    titles = ("precision", "F1", "AUROC", "average precision")
    values = map(metrics.get, ("precision", "f1", "auroc", "average_precision"))
    shown = [f"{t} {percent(v)}" for t, v in zip(titles, values, strict=True) if v is not None]
    positive = metrics.get("positive")
    subject = "Mean of the classes" if positive is None else f"For {positive}"
    return [(subject * (not at), ", ".join(shown[at : at + 2])) for at in range(0, len(shown), 2)]
