"""A quick, repeatable summary of a few hundred points: their axes, clusters and spreads."""

import numpy as np

from patchpool.training import presets

_POWER_STEPS = 3
_ROUNDS = 5
_SMALLEST_CLUSTER = 8
_RIDGE = 0.1
_LEAST_VARIANCE = 3e-3


def principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Approximate the `count` leading axes of rows by subspace iteration: (columns, count)."""
    scatter = (centred.T @ centred).astype(np.float64)
    basis = np.random.default_rng(0).normal(size=(len(scatter), min(count + 5, len(scatter))))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(scatter @ basis)[0]
    return basis @ np.linalg.eigh(basis.T @ scatter @ basis)[1][:, -count:]


def find_clusters(points: np.ndarray, most: int) -> np.ndarray:
    """Number each point's cluster, by k-means from repeated halving. No cluster is tiny."""
    points = points / (points.var(axis=0) + _LEAST_VARIANCE) ** presets.PARTIAL_WHITENING
    parts = [points]
    weights = [1.0]
    for _ in range(most - 1):
        widest = int(np.argmax(weights))
        part = parts[widest]
        centred = part - part.mean(axis=0)
        side = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1] > 0
        if side.all() or not side.any():
            break
        halves = [part[side], part[~side]]
        parts[widest : widest + 1] = halves
        weights[widest : widest + 1] = [len(h) * h.var(axis=0).sum() ** 0.5 for h in halves]
    centres = np.array([part.mean(axis=0) for part in parts])
    for _ in range(_ROUNDS):
        members = np.eye(len(centres))[_nearest(points, centres)]
        sizes = members.sum(axis=0)
        kept = sizes >= min(_SMALLEST_CLUSTER, sizes.max())
        centres = members[:, kept].T @ points / sizes[kept, None]
    return np.unique(_nearest(points, centres), return_inverse=True)[1]


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (np.square(centres).sum(axis=1) / 2 - points @ centres.T).argmin(axis=1)


def whiten_clusters(points: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each cluster's mean, and a matrix that takes its new members to a length of about 1."""
    identity = np.eye(points.shape[1])
    groups = [points[clusters == number] for number in range(clusters.max() + 1)]
    means = np.array([group.mean(axis=0) for group in groups])
    gaps = [group - mean for group, mean in zip(groups, means, strict=True)]
    scatters = np.array([gap.T @ gap + len(gap) * _LEAST_VARIANCE * identity for gap in gaps])
    sizes = np.bincount(clusters)[:, None, None]
    shapes = scatters / np.trace(scatters, axis1=1, axis2=2)[:, None, None] * len(identity)
    shared = (shapes * sizes).sum(axis=0) / len(points) + _RIDGE * identity
    spreads = (scatters * np.linalg.inv(shared)).sum(axis=(1, 2), keepdims=True) / sizes
    whitenings = np.linalg.cholesky(
        np.linalg.inv(scatters + presets.BORROWED_SHAPE * spreads * shared)
    )
    for whitening, gap in zip(whitenings, gaps, strict=True):
        # A member's own leverage makes it look nearer than a new point would.
        leverage = np.square(gap @ whitening).sum(axis=1)
        leverage = np.sort(leverage)[len(gap) // 2].clip(1 / len(gap) / 10, 0.99)
        whitening /= np.sqrt(leverage / (1 - leverage))
    return means, whitenings
