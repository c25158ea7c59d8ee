"""Finding copies of one image, and frames of one clip.

No distance tells those from parts that look alike: two bottles on one line can be nearer than a
photograph and its brightened copy. What marks copies is a gap. They are much nearer to each other
than to any other image, so they are an isolated branch of the images' minimum spanning tree.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from patchpool.jit import kernel
from patchpool.threads import run_in_threads

# Chosen on copies and clips made from the training images of the benchmarks' sets.
_GAP = 1.5  # The distance to the nearest other image, over the longest link within the branch.
NEAR, VERY_NEAR = 0.35, 0.04  # Distances between signatures, which have a length of one.
_LEAST_LINK = 1e-3  # Their rounding.
_FEW_COPIES = 12
_MOST_OF_A_CLASS, _ONE_LABEL = 0.75, 0.95
_WHOLE_SEARCH, _LEAF, _TREES = 4096, 512, 6


class Known(NamedTuple):
    """What is needed of some images to find their copies. With no classes, `classes` are zero."""

    fingerprints: np.ndarray
    signatures: np.ndarray
    classes: np.ndarray


@kernel
def _span(similarities: np.ndarray, parents: np.ndarray) -> None:
    """Prim's algorithm: join each point but the first to its parent in the spanning tree."""
    count, latest = len(parents), 0
    best, outside = np.full(count, -2, np.float32), np.arange(count)
    for left in range(count - 1, 0, -1):
        row, nearest = similarities[latest], 1
        for at in range(1, left + 1):
            point = outside[at]
            if row[point] > best[at]:
                best[at], parents[point] = row[point], latest
            if best[at] > best[nearest]:
                nearest = at
        latest = outside[nearest]
        outside[nearest], best[nearest] = outside[left], best[left]


def _leaves(points: np.ndarray, tree: int) -> list[np.ndarray]:
    """Halve the points again and again, along the line between two of them."""
    rng, waiting, leaves = np.random.default_rng(tree), [np.arange(len(points))], []
    while waiting:
        own = waiting.pop()
        if len(own) <= _LEAF:
            leaves.append(own)
            continue
        first, second = points[rng.choice(own, 2, replace=False)]
        half = len(own) // 2
        waiting += np.split(own[np.argpartition(points[own] @ (first - second), half)], [half])
    return leaves


def _spanning_tree(points: np.ndarray, threads: int) -> coo_array:
    """Join unit vectors by short links. Of many, only those that share a leaf are compared."""

    def links(leaf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own, parents = points[leaf], np.zeros(len(leaf), np.int64)
        _span(own @ own.T, parents)
        return np.sort([leaf, leaf[parents]], axis=0), np.linalg.norm(own - own[parents], axis=1)

    count, leaves = len(points), [np.arange(len(points))]
    if count > _WHOLE_SEARCH:
        trees = run_in_threads(lambda tree: _leaves(points, tree), range(_TREES), threads)
        leaves = [leaf for tree in trees for leaf in tree]
    ends, lengths = map(np.hstack, zip(*run_in_threads(links, leaves, threads), strict=True))
    once = np.unique(ends[0] * count + ends[1], return_index=True)[1]
    places = ends[:, once].astype(np.int32)  # Before 1.17.1, SciPy's graphs take no wider indices.
    graph = coo_array((lengths[once].clip(_LEAST_LINK), places), shape=(count, count))
    return minimum_spanning_tree(graph).tocoo()


def _isolated_branches(tree: coo_array, classes: np.ndarray, within: float) -> np.ndarray:
    """Number each point's largest branch that counts as copies. Other points stand alone."""
    sizes, found = np.bincount(classes), np.arange(len(classes))
    heads, longest = found.copy(), np.zeros(len(classes))
    members: dict[int, list[int]] = {}

    def are_copies(branch: list[int], link: float) -> bool:
        """A branch with several labels, or with most of a class, is usually just a kind of part."""
        label, count = Counter(classes[branch].tolist()).most_common(1)[0]
        beyond_doubt = len(branch) <= _FEW_COPIES and link <= VERY_NEAR
        return beyond_doubt or _ONE_LABEL * len(branch) <= count <= _MOST_OF_A_CLASS * sizes[label]

    for link in np.argsort(tree.data, kind="stable"):
        length, pair = tree.data[link], (heads[tree.row[link]], heads[tree.col[link]])
        for head in pair:
            isolated = 0 < longest[head] <= min(length / _GAP, within)
            if isolated and are_copies(members[head], longest[head]):
                found[members[head]] = head
        small, large = sorted((members.pop(head, [head]) for head in pair), key=len)
        heads[small], longest[large[0]] = large[0], length
        large += small
        members[large[0]] = large
    return found


def joined(*numberings: np.ndarray) -> np.ndarray:
    """Number the sets of images that are linked by sharing a value in any of the arrays."""
    count = len(numberings[0])
    firsts = [np.unique(each, return_index=True, return_inverse=True)[1:] for each in numberings]
    ends = np.tile(np.arange(count), len(firsts)), np.hstack([at[own] for at, own in firsts])
    links = coo_array((np.ones(len(ends[0]), bool), np.array(ends, np.int32)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def find_copies(images: Known, threads: int, within: float = NEAR) -> np.ndarray:
    """Give copies and near copies one number."""
    fingerprints, signatures, classes = images
    near, distinct = np.arange(len(classes)), np.unique(fingerprints, return_index=True)[1]
    compared = np.sort(distinct[np.flatnonzero(signatures.max(axis=1)[distinct])])
    if len(compared) > 2:
        points = signatures[compared].astype(np.float32)
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        branches = _isolated_branches(_spanning_tree(points, threads), classes[compared], within)
        near[compared] = compared[branches]
    return joined(fingerprints, near)


def copied_from(images: Known, others: Known, threads: int) -> np.ndarray:
    """Mark the `images` that are beyond doubt copies of any of the `others`."""
    both = Known(*map(np.concatenate, zip(images, others, strict=True)))
    own, theirs = np.split(find_copies(both, threads, VERY_NEAR), [len(images.classes)])
    return np.isin(own, theirs)
