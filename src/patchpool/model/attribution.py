"""Tracing amounts from features to cells, to patches, to pixels. Each step keeps the sum."""

from dataclasses import replace

import numpy as np

from patchpool.features.bank import Bank, Coding
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import cell_spans, region_masks, shrunk_length
from patchpool.features.pooling_kernels import MAX, MEAN
from patchpool.features.winograd import PATCH

_EVEN = 2  # A third way to share within a cell, after MAX and MEAN.


def place_contributions(
    extractor: Extractor,
    features: Features,
    levels: list[np.ndarray],
    located: np.ndarray,
    even: np.ndarray,
) -> np.ndarray:
    """Lay two amounts for each feature over one image, given as its `Extractor.levels`: (H, W).

    `located` goes to the responses that were pooled: the largest for a max feature, and all in
    proportion for a mean. `even` is spread over the feature's region. A covariance's entries are
    left to `place_covariances`.
    """
    heat, sources = np.zeros(levels[0].shape[1:3]), extractor.sources
    for index, bank in enumerate(extractor.banks):
        own = np.flatnonzero(
            (sources.bank == index)[features.sources] & (sources.orbit >= 0)[features.sources]
        )
        if located[own].any() or even[own].any():
            pixels, amounts = levels[bank.level], (located[own], even[own])
            cells = _among_cells(bank, pixels, extractor, features.take(own), *amounts)
            heat += among_pixels(bank, levels, _among_patches(bank, pixels, cells))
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
    """Share each cell's amounts among its patches: (grid, grid, rows, columns).

    Only one cell's responses exist at a time.
    """
    grid, margin = amounts.shape[-1], bank.margin
    (tops, height), (lefts, width) = _spans(bank, pixels, grid)
    extended = np.pad(pixels, [(0, 0), (margin, margin), (margin, margin), (0, 0)], mode="edge")
    bare, cells = replace(bank, margin=0), np.zeros((grid, grid, height * width))
    for row, column in np.ndindex(grid, grid):
        top, left, own, cell = (
            tops[row],
            lefts[column],
            amounts[:, :, row, column],
            cells[row, column],
        )
        window = extended[:, top : top + height + PATCH - 1, left : left + width + PATCH - 1]
        responses = bare.maps(window).reshape(-1, height * width)
        for way in (MAX, MEAN):
            used = np.flatnonzero(own[way])
            shares = responses[used]
            if way == MAX:
                shares = shares == shares.max(axis=1, keepdims=True)
            totals = shares.sum(axis=1, dtype=np.float64)
            cell += (own[way, used] / np.where(totals > 0, totals, np.inf)) @ shares
        # What is left is the even amounts, and any whose responses were rounded away to zero.
        cell += (own.sum() - cell.sum()) / len(cell)
    return cells.reshape(grid, grid, height, width)


def _spans(bank: Bank, pixels: np.ndarray, grid: int) -> list[tuple[np.ndarray, int]]:
    return [cell_spans(side, bank.margin, grid, bank.block) for side in pixels.shape[1:3]]


def among_pixels(bank: Bank, levels: list[np.ndarray], cells: np.ndarray) -> np.ndarray:
    """Share the amounts of each cell's patches, (grid, grid, rows, columns), among the pixels."""
    (tops, height), (lefts, width) = _spans(bank, levels[bank.level], len(cells))
    patches = np.zeros(np.add(levels[bank.level].shape[1:3], 2 * bank.margin - PATCH + 1))
    for row, column in np.ndindex(cells.shape[:2]):
        top, left = tops[row], lefts[column]
        patches[top : top + height, left : left + width] += cells[row, column]
    down, across = (footprints(length, bank) for length in levels[0].shape[1:3])
    return down.T @ patches @ across


def footprints(length: int, bank: Bank) -> np.ndarray:
    """Share each patch position along a side among the pixels it sees: (positions, length)."""
    shrunk = shrunk_length(length, bank.level)
    # Folding the margin back, rather than piling it on the edge, keeps an even map even.
    seen = np.pad(np.arange(shrunk), bank.margin, mode="symmetric")
    edges = np.arange(shrunk + 1) * length / shrunk
    covered = np.diff((edges[:, None] - np.arange(length)).clip(0, 1), axis=0) * shrunk / length
    positions = len(seen) - PATCH + 1
    return np.mean([covered[seen[tap : tap + positions]] for tap in range(PATCH)], axis=0)
