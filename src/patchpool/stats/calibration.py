"""Turning scores into probabilities, from images the head was not fitted to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_SHARPNESS_RANGE = (0.05, 30.0)
_ADJUSTMENT_RANGE = (0, 1.5)
_USUAL_SLOPE = 1.5  # Of a logistic head that has learned smoothed targets.


@dataclass(frozen=True, eq=False)
class Calibration:
    """Probabilities are softmax((scores + offsets) / temperature). `losses` are each image's.

    The offsets are a logit adjustment: `adjustment` times a pattern, such as the classes' `rarity`.
    """

    temperature: float
    offsets: np.ndarray
    losses: np.ndarray
    loss: float
    adjustment: float = 0


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """The logarithm of the softmax along the last axis."""
    shifted = scores - scores.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Turn logits into probabilities, with no overflow."""
    decay = np.exp(-np.abs(logits))
    return np.where(logits < 0, decay, 1) / (1 + decay)


def rarity(images: np.ndarray) -> np.ndarray:
    """How far the logarithm of each class's number of images lies below the mean."""
    logs = np.log(images.clip(1))
    return logs.mean() - logs


def calibrate(
    scores: np.ndarray, classes: np.ndarray, weights: np.ndarray, pattern: np.ndarray | None = None
) -> Calibration:
    """Fit a temperature to scores (images, classes), and measure the loss that is left.

    A head scores new images of a small class too low, however they were weighted. So offsets in
    proportion to any `pattern` are fitted too.
    """
    from scipy.optimize import minimize  # Slow to import, and `predict` never needs it.

    scores, weights, along = (
        scores.astype(np.float64, copy=False),
        weights / weights.sum(),
        np.zeros(scores.shape[1]) if pattern is None else pattern,
    )
    # Platt's smoothing: a few images that are all right do not justify certainty.
    doubt = 1 / (len(scores) + 2)
    other = doubt / (scores.shape[1] - 1)
    own = scores[np.arange(len(scores)), classes], along[classes]
    # The means of the scores and of the pattern, under those smoothed labels.
    wanted, wanted_along = (
        other * each.sum(axis=-1) + (1 - doubt - other) * right
        for each, right in zip((scores, along), own, strict=True)
    )

    def fitted(sharpness: float, adjustment: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each image's loss, and its mean score and pattern under the probabilities."""
        odds = scores + adjustment * along
        odds -= (peaks := odds.max(axis=1))[:, None]
        totals = np.exp(np.multiply(odds, sharpness, out=odds), out=odds).sum(axis=1)
        losses = np.log(totals) + sharpness * (peaks - wanted - adjustment * wanted_along)
        return losses, np.einsum("ic,ic->i", odds, scores) / totals, odds @ along / totals

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, adjustment = point
        losses, means, means_along = fitted(sharpness, adjustment)
        excess, pull = weights @ (means_along - wanted_along), adjustment * doubt
        gradient = [weights @ (means - wanted) + adjustment * excess, sharpness * excess + pull]
        return adjustment * pull / 2 + weights @ losses, np.array(gradient)

    limits = [_SHARPNESS_RANGE, _ADJUSTMENT_RANGE]
    sharpness, adjustment = minimize(objective, [1, 0], jac=True, bounds=limits).x.tolist()
    offsets, losses = adjustment * along, fitted(sharpness, adjustment)[0]
    return Calibration(1 / sharpness, offsets, losses, float(weights @ losses), adjustment)


class Sigmoids(NamedTuple):
    """Probabilities are sigmoid(scores · slopes + offsets). `losses` are (images, outputs)."""

    slopes: np.ndarray
    offsets: np.ndarray
    losses: np.ndarray


def calibrate_each(scores: np.ndarray, signs: np.ndarray, weights: np.ndarray) -> Sigmoids:
    """Fit Platt's sigmoid to each column of scores, whose `signs` are 1, −1, or 0 if unknown.

    A slope has a log-normal prior. So it stays positive, and is sane for a tag with few images.
    """
    from scipy.optimize import minimize

    known = (signs != 0) * (weights / weights.mean())[:, None]
    has, lacks = ((known * (signs == each)).sum(axis=0) for each in (1, -1))
    wanted = np.where(signs > 0, (has + 1) / (has + 2), 1 / (lacks + 2))
    # Centring, and steps in units of each column's standard error, make all of them alike to solve.
    centres = (known * scores).sum(axis=0) / (has + lacks).clip(1e-12)
    centred, prior_odds = scores - centres, np.log((has + 1) / (lacks + 1))
    steps = 1 / np.sqrt(np.minimum(has, lacks) + 1)

    def fitted(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        logs, shifts = point.reshape(2, -1) * steps
        slopes = _USUAL_SLOPE * np.exp(logs.clip(-10, 10))
        logits = centred * slopes + (shifts := shifts + prior_odds)
        return logs, slopes, shifts, logits

    def losses(logits: np.ndarray) -> np.ndarray:
        return np.log1p(np.exp(-np.abs(logits))) + logits.clip(0) - wanted * logits

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs, slopes, _, logits = fitted(point)
        residuals = known * (sigmoid(logits) - wanted)
        gradient = np.array([(residuals * centred).sum(axis=0) * slopes + logs, residuals.sum(0)])
        return np.vdot(known, losses(logits)) + logs @ logs / 2, (gradient * steps).ravel()

    start, limits = np.zeros(2 * len(steps)), {"ftol": 1e-7, "maxiter": 100}
    best = minimize(objective, start, jac=True, method="L-BFGS-B", options=limits).x
    _, slopes, shifts, logits = fitted(best)
    return Sigmoids(slopes, shifts - slopes * centres, losses(logits) * (signs != 0))
