"""ROC and precision-recall curves with their areas, and precision and F1."""

from typing import Any

import numpy as np

_DRAWN_STEPS = 200


def _counts(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the positives and the negatives at each distinct score, from the highest down."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    return np.bincount(ranks, positive), np.bincount(ranks, ~positive)


def roc_of_counts(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """Give the rates of false alarms and of hits, (2, points), from counts by falling score."""
    return np.array([np.r_[0, own.cumsum()] / own.sum() for own in (negatives, positives)])


def roc_curve(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Give the rates of false alarms and of hits, (2, points)."""
    return roc_of_counts(*_counts(positive, scores))


def area(curve: np.ndarray) -> float:
    """The area under straight lines through points (2, n)."""
    return round(float(np.trapezoid(curve[1], curve[0])), 12)


def roc_area(positive: np.ndarray, scores: np.ndarray) -> float | None:
    """The chance that a positive outscores a negative, or None if either kind is absent."""
    return area(roc_curve(positive, scores)) if 0 < positive.sum() < len(positive) else None


def precision_curve(positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Give the recalls and the precisions, (2, points)."""
    hits, alarms = (own.cumsum() for own in _counts(positive, scores))
    return np.array([hits / hits[-1], hits / (hits + alarms)])


def average_precision(positive: np.ndarray, scores: np.ndarray) -> float:
    """The precision at each positive image, averaged."""
    recalls, precisions = precision_curve(positive, scores)
    return float(np.diff(recalls, prepend=0) @ precisions)


def thinned(curve: np.ndarray) -> np.ndarray:
    """Keep enough points, of (2, n), to draw a curve to within a two-hundredth."""
    moved = np.diff(np.floor(curve * _DRAWN_STEPS), axis=1).any(axis=0)
    return curve[:, np.r_[True, moved] | np.r_[moved, True]][
        :, :: len(moved[moved]) // (4 * _DRAWN_STEPS) + 1
    ]


def curve_points(positive: np.ndarray, scores: np.ndarray) -> dict[str, Any] | None:
    """Give both curves as lists, or None unless there are images of both kinds."""
    if not 0 < positive.sum() < len(positive):
        return None
    roc, precision = (
        thinned(curve(positive, scores)).round(5).tolist() for curve in (roc_curve, precision_curve)
    )
    return {
        "roc": dict(zip(("false_alarms", "recall"), roc, strict=True)),
        "precision_recall": dict(zip(("recall", "precision"), precision, strict=True)),
    }


def against_the_rest(
    own: np.ndarray, answered: np.ndarray, scores: np.ndarray, with_curves: bool = True
) -> dict[str, Any]:
    """Give one class's figures, from masks of its images and of the answers that name it."""
    hits, area = int((own & answered).sum()), roc_area(own, scores)
    involved = int(own.sum() + answered.sum())
    return {
        "precision": hits / max(int(answered.sum()), 1) if involved else None,
        "f1": 2 * hits / involved if involved else None,
        "auroc": area,
        "average_precision": None if area is None else average_precision(own, scores),
        "curves": curve_points(own, scores) if with_curves else None,
    }
