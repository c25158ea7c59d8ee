"""Parting round objects that touch, by a watershed on each pixel's depth inside the mask.

Every round object is a peak of depth, as high as its radius, and two that touch meet at a neck.
Each test compares an object with its own radius, so there is no scale to set.
"""

import numpy as np

from patchpool.jit import kernel, subroutine

# Chosen on the true masks of nuclei. A neck is narrower than the smaller object by this share of
# its radius, and by more than the steps of a pixelated outline could make it.
_NECK_SHARE, _NECK_PIXELS = 0.1, 0.8
_LEAST_RADIUS = 2.1
# A clump of round objects has at most this many times the area of the discs that fit in them.
_MOST_AREA = 2.25


@subroutine
def _root(parents: np.ndarray, at: int) -> int:
    while parents[at] != at:
        parents[at] = parents[parents[at]]
        at = parents[at]
    return at


@kernel
def _flood(
    depth: np.ndarray, order: np.ndarray, width: int, share: float, pixels: float, least: float
) -> np.ndarray:
    """Give, for each pixel in `order` (deepest first), the position in it of its object's peak.

    `depth` is flat, with a margin of zeros.
    """
    ranks = np.full(len(depth), -1, np.int32)
    parents = np.arange(len(order), dtype=np.int32)
    steps = (-1, 1, -width, width, -width - 1, -width + 1, width - 1, width + 1)
    for rank in range(len(order)):
        at, steepest = order[rank], -1.0
        for side, step in enumerate(steps):
            slope = (depth[at + step] - depth[at]) * (1.0 if side < 4 else 0.5**0.5)
            if ranks[at + step] >= 0 and slope > steepest:
                parents[rank], steepest = ranks[at + step], slope
        ranks[at] = rank
        for step in steps:
            if ranks[at + step] >= 0:
                own, other = _root(parents, rank), _root(parents, ranks[at + step])
                radius = depth[order[max(own, other)]]
                if radius < least or radius - depth[at] < max(share * radius, pixels):
                    parents[max(own, other)] = min(own, other)
    for rank in range(len(order)):
        parents[rank] = _root(parents, rank)
    return parents


def part_touching(labels: np.ndarray, least_pixels: float) -> tuple[np.ndarray, int]:
    """Number afresh the round parts of the clumps in `labels` (H, W), and count them."""
    from scipy.ndimage import distance_transform_edt

    # The image's edge is no outline: an object that it cuts is deepest there.
    depth = np.pad(distance_transform_edt(labels).astype(np.float32), 1).ravel()
    places = np.flatnonzero(depth)
    by_depth = np.argsort(-depth[places], kind="stable")
    order, clumps = places[by_depth], labels[labels > 0][by_depth]
    # No part is made that would be too small to count.
    least = max(_LEAST_RADIUS, (least_pixels / np.pi) ** 0.5)
    peaks = _flood(depth, order, labels.shape[1] + 2, _NECK_SHARE, _NECK_PIXELS, least)

    tops = np.flatnonzero(peaks == np.arange(len(peaks)))
    areas = np.bincount(clumps)
    discs = np.bincount(clumps[tops], np.pi * np.square(depth[order[tops]]), len(areas))
    is_whole = areas > _MOST_AREA * discs
    is_whole[clumps[tops[np.bincount(peaks)[tops] < least_pixels]]] = True
    parts = np.empty(len(order), np.int64)
    parts[by_depth] = np.where(is_whole[clumps], -clumps, peaks)
    _, firsts, parts = np.unique(parts, return_index=True, return_inverse=True)
    parted = np.zeros_like(labels)
    parted[labels > 0] = firsts.argsort().argsort()[parts] + 1  # In reading order, as before.
    return parted, len(firsts)
