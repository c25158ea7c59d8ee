"""ROC and precision-recall curves with their areas, and precision and F1."""

from typing import Any

import numpy as np

from patchpool.stats.intervals import exact_interval, independent_scores

_DRAWN_STEPS = 200


def _counts(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the positives and the negatives at each distinct score, from the highest down."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    return np.bincount(ranks, positive), np.bincount(ranks, ~positive)


def roc_of_counts(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Give the rates of false alarms and of hits, (2, points), from counts by falling score."""
    return np.array([np.r_[0, own.cumsum()] / own.sum() for own in (negatives, positives)])


def area(curve: np.ndarray) -> float:
    """The area under straight lines through points (2, n)."""
    return round(float(np.trapezoid(curve[1], curve[0])), 12)


def roc_area(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative, or None if either kind is absent."""
    is_mixed = 0 < positive.sum() < len(positive)
    return area(roc_of_counts(*_counts(positive, scores))) if is_mixed else None


def thinned(curve: np.ndarray) -> np.ndarray:
    """Keep enough points, of (2, n), to draw a curve to within a two-hundredth."""
    moved = np.diff(np.floor(curve * _DRAWN_STEPS), axis=1).any(axis=0)
    return curve[:, np.r_[True, moved] | np.r_[moved, True]][
        :, :: len(moved[moved]) // (4 * _DRAWN_STEPS) + 1
    ]


def _points(curve: np.ndarray, across: str, up: str) -> dict[str, list[float]]:
    return dict(zip((across, up), thinned(curve).round(5).tolist(), strict=True))


def against_the_rest(
    own: np.ndarray, answered: np.ndarray, scores: np.ndarray, with_curves: bool = True
) -> dict[str, Any]:
    """Give one class's figures, from masks of its images and of the answers that name it."""
    right, involved = int((own & answered).sum()), int(own.sum() + answered.sum())
    figures = {
        "precision": right / max(int(answered.sum()), 1) if involved else None,
        "f1": 2 * right / involved if involved else None,
    }
    if not 0 < own.sum() < len(own):
        return figures | dict.fromkeys(("auroc", "average_precision", "curves"))
    counts = _counts(own, scores)
    roc, (hits, alarms) = roc_of_counts(*counts), np.cumsum(counts, axis=1)
    recalls, precisions = curve = np.array([hits / hits[-1], hits / (hits + alarms)])
    curves = None
    if with_curves:
        curves = {"roc": _points(roc, "false_alarms", "recall")}
        curves["precision_recall"] = _points(curve, "recall", "precision")
    average = round(float(np.diff(recalls, prepend=0) @ precisions), 12)
    return figures | {"auroc": area(roc), "average_precision": average, "curves": curves}


def roc_interval(auroc: float, positives: float, negatives: float) -> list[float]:
    """Bound an AUROC as a proportion of so many trials that it has Newcombe's variance.

    Unlike a resampled interval, this does not vanish when the classes are wholly apart.
    """
    shape = (1 - auroc) / (2 - auroc) + auroc / (1 + auroc)
    trials = positives * negatives / (1 + ((positives + negatives) / 2 - 1) * shape)
    return list(exact_interval(auroc * trials, trials))


def area_intervals(
    figures: dict[str, Any], own: np.ndarray, scores: np.ndarray, units: np.ndarray
) -> dict[str, list[float] | None]:
    """Bound the areas of `against_the_rest`, allowing for images that share a unit.

    Average precision is bounded as a proportion of the positives, after Boyd, Eng and Page 2013.
    """
    if figures["auroc"] is None:
        return dict.fromkeys(("auroc_interval", "average_precision_interval"))
    positives, negatives = (independent_scores(scores[side], units[side]) for side in (own, ~own))
    average = figures["average_precision"]
    return {
        "auroc_interval": roc_interval(figures["auroc"], positives, negatives),
        "average_precision_interval": list(exact_interval(average * positives, positives)),
    }
