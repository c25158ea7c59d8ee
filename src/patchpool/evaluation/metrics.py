"""Scores of predictions against the truth, as plain values."""

from typing import Any

import numpy as np

from patchpool.model.task import Regression, Task

CONFIDENCE = 0.95
_CALIBRATION_BINS = 15


def exact_interval(successes: float, trials: float) -> tuple[float, float]:
    """The two-sided Clopper–Pearson interval of a proportion."""
    from scipy.special import betaincinv  # Slow to import, and `predict` never needs it.

    tail, failures = (1 - CONFIDENCE) / 2, trials - successes
    low = betaincinv(successes, failures + 1, tail) if successes > 0 else 0
    high = betaincinv(successes + 1, failures, 1 - tail) if failures > 0 else 1
    return float(low), float(high)


def independent_count(outcomes: np.ndarray, units: np.ndarray | None) -> float:
    """Give the effective number of images, which is lower the more those of one unit agree.

    A few units that happen to be alike do not show that their images are independent. So one more
    unit is supposed, of the usual size, whose images all have the least usual outcome.
    """
    if units is None:
        return len(outcomes)
    _, own, sizes = np.unique(units, return_inverse=True, return_counts=True)
    count, deviations = len(sizes), outcomes - outcomes.mean()
    spread = np.square(np.bincount(own, deviations)).sum() * count / max(count - 1, 1)
    spread += np.square((sizes[own].mean() - 1) * np.abs(deviations).max())
    if count == len(outcomes) or spread < 1e-12:
        return float(count)
    return float(np.clip(outcomes.var() * len(outcomes) ** 2 / spread, count, len(outcomes)))


def independent_scores(scores: np.ndarray, units: np.ndarray) -> float:
    """The same from the ranks of scores. Errors are often too few to show how far units agree."""
    return independent_count(np.searchsorted(np.sort(scores), scores), units)


def conformal_rank(count: int, share: float) -> int:
    """Which of `count` sorted scores a `share` of new ones will exceed. It may be past the last."""
    return int(np.ceil((count + 1) * (1 - share))) - 1


def proportion(outcomes: np.ndarray, units: np.ndarray | None = None) -> dict[str, Any]:
    """Count the true outcomes, and bound their rate."""
    count, rate, interval = int(outcomes.sum()), None, (0.0, 1.0)
    if len(outcomes):
        rate, trials = float(outcomes.mean()), independent_count(outcomes, units)
        interval = exact_interval(rate * trials, trials)
    return {"count": count, "of": len(outcomes), "rate": rate, "interval": list(interval)}


def _balanced(by_class: list[dict[str, Any]]) -> dict[str, Any]:
    """The mean recall, with an interval from each class's own, by Zou and Donner's method."""
    tested = np.array([[each["rate"], *each["interval"]] for each in by_class if each["of"]])
    total, untested = tested[:, 0].sum(), len(by_class) - len(tested)
    below, above = np.linalg.norm(tested[:, 1:] - tested[:, :1], axis=0)
    bounds = np.array([total - below, total + above + untested]) / len(by_class)
    return {
        "balanced_accuracy": float(total / len(by_class)),
        "balanced_interval": bounds.clip(0, 1).tolist(),
    }


def reliability(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Bin images by their highest probability: rows of counts, mean confidence and accuracy."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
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
) -> dict[str, Any]:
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
    counts, confidence, accuracy = reliability(probabilities, truth)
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
        for name, among in (("misses", truth == positive), ("false_alarms", truth != positive)):
            wrong = (decisions == positive)[among] != (name == "misses")
            metrics[name] = proportion(wrong, None if units is None else units[among])
    return metrics


def regression_metrics(
    truth: np.ndarray, predicted: np.ndarray, units: np.ndarray | None = None
) -> dict[str, Any]:
    """Score values of shape (images, outputs). `interval` bounds the mean absolute error.

    Images that share a value in `units` are not counted as independent, unless all of them do.
    """
    from scipy.special import stdtrit

    errors = np.abs(predicted - truth).mean(axis=1)
    squared, spread = np.square(predicted - truth).mean(), truth.var(axis=0).mean()
    deviations = errors - errors.mean()
    if units is not None and (own := np.unique(units, return_inverse=True)[1]).any():
        deviations = np.bincount(own, deviations)
    freedom = max(len(deviations) - 1, 1)
    standard_error = np.sqrt(np.square(deviations).sum() * len(deviations) / freedom) / len(errors)
    reach = stdtrit(freedom, (1 + CONFIDENCE) / 2) * standard_error
    return {
        "images": len(truth),
        "r2": float(1 - squared / spread) if spread > 0 else None,
        "rmse": float(np.sqrt(squared)),
        "mae": float(errors.mean()),
        "interval": [max(float(errors.mean() - reach), 0), float(errors.mean() + reach)],
    }


def score(
    task: Task,
    truth: np.ndarray,
    scores: np.ndarray,
    units: np.ndarray | None,
    required: np.ndarray | None = None,
) -> dict[str, Any]:
    """Give the metrics that suit a task, for a head's scores (images, outputs)."""
    if isinstance(task, Regression):
        return regression_metrics(truth, scores, units)
    probabilities, decisions = task.answer(scores)
    positive = task.threshold.positive if task.threshold else None
    return classification_metrics(truth, decisions, probabilities, positive, units, required)
