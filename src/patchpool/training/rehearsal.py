"""Keeping some images' features, in little room, for a model with a rare class."""

from typing import NamedTuple

import numpy as np
from scipy.fft import dct, idct

from patchpool.model.head import Head
from patchpool.model.memories import Rehearsal
from patchpool.stats.calibration import rarity
from patchpool.tasks.targets import Targets, is_lopsided
from patchpool.training.selection.selector import Selection

MOST_ROWS = 512
_TRAINED_BYTES = 160_000
_LOPSIDED_BYTES = 1_000_000  # The common class must then be remembered in all its variety.
_FEWEST_ROWS_A_CLASS = 4
_SHIFTS = np.arange(0, 8, 2, dtype=np.uint8)


class Rows(NamedTuple):
    """A `Rehearsal`'s rows, unpacked. `points` are (rows, features), as `to_points` gives them."""

    points: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    scores: np.ndarray

    def joined(self, other: "Rows") -> "Rows":
        """These rows, then the other's."""
        return Rows(*map(np.concatenate, zip(self, other, strict=True)))


def _gains(head: Head) -> np.ndarray:
    signs = np.random.RandomState(0).choice([-1, 1], len(head.weights))  # Its stream is frozen.
    return signs * (1 if head.prior_scales is None else head.prior_scales.astype(np.float32))


def to_points(head: Head, pooled: np.ndarray) -> np.ndarray:
    """Scale features as the penalty sees them, and rotate them so that no value stands out."""
    scale, shift = head.affine
    return dct(((pooled * scale + shift) * _gains(head)).astype(np.float32), norm="ortho")


def to_weights(head: Head, on_points: np.ndarray) -> np.ndarray:
    """Turn weights on points into the head's: (features, outputs)."""
    return idct(on_points, norm="ortho", axis=0) * _gains(head)[:, None]


def packed(rows: Rows, most: int, adjustment: float) -> Rehearsal:
    """Keep `most` rows, with an equal share for each class, and the mean of each class's others."""
    rows = Rows(*(part[np.lexsort((rows.weights, rows.classes))] for part in rows))
    ranks = np.arange(len(rows.classes)) - np.searchsorted(rows.classes, rows.classes)
    left_out = np.argsort(ranks, kind="stable")[most:]
    classes, own = np.unique(rows.classes[left_out], return_inverse=True)
    shares = np.eye(len(classes), dtype=np.float32)[:, own] * rows.weights[left_out]
    totals = shares.sum(axis=1)
    points, scores = (
        shares / totals[:, None] @ part[left_out] for part in (rows.points, rows.scores)
    )
    rows = Rows(*(np.delete(part, left_out, axis=0) for part in rows))
    points, classes, weights, scores = rows.joined(Rows(points, classes, totals, scores))
    # For values that are about normal, the best four values lie a standard deviation apart.
    # Unpacked values must keep their codes, and the largest of those is 1.5 steps.
    steps = np.sqrt(np.square(points).mean(axis=1, keepdims=True)) + 1e-20
    largest = np.abs(points).max(axis=1, keepdims=True)
    steps = np.where(largest < 2 * steps, largest / 1.5 + 1e-20, steps)
    digits = np.pad(
        (points / steps + 2).clip(0, 3).astype(np.uint8), [(0, 0), (0, -points.shape[1] % 4)]
    )
    codes = (digits.reshape(len(digits), -1, 4) << _SHIFTS).sum(axis=2, dtype=np.uint8)
    steps, weights, scores = (each.astype(np.float32) for each in (steps[:, 0], weights, scores))
    return Rehearsal(
        codes, steps, classes.astype(np.int32), weights, scores, np.array([adjustment], float)
    )


def unpacked(kept: Rehearsal, features: int) -> Rows:
    """Undo `packed`, as far as two bits allow."""
    digits = (kept.codes[..., None] >> _SHIFTS & 3).reshape(len(kept.codes), -1)[:, :features]
    return Rows(
        (digits - np.float32(1.5)) * kept.steps[:, None], kept.classes, kept.weights, kept.scores
    )


def features_to_keep(
    selection: Selection, targets: Targets
) -> tuple[np.ndarray, np.ndarray] | None:
    """Fetch some learning images' features and classes, if a class of the whole set is rare."""
    if not targets.needs_rehearsal:
        return None
    chosen = selection.data.split.pick(2 * MOST_ROWS)
    pooled = selection.fitter.design.fetch(chosen)[: len(selection.choice.features)].T
    order = np.random.default_rng(0).permutation(len(chosen))
    return pooled[order], selection.data.targets.strata[chosen][order]


def first_rehearsal(
    head: Head, pooled: np.ndarray, classes: np.ndarray, images: np.ndarray, adjustment: float
) -> Rehearsal | None:
    """Pack features that stand for so many `images` of each class, unless too few would fit."""
    row_bytes = pooled.shape[1] // 4 + 4 * head.outputs
    most, fewest = min(_LOPSIDED_BYTES // row_bytes, MOST_ROWS), _FEWEST_ROWS_A_CLASS * head.outputs
    if most < fewest:
        return None
    if not is_lopsided(images):
        most = min(most, max(_TRAINED_BYTES // row_bytes, fewest + head.outputs))
    weights = images[classes] / np.bincount(classes)[classes]
    rows = Rows(
        to_points(head, pooled), classes, weights, head.scores(pooled) - adjustment * rarity(images)
    )
    return packed(rows, most - head.outputs, adjustment)
