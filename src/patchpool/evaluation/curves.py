"""ROC and precision-recall curves, and their areas."""

import numpy as np

_DRAWN_STEPS = 200


def _counts(positive: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count the positives and the negatives at each distinct score, from the highest down."""
    levels = np.unique(-scores, return_inverse=True)[1]
    return np.bincount(levels, positive), np.bincount(levels, ~positive)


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
