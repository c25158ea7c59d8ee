"""How well maps of classes overlap the true masks, with intervals over images."""

from typing import Any

import numpy as np

from patchpool.stats.intervals import exact_interval, jackknife_interval

# What is counted for each class of each image, among its labelled pixels.
HITS, PREDICTED, TRUE, TALLIES = range(4)
FIGURES = ("iou", "dice", "area_error", "area_bias")
_RANGES = ((0, 1), (0, 1), (0, np.inf), (-1, np.inf))


def tallies_of(confusion: np.ndarray) -> np.ndarray:
    """Count (TALLIES, classes) from pixels by true class and then by predicted class."""
    return np.array([confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)])


def _figures(sums: np.ndarray) -> np.ndarray:
    """Give the FIGURES (figures, ..., classes) from sums of tallies and of errors in area."""
    hits, predicted, true, errors = np.moveaxis(sums, -2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        overlaps = hits / (predicted + true - hits), 2 * hits / (predicted + true)
        areas = np.where(true > 0, np.array([errors, predicted - true]) / true, np.nan)
    return np.array([*overlaps, *areas])


def _mean(values: np.ndarray) -> np.ndarray:
    """Average over the classes that are in a mask or in a map."""
    return np.nansum(values, axis=-1) / np.isfinite(values).sum(axis=-1).clip(1)


def mean_iou(tallies: np.ndarray) -> np.ndarray:
    """Give it for each set of tallies (..., TALLIES, classes)."""
    return _mean(_figures(_with_errors(tallies))[0])


def _with_errors(tallies: np.ndarray) -> np.ndarray:
    errors = np.abs(tallies[..., PREDICTED, None, :] - tallies[..., TRUE, None, :])
    return np.concatenate([tallies, errors], axis=-2).astype(float)


def overlap_metrics(tallies: np.ndarray, units: np.ndarray, names: list[str]) -> dict[str, Any]:
    """Score all pixels together, from each image's `tallies`. Images of a unit are not independent.

    `area_error` is the sum of each image's error in a class's area, and `area_bias` the error of
    the total. Both are shares of the true total.
    """
    distinct, own = np.unique(units, return_inverse=True)
    own = own if len(distinct) > 1 else np.arange(len(units))
    by_unit = np.zeros((own.max() + 1, TALLIES + 1, len(names)))
    np.add.at(by_unit, own, _with_errors(tallies))
    total = by_unit.sum(axis=0)
    whole, without, by_class = _figures(total), _figures(total - by_unit), {}
    for at, name in enumerate(names):
        by_class[name] = figures = dict[str, Any](pixels=int(total[TRUE, at]))
        # A class in one unit alone shows nothing of how it varies.
        varies = np.count_nonzero(by_unit[:, TRUE, at]) > 1
        for figure, value, others, bounds in zip(
            FIGURES, whole[:, at], without[..., at], _RANGES, strict=True
        ):
            figures[figure] = float(value) if np.isfinite(value) else None
            interval = jackknife_interval(value, others, *bounds) if varies else None
            figures[f"{figure}_interval"] = interval
    mean, count = float(_mean(whole[0])), len(by_unit)
    interval = jackknife_interval(mean, _mean(without[0]), 0, 1)
    return {
        "images": len(tallies),
        "mean_iou": mean,
        "interval": interval or list(exact_interval(mean * count, count)),
        "pixel_accuracy": float(total[HITS].sum() / max(total[TRUE].sum(), 1)),
        "by_class": by_class,
    }
