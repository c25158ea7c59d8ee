"""A quick, repeatable summary of a few hundred points: their axes, clusters and spreads."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.cluster.vq import vq

from patchpool.training import presets

_SMALLEST_CLUSTER = 8
_RIDGE = 0.1
_LEAST_VARIANCE = 3e-3


def find_clusters(points: np.ndarray, most: int) -> np.ndarray:
    """Number each point's cluster, by Ward's method. A tiny cluster's points join the others."""
    points = points / (points.var(axis=0) + _LEAST_VARIANCE) ** presets.PARTIAL_WHITENING
    found = fcluster(ward(points), most, "maxclust")
    sizes = np.bincount(found)
    large = np.flatnonzero(sizes >= min(_SMALLEST_CLUSTER, sizes.max()))
    centres = np.array([points[found == number].mean(axis=0) for number in large])
    return np.unique(vq(points, centres)[0], return_inverse=True)[1]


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
