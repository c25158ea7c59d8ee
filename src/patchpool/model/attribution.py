"""Tracing amounts from features to cells, to patches, to pixels. Each step keeps the sum."""

from dataclasses import replace

import numpy as np

from patchpool.features.bank import Bank, Coding
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import cell_spans, halve, region_masks, shrunk_length
from patchpool.features.pooling_kernels import MAX, MEAN
from patchpool.features.winograd import PATCH

_EVEN = 2  # A third way to share within a cell, after MAX and MEAN.


def place_contributions(
    extractor: Extractor,
    features: Features,
    working: np.ndarray,
    located: np.ndarray,
    even: np.ndarray,
) -> np.ndarray:
    """Lay two amounts for each feature over one float32 image (1, H, W, bands), as (H, W).

    `located` goes to the responses that were pooled: the largest for a max feature, and all in
    proportion for a mean. `even` is spread over the feature's region.
    """
    height, width = working.shape[1:3]
    heat, sources = np.zeros((height, width)), extractor.sources
    for index, bank in enumerate(extractor.banks):
        pixels = working
        for _ in range(bank.level):
            pixels = halve(pixels)
        own = np.flatnonzero(sources.bank[features.sources] == index)
        amounts = _among_cells(bank, pixels, extractor, features.take(own), located[own], even[own])
        patches = _among_patches(bank, pixels, amounts)
        heat += _footprints(height, bank).T @ patches @ _footprints(width, bank)
    return heat


def _among_cells(
    bank: Bank,
    pixels: np.ndarray,
    extractor: Extractor,
    features: Features,
    located: np.ndarray,
    even: np.ndarray,
) -> np.ndarray:
    """Share amounts among the maps and cells they came from: (ways, maps, grid, grid)."""
    grid, sources = extractor.grid, extractor.sources
    pooled = Coding(bank, pixels, (grid, grid)).run()[:, : grid * grid].reshape(-1, 2, grid * grid)
    members = sources.atom[features.sources, None] * bank.members + np.arange(bank.members)
    maps = members * bank.signs + sources.sign[features.sources, None]
    masks = region_masks(features.boxes, grid, bank.symmetry).reshape(*maps.shape, grid * grid)
    ways = sources.kind[features.sources]
    shares = masks.astype(np.float64)
    shares[ways == MEAN] *= pooled[maps[ways == MEAN], MEAN]
    maxima = shares[ways == MAX] * pooled[maps[ways == MAX], MAX]
    winners = maxima == maxima.max(axis=2, keepdims=True)
    shares[ways == MAX] = maxima * winners / winners.sum(axis=2, keepdims=True)
    silent = ~shares.any(axis=(1, 2))
    shares[silent] = masks[silent]
    shares *= (located / shares.sum(axis=(1, 2)))[:, None, None]
    amounts = np.zeros((_EVEN + 1, len(pooled), grid * grid))
    np.add.at(amounts, (ways[:, None], maps), shares)
    amounts[_EVEN, 0] = (even / masks.sum(axis=(1, 2))) @ masks.sum(axis=1)
    return amounts.reshape(_EVEN + 1, len(pooled), grid, grid)


def _among_patches(bank: Bank, pixels: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Share each cell's amounts among its patches. Only one cell's responses exist at a time."""
    grid, margin = amounts.shape[-1], bank.margin
    tops, height = cell_spans(pixels.shape[1], margin, grid, bank.block)
    lefts, width = cell_spans(pixels.shape[2], margin, grid, bank.block)
    extended = np.pad(pixels, [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode="edge")
    bare = replace(bank, margin=0)
    patches = np.zeros(np.subtract(extended.shape[1:3], PATCH - 1))
    for row, column in np.ndindex(grid, grid):
        top, left, own = tops[row], lefts[column], amounts[:, :, row, column]
        window = extended[:, top : top + height + PATCH - 1, left : left + width + PATCH - 1]
        responses = bare.maps(window).reshape(-1, height * width)
        cell = np.zeros(height * width)
        for way in (MAX, MEAN):
            used = np.flatnonzero(own[way])
            shares = responses[used]
            if way == MAX:
                shares = shares == shares.max(axis=1, keepdims=True)
            totals = shares.sum(axis=1, dtype=np.float64)
            cell += (own[way, used] / np.where(totals > 0, totals, np.inf)) @ shares
        # What is left is the even amounts, and any whose responses were rounded away to zero.
        cell += (own.sum() - cell.sum()) / len(cell)
        patches[top : top + height, left : left + width] += cell.reshape(height, width)
    return patches


def _footprints(length: int, bank: Bank) -> np.ndarray:
    """Share each patch position along a side among the pixels it sees: (positions, length)."""
    shrunk = shrunk_length(length, bank.level)
    # Folding the margin back, rather than piling it on the edge, keeps an even map even.
    seen = np.pad(np.arange(shrunk), bank.margin, mode="symmetric")
    edges = np.arange(shrunk + 1) * length / shrunk
    covered = np.diff((edges[:, None] - np.arange(length)).clip(0, 1), axis=0) * shrunk / length
    positions = len(seen) - PATCH + 1
    return np.mean([covered[seen[tap : tap + positions]] for tap in range(PATCH)], axis=0)
