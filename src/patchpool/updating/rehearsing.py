"""`partial_fit` for a model with a rare class: refitting on new images beside remembered ones.

New images of a rare class can be learned only against the other classes, which a stream of that
class alone never shows. So such a model remembers some, coarsely.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from patchpool.eigen import leading_axes
from patchpool.model.model import Model
from patchpool.stats.calibration import rarity
from patchpool.tasks import Classification
from patchpool.training.head.losses import LOSSES, best_curvature
from patchpool.training.head.solver import Slope, minimise
from patchpool.training.rehearsal import MOST_ROWS, Rows, packed, to_points, to_weights, unpacked

_STEPS, _TOLERANCE = 100, 1e-5


def rehearse(
    model: Model, pooled: np.ndarray, classes: np.ndarray, weights: np.ndarray, factors: np.ndarray
) -> Model:
    """Learn from features (images, features). `factors` multiply each class's weights."""
    head, kept, task = model.head, model.rehearsal, cast(Classification, model.task)
    assert kept is not None
    loss, adjustment, before = (
        LOSSES[head.loss],
        float(kept.adjustment[0]),
        np.array(model.record.class_images),
    )
    new = Rows(
        to_points(head, pooled), classes, weights, head.scores(pooled) - adjustment * rarity(before)
    )
    rows = unpacked(kept, len(model.encoder.features)).joined(new)
    shares = rows.weights * factors[rows.classes]

    # The change lies in the span of the rows, so it is found along their principal axes.
    values, vectors = leading_axes((rows.points @ rows.points.T).astype(np.float64))
    values = values.clip(1e-6 * values[0] + 1e-12)
    inputs = np.c_[vectors * np.sqrt(values), np.ones(len(values))]
    curvature, trained = best_curvature(head.loss, head.outputs), head.penalty * model.record.images
    # Images that are remembered only in a mean would resist a change along any axis.
    forgotten = (
        curvature * max(model.record.images - len(kept.steps), 0) * np.median(values) / len(values)
    )
    penalties = np.r_[np.full(len(values), trained + forgotten), 0][:, None]
    # The head was at its best on the old images, so their slopes are already balanced.
    settled = loss(rows.scores.T, rows.classes)[1] * (np.arange(len(values)) < len(kept.steps))

    stiffness = curvature * (shares @ np.square(inputs))[:, None] + penalties

    def objective(change: np.ndarray) -> Slope:
        moves = (inputs @ change).T
        losses, slopes, _ = loss(rows.scores.T + moves, rows.classes)
        value = (
            shares @ (losses - (settled * moves).sum(axis=0))
            + np.vdot(penalties * change, change) / 2
        )
        gradient = inputs.T @ ((slopes - settled) * shares).T + penalties * change
        return Slope(value, gradient, gradient / stiffness)

    change = minimise(objective, np.zeros((len(penalties), head.outputs)), _STEPS, _TOLERANCE)
    on_points = rows.points.T @ (vectors / np.sqrt(values) @ change[:-1]).astype(np.float32)
    after, images = (
        before + np.bincount(classes, None, head.outputs),
        model.record.images + len(classes),
    )
    return replace(
        model,
        head=replace(
            head,
            weights=head.weights + to_weights(head, on_points),
            bias=head.bias + change[-1] + adjustment * (rarity(after) - rarity(before)),
            penalty=trained / images,
        ),
        task=replace(task, counts=np.bincount(rows.classes, shares, head.outputs)),
        record=replace(model.record, images=images, class_images=after.tolist()),
        rehearsal=packed(
            rows._replace(scores=rows.scores + inputs @ change), MOST_ROWS, adjustment
        ),
    )
