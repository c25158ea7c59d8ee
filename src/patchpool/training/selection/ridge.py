"""Ridge heads on a thousand or so images, from their Gram matrix: a quick judge of features.

One inverse gives every fold's errors, and how the evidence would change with each block's weight.
`truth` is what the scores aim at: (images, outputs). Each block's Gram matrix is kept `packed`.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import blas, lapack

from patchpool.training import presets

_FIRST_RIDGE = 0.1  # Times the Gram matrix's mean diagonal.
_RIDGE_LIMITS = (0.003, 30)


def _mirrored(triangle: np.ndarray) -> np.ndarray:
    whole = triangle.T + triangle
    np.fill_diagonal(whole, triangle.diagonal())
    return np.ascontiguousarray(whole)


def _inverse(gram: np.ndarray, ridge: float) -> np.ndarray:
    system = gram + np.float32(1)  # The constant fits the bias.
    system[np.diag_indices_from(system)] += ridge
    inverse, _ = lapack.spotri(lapack.spotrf(system.T, overwrite_a=True)[0], overwrite_c=True)
    return _mirrored(inverse)


def packed(matrix: np.ndarray) -> np.ndarray:
    """Keep half of a symmetric matrix, in LAPACK's rectangular full packed order."""
    return lapack.get_lapack_funcs("trttf", (matrix,))(matrix.T)[0]


def unpacked(half: np.ndarray) -> np.ndarray:
    """Undo `packed`."""
    (unpack,) = lapack.get_lapack_funcs(("tfttr",), (half,))
    return _mirrored(unpack(math.isqrt(2 * len(half)), half)[0])


def among(grams: Sequence[np.ndarray], kept: np.ndarray) -> list[np.ndarray]:
    """Cut packed Gram matrices down to some of their images."""
    places = unpacked(np.arange(float(len(grams[0]))))[kept].take(kept, axis=1)
    wanted = packed(places).astype(np.intp)
    return [gram.take(wanted) for gram in grams]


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
    diagonal = np.flatnonzero(packed(np.eye(count, dtype=np.float32)))
    for _ in range(presets.EVIDENCE_ROUNDS):
        system = mix(grams, weights[:-1]) + np.float32(1)
        system[diagonal] += weights[-1]
        factor = lapack.spftrf(count, system, overwrite_a=True)[0]
        duals = lapack.spftrs(count, factor, truth)[0]
        inverse = lapack.spftri(count, factor, overwrite_a=True)[0]
        outer = packed(duals @ duals.T)
        noise = outer[diagonal].sum() / inverse[diagonal].sum()
        for each in (outer, inverse):
            each[diagonal] /= 2  # Every other entry stands for two.
        gains = [*(gram @ outer / (gram @ inverse + 1e-9) for gram in grams), noise]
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
    """Add up packed, weighted Gram matrices."""
    total = np.zeros_like(grams[0])
    for gram, weight in zip(grams, weights.astype(np.float32), strict=True):
        total = blas.saxpy(gram, total, a=weight)
    return total
