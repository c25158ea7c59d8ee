"""Named sets of regions, and fixed ways to pool over them."""

import numpy as np

from patchpool.features.extractor import KINDS, NO_FEATURES, Extractor, Features
from patchpool.features.geometry import pyramid, rectangles, squares

# Kinds of pooling, each with the names of its sets of regions.
Layout = tuple[tuple[str, str], ...]


def regions(name: str, grid: int) -> np.ndarray:
    """List a named set of boxes on a grid of cells."""
    half = max(grid // 2, 1)
    match name:
        case "whole":
            return squares(grid, grid)
        case "centre":
            edge = (grid + 1) // 4
            return np.array([[edge, edge, grid - edge, grid - edge]])
        case "halves":
            return squares(grid, half, 1)
        case "quarters" | "2×2":
            return squares(grid, half, max(grid - half, 1))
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
