"""A ridge head on descriptions: its proposals, its doubts, and what it would learn most from."""

from dataclasses import dataclass

import numpy as np

from patchpool.stats.calibration import calibrate, log_softmax

_RIDGES = np.array([0.03, 0.1, 0.3, 1, 3])
_MOST_FITTED = 3000
_CANDIDATES, _NOISE, _SURE_WEIGHT = 1000, 0.3, 0.02


@dataclass(frozen=True, eq=False)
class Proposer:
    """`weights` (values, classes), with the `probabilities` (images, classes) that they give.

    Those of a labelled image come from a head that has not seen it. `loss` is their mean log loss.
    """

    weights: np.ndarray
    probabilities: np.ndarray
    loss: float


def _principal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows' squared singular values and left vectors, by the smaller Gram matrix."""
    if len(rows) <= rows.shape[1]:
        values, vectors = np.linalg.eigh(rows @ rows.T)
        return values.clip(0), vectors
    values, vectors = np.linalg.eigh(rows.T @ rows)
    return values.clip(0), rows @ (vectors / np.sqrt(values.clip(1e-4)))


def propose(descriptions: np.ndarray, labels: np.ndarray, classes: int) -> Proposer:
    """Fit to the images whose `labels` are not −1, with the ridge that leaving each out favours."""
    fitted = np.flatnonzero(labels >= 0)
    fitted = fitted[np.unique(np.arange(_MOST_FITTED) * len(fitted) // _MOST_FITTED)]
    rows, truth = descriptions[fitted], labels[fitted]
    wanted = np.eye(classes, dtype=np.float32)[truth] - np.float32(1 / classes)
    (values, vectors), trials = _principal(rows), []
    along, squares = vectors.T @ wanted, np.square(vectors)
    for ridge in _RIDGES.astype(np.float32):
        shares = values / (values + ridge)
        residuals = wanted - vectors @ (shares[:, None] * along)
        errors = residuals / (1 - squares @ shares).clip(1e-4)[:, None]
        trials.append((float(np.square(errors).mean()), residuals / ridge, wanted - errors))
    _, duals, left_out = min(trials, key=lambda trial: trial[0])
    scores = descriptions @ (weights := rows.T @ duals)
    scores[fitted] = left_out
    # Scores near 1 must be sharpened to become log odds. A few labels cannot say by how much.
    fit = calibrate(8 * left_out.astype(float), truth, np.ones(len(truth)))
    sharpness = 8 * (10 + len(truth) / fit.temperature) / (10 + len(truth))
    return Proposer(weights, np.exp(log_softmax(np.float32(sharpness) * scores)), fit.loss)


def most_instructive(
    descriptions: np.ndarray,
    known: np.ndarray,
    open_rows: np.ndarray,
    proposer: Proposer | None,
    count: int,
) -> list[int]:
    """Choose among `open_rows` the images whose labels would most reduce the doubt about the rest.

    Each choice is the greatest fall in the head's variance, summed over doubtful images. So it is
    typical of them, and unlike the `known` images and the choices before it.
    """
    doubts = np.ones(len(open_rows), np.float32)
    if proposer is not None:
        best = np.sort(proposer.probabilities[open_rows], axis=1)[:, -2:]
        doubts = np.square(1 - np.ptp(best, axis=1)) + np.float32(_SURE_WEIGHT)
    shortlist = np.argsort(-doubts, kind="stable")[:_CANDIDATES]
    candidates, doubts = descriptions[open_rows[shortlist]], doubts[shortlist]
    seen = descriptions[known[:_CANDIDATES]]
    shared, noise = seen @ candidates.T, np.float32(_NOISE) * np.eye(len(seen), dtype=np.float32)
    explained = shared.T @ np.linalg.solve(seen @ seen.T + noise, shared)
    covariance = candidates @ candidates.T - explained
    chosen: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = doubts * (doubts @ np.square(covariance)) / (covariance.diagonal() + _NOISE)
        gains[chosen] = -1
        chosen.append(at := int(gains.argmax()))
        covariance -= np.outer(covariance[at], covariance[at] / (covariance[at, at] + _NOISE))
    return open_rows[shortlist[chosen]].tolist()
