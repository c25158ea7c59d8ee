"""Looking through the good images for variants of the part, and for parts that are not good."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from patchpool.anomaly import settings
from patchpool.anomaly.mixtures import plain_distances
from patchpool.stats.thresholds import strays

FLAWED = -1
_AXES = 16  # Of each cell of the middle grid, by which whole images are compared.
# Images are alike if a chain joins them whose steps are within `_GAP` times the usual distance.
# That is a low quantile of all distances, so it lies within a variant even if there are several.
_USUAL, _GAP = 0.2, 1.6
_FEWEST_ALIKE = 4  # Then three are left to learn from when one is held out.
# A few alike images are flawed, unless they differ from the rest over a wide share of the frame.
_FEW, _WIDE = 0.1, 0.15
_FEWEST_IN_A_RUN, _STEP = 3, 1.1


def _alike(points: np.ndarray) -> list[np.ndarray]:
    """Give the rows of each set of alike images, the largest first."""
    flat = (points - points.mean(axis=0)).reshape(len(points), -1)
    products = flat @ flat.T
    squares = (np.diag(products)[:, None] + np.diag(products) - 2 * products).clip(0)
    apart = squares[squares > 1e-4 * squares.mean()]  # Copies say nothing of what is usual.
    usual = np.quantile(apart, _USUAL) if len(apart) else 0
    _, own = connected_components(squares <= _GAP**2 * usual, directed=False)
    return [np.flatnonzero(own == each) for each in np.argsort(-np.bincount(own), kind="stable")]


def _differing_share(points: np.ndarray, others: np.ndarray, rows: int) -> float:
    """The share of the frame that a box takes, round the cells where two sets plainly differ."""
    # Each is compared with the nearest of the others, so that how it lies makes no difference.
    nearest = [np.square(others - each).sum(axis=(1, 2)).argmin() for each in points]
    gaps = np.square((points - others[nearest]).mean(axis=0)).sum(axis=1).reshape(rows, -1)
    # The cells beside a plain difference differ a little too, and are not counted.
    return float(np.prod(np.ptp(np.argwhere(gaps >= gaps.max() / 4), axis=0) + 1) / gaps.size)


def _with_rare_cells(points: list[np.ndarray], seed: int) -> np.ndarray:
    """Find the few images that have a cell far from every common kind."""
    excess, most = np.zeros(len(points[0])), int(settings.MOST_STRAYS * len(points[0])) + 1
    for distances in (plain_distances(own, seed) for own in points):
        # Several with the same flaw may be no strays, and yet stand together above a gap.
        top = np.sort(distances)[::-1][_FEWEST_IN_A_RUN - 1 : most + 1]
        above_a_gap = distances >= top[:-1][top[:-1] > _STEP * top[1:]].min(initial=np.inf)
        far = strays(distances) | above_a_gap
        excess = np.maximum(excess, far * distances / (np.median(distances) + 1e-6))
    worst = np.argsort(-excess, kind="stable")[:most]
    return worst[excess[worst] > settings.STRAY_RATIO]


def screen(points: list[np.ndarray], grid_rows: int, seed: int) -> np.ndarray:
    """Give each image's variant, from 0 for the commonest, or else FLAWED.

    A variant differs from the other parts all over, or is common. A few parts that differ in one
    small place, or each in its own way, are taken for flawed. The middle grid has `grid_rows`.
    """
    middle = points[1][..., :_AXES]
    commonest, *others = _alike(middle)
    variants = np.zeros(len(middle), int)
    for rows in others:
        few = len(rows) < _FEW * len(middle)
        if (
            len(rows) > 1
            and few
            and _differing_share(middle[rows], middle[commonest], grid_rows) < _WIDE
        ):
            variants[rows] = FLAWED
        elif len(rows) >= _FEWEST_ALIKE:
            variants[rows] = variants.max() + 1
    for number in range(variants.max() + 1):
        if len(rows := np.flatnonzero(variants == number)) >= settings.FEWEST_IMAGES:
            own = [grid if len(rows) == len(grid) else grid[rows] for grid in points[:2]]
            variants[rows[_with_rare_cells(own, seed)]] = FLAWED
    return variants
