"""Fixed ways to pool: the paper's, and those that the search tries as starting points."""

import numpy as np

from patchpool.features.extractor import KINDS, NO_FEATURES, Extractor, Features
from patchpool.features.geometry import pyramid, rectangles, squares

# Kinds of pooling, each with the names of its sets of regions.
Layout = tuple[tuple[str, str], ...]

# Right for textures and for small marks, and the least misled by a change of camera or light.
SAFE_LAYOUT: Layout = (("mean", "whole"), ("max", "whole"))
# From coarse to fine. Means suit textures and shapes; maxima suit a small mark in any place.
STARTING_LAYOUTS: tuple[Layout, ...] = (
    (("mean", "whole"),),
    (("max", "whole"),),
    SAFE_LAYOUT,
    (("mean", "whole"), ("mean", "halves")),
    (("mean", "whole"), ("max", "whole"), ("mean", "halves"), ("max", "halves")),
    (("mean", "halves"), ("mean", "cells")),
    (("mean", "halves"), ("max", "halves"), ("mean", "cells")),
)
FINE_GRID = 6


def regions(name: str, grid: int) -> np.ndarray:
    """List a named set of boxes on a grid of cells."""
    match name:
        case "whole":
            return squares(grid, grid)
        case "halves":
            return squares(grid, max(grid // 2, 1), 1)
        case "2×2":
            return squares(grid, grid // 2)
        case "cells" | "grid":
            return squares(grid, 1)
        case "pyramid":
            return pyramid(grid)
    return rectangles(grid)


def region_count(layout: Layout, grid: int) -> int:
    """How many features each map gives."""
    return sum(len(regions(name, grid)) for _, name in layout)


def lay_out(layout: Layout, extractor: Extractor) -> Features:
    """Pool every map of `extractor` as `layout` says."""
    features = NO_FEATURES
    for kind in dict.fromkeys(kind for kind, _ in layout):
        sets = [regions(name, extractor.grid) for own, name in layout if own == kind]
        sources = np.flatnonzero(extractor.sources.kind == KINDS[kind])
        features += Features.product(sources, np.unique(np.concatenate(sets), axis=0))
    return features
