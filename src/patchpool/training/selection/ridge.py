"""Ridge heads on a thousand or so images, from their Gram matrix: a quick judge of features.

One inverse gives every fold's errors, and how the evidence would change with each block's weight.
`truth` is what the scores aim at: (images, outputs).
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from patchpool.training import presets

_FIRST_RIDGE = 0.1  # Times the Gram matrix's mean diagonal.
_RIDGE_LIMITS = (0.003, 30)


def _inverse(gram: np.ndarray, ridge: float) -> np.ndarray:
    system = gram + np.float32(1)  # The constant fits the bias.
    system[np.diag_indices_from(system)] += ridge
    inverse, _ = lapack.spotri(lapack.spotrf(system.T, overwrite_a=True)[0], overwrite_c=True)
    # Only one triangle is filled. The transpose has the same values, in C's order.
    whole = inverse.T + inverse
    np.fill_diagonal(whole, inverse.diagonal())
    return np.ascontiguousarray(whole)


def weigh(
    truth: np.ndarray, grams: Sequence[np.ndarray], prior: np.ndarray
) -> tuple[np.ndarray, float]:
    """Move the Gram matrices' weights, and the ridge, towards the greatest evidence.

    This is MacKay's update of the marginal likelihood. A block's weight grows by the squared
    gradient of the loss by its features, which is grafting's score, over what chance would
    give that. The weights add up to one.
    """
    truth = truth - truth.mean(axis=0)
    count, weights = len(truth), np.r_[prior / prior.sum(), _FIRST_RIDGE]
    stack = np.reshape(grams, (len(grams), -1))
    for _ in range(presets.EVIDENCE_ROUNDS):
        inverse = _inverse(
            (weights[:-1].astype(np.float32) @ stack).reshape(count, count), weights[-1]
        )
        duals = inverse @ truth
        outer = duals @ duals.T
        scores, by_chance = (stack @ each.ravel() for each in (outer, inverse))
        gains = [*(scores / (by_chance + 1e-9)), np.trace(outer) / np.trace(inverse)]
        weights *= np.clip(gains, 1e-20, None) ** (count / (count + presets.EVIDENCE_IMAGES))
        weights /= weights[:-1].sum()
        weights[-1] = np.clip(weights[-1], *_RIDGE_LIMITS)
    return weights[:-1], float(weights[-1])


def out_of_fold(
    truth: np.ndarray, gram: np.ndarray, ridge: float, folds: list[np.ndarray]
) -> np.ndarray:
    """Score each fold's images with a head fitted to the others."""
    inverse = _inverse(gram, ridge)
    duals, scores = inverse @ truth, np.zeros(truth.shape)
    for fold in folds:
        scores[fold] = truth[fold] - np.linalg.solve(inverse[np.ix_(fold, fold)], duals[fold])
    return scores


def mix(grams: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Add up weighted Gram matrices."""
    total = np.zeros_like(grams[0])
    for gram, weight in zip(grams, weights.astype(np.float32), strict=True):
        total += weight * gram
    return total
