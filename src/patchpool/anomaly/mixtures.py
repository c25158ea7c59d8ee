"""Fitting mixtures and prototypes: what the cells of good images are like, on each grid."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

from patchpool.anomaly import settings
from patchpool.eigen import leading_axes
from patchpool.features.dense import Projection
from patchpool.model.flaw_head import SEEN_AXES
from patchpool.model.mixture import Mixture
from patchpool.model.places import Places

_SEEDING_POINTS, _ROUNDS = 6000, 4
_ROUGH_AXES, _ROUGH_CLUSTERS, _ROUGH_POINTS = 24, 24, 8000
_LEAST_SPREAD = 0.01  # Of the usual distance, for images that are all alike.


def principal_axes(descriptors: np.ndarray, count: int) -> Projection:
    """Give the mean, and half-whitened axes along which points have a total variance of one."""
    centred = descriptors - (mean := descriptors.mean(axis=0))
    values, vectors = leading_axes((centred.T @ centred).astype(np.float64) / len(centred), count)
    values = values.clip(1e-6 * values[0] + 1e-6)
    axes = vectors * values**-0.25 / np.sqrt(np.sqrt(values).sum())
    return Projection(mean, axes.astype(np.float32))


def _nearness(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    products = points @ centres.T
    products -= np.square(centres).sum(axis=1) / 2
    return products


def k_means(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Start as k-means++ does, from points that are already in a random order."""
    seeds, chosen = points[:_SEEDING_POINTS], [0]
    lengths, nearest = np.square(seeds).sum(axis=1), np.inf
    for _ in range(count - 1):
        nearest = np.minimum(
            nearest, lengths + lengths[chosen[-1]] - 2 * (seeds @ seeds[chosen[-1]])
        )
        totals = np.cumsum(nearest.clip(1e-9), dtype=float)
        chosen.append(int(np.searchsorted(totals, rng.random() * totals[-1])))
    centres, ones = seeds[chosen], np.ones(len(points), np.float32)
    for _ in range(_ROUNDS):
        own = _nearness(points, centres).argmax(axis=1)
        members = csr_array((ones, own, np.arange(len(points) + 1)), (len(points), count)).T
        sizes = (members @ ones)[:, None]
        centres = np.where(sizes > 0, members @ points / sizes.clip(1), centres)
    return centres


def favouring_rare(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw cells by squared distance from the commonest kinds, to favour rare ones.

    Every cell has some chance. Otherwise a ground that never varies would be left out, and its
    distance from the mixtures would be luck.
    """
    flat = points.reshape(-1, points.shape[2])[:, :_ROUGH_AXES]
    common = k_means(flat[rng.integers(len(flat), size=_ROUGH_POINTS)], _ROUGH_CLUSTERS, rng)
    squares = [
        np.einsum("ij,ij->i", own, own)
        - 2 * (common @ own.T - np.square(common).sum(axis=1)[:, None] / 2).max(axis=0)
        for own in points[..., :_ROUGH_AXES]
    ]
    chances = np.concatenate(squares).clip(1e-9)
    totals = np.cumsum(chances + settings.EVEN_DRAW * chances.mean(), dtype=float)
    return np.searchsorted(totals, rng.random(min(settings.CELLS_DRAWN, len(flat))) * totals[-1])


def plain_distances(points: np.ndarray, seed: int) -> np.ndarray:
    """Give each image's greatest distance from the commonest kinds of cell, (images,).

    The clusters are few, and fitted to cells drawn evenly, so a few flaws cannot shape them.
    """
    rng, flat = np.random.default_rng(seed), points.reshape(-1, points.shape[2])
    sample = flat[rng.integers(len(flat), size=_ROUGH_POINTS)]
    centres = k_means(sample, _ROUGH_CLUSTERS, rng)

    def offsets(own: np.ndarray) -> np.ndarray:
        return own - centres[_nearness(own, centres).argmax(axis=1)]

    shape = np.cov(offsets(sample), rowvar=False) + 1e-7 * np.eye(flat.shape[1])
    whitening = np.linalg.inv(np.linalg.cholesky(shape)).T.astype(np.float32)
    return np.sqrt([np.square(offsets(own) @ whitening).sum(axis=1).max() for own in points])


def position_share(points: np.ndarray) -> float:
    """The share of the variance of points (images, cells, axes) that a cell's place explains."""
    within, total = points.var(axis=0, ddof=1).sum(axis=1).mean(), points.var(axis=(0, 1)).sum()
    return float(1 - within / (total + 1e-12))


def fit_mixture(
    points: np.ndarray,
    drawn: np.ndarray,
    grid: tuple[int, int],
    index: int,
    position_weight: float,
    seed: int,
) -> Mixture:
    """Fit the grid of this `index` to the cells `drawn` from points (images, cells, axes)."""
    rng, (_, cells, count) = np.random.default_rng([seed, index]), points.shape
    places = (np.indices(grid).reshape(2, -1).T * position_weight / cells**0.5).astype(np.float32)
    sample = np.c_[points.reshape(-1, count)[drawn], places[drawn % cells]]
    clusters = int(np.clip(len(sample) // (2 * count), 1, settings.CLUSTERS[index]))
    centres = k_means(sample, clusters, rng)
    own = _nearness(sample, centres).argmax(axis=1)
    offsets = (sample - centres[own])[:, :count]
    shared = (offsets.T @ offsets).astype(np.float64) / len(offsets) + 1e-7 * np.eye(count)
    borrowed, factors = settings.BORROWED_SHAPE * count, []
    for members in np.split(
        offsets[own.argsort(kind="stable")], np.bincount(own, None, clusters).cumsum()[:-1]
    ):
        shape = (members.T @ members + borrowed * shared) / (len(members) + borrowed)
        whitening = np.linalg.inv(np.linalg.cholesky(shape + settings.LEAST_SHAPE * shared)).T
        factors.append(whitening[np.triu_indices(count)])
    ones = np.ones(cells, np.float32)
    return Mixture(centres, places, np.array(factors, np.float16), 0 * ones, ones)


def fit_places(points: np.ndarray, rows: np.ndarray) -> Places:
    """Run k-means at every place, on some `rows` of points (images, cells, axes)."""
    own = np.ascontiguousarray(points[rows, :, :SEEN_AXES].transpose(1, 0, 2))
    places, lengths = np.arange(len(own)), np.square(own).sum(axis=2)
    starts, nearest = [own.mean(axis=1)], np.inf
    for _ in range(
        settings.PROTOTYPES - 1
    ):  # Each starts at the cell that is farthest from the rest.
        last = starts[-1][..., None]
        nearest = np.minimum(
            nearest, lengths - 2 * (own @ last)[..., 0] + np.square(last).sum(axis=1)
        )
        starts.append(own[places, np.argmax(nearest, axis=1)])
    centres, numbers = np.stack(starts, axis=1), np.arange(len(starts))[:, None]
    # What only one or two of many images show may be a flaw, and must not pass for usual. Such
    # prototypes go one at a time, since their members may be enough once they are together.
    fewest, gone = min(len(rows) // 20 + 1, 3), np.zeros(centres.shape[:2], bool)
    for _ in starts:
        lengths = np.where(gone, np.float32(np.inf), np.square(centres).sum(axis=2))
        nearness = own @ centres.transpose(0, 2, 1) - lengths[:, None] / 2
        members = (nearness.argmax(axis=2)[:, None] == numbers).astype(np.float32)
        sizes = members.sum(axis=2)
        centres = members @ own / sizes.clip(1)[..., None]
        gone |= sizes == 0
        rarest = np.where(gone, np.inf, sizes).argmin(axis=1)
        gone[places, rarest] |= sizes[places, rarest] < fewest
    centres = np.where(gone[..., None], centres[places, sizes.argmax(axis=1)][:, None], centres)
    ones = np.ones(len(own), np.float32)
    return Places(centres.astype(np.float16), 0 * ones, ones)


def place_scales(distances: np.ndarray, blur: float) -> dict[str, np.ndarray]:
    """Give the `usual` and `spread` of good images' distances (images, rows, columns).

    Edges and glints are often far from everything learned, so each place has a scale of its own.
    """
    usual = gaussian_filter(distances.mean(axis=0), blur, mode="nearest")
    excess = np.square(np.square((distances - usual).clip(0))).mean(axis=0)
    spread = gaussian_filter(excess, blur, mode="nearest") ** 0.25
    spread += max(spread.mean() / 2, _LEAST_SPREAD * usual.mean(), 1e-3)
    return {"usual": usual.ravel(), "spread": spread.ravel()}
