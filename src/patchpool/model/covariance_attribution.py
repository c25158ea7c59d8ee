"""Tracing the contributions of a covariance's entries back to the blocks that they came from."""

import numpy as np

from patchpool.features.covariance import Covariance, block_sums
from patchpool.features.extractor import Extractor, Features, pool
from patchpool.features.geometry import region_shares
from patchpool.model.attribution import among_pixels


def place_covariances(
    extractor: Extractor,
    features: Features,
    working: np.ndarray,
    levels: list[np.ndarray],
    weights: np.ndarray,
    means: np.ndarray,
) -> np.ndarray:
    """Lay weight·(feature − mean), for the covariances' entries among `features`, over one image.

    A root R of the matrix A is Z·A for some Z, and A is a mean of d·dᵀ over blocks, where d is a
    block's channels less their mean. So each block adds dᵀ·W·Z·d to the weighted sum of R's
    entries. The part of the training means is shared as the blocks' ‖d‖² are.
    """
    heat, grid = np.zeros(working.shape[1:3]), extractor.grid
    if not extractor.covariances:
        return heat
    cells = extractor.cells(working)
    on_sources = np.zeros((2, len(extractor.sources.kind)))
    on_sources[:, features.sources] = weights, weights * (means - 1)
    for index, covariance in enumerate(extractor.covariances):
        if not on_sources[0, (entries := extractor.entries(index)).sources].any():
            continue
        codings = extractor.codings(levels, covariance.level)
        roots = pool(cells, extractor.plan(entries))[:, 0] - 1.0
        blocks = np.concatenate(
            [np.sqrt(np.moveaxis(each, 4, 1)) for _, each in block_sums(codings)]
        )
        blocks = blocks.reshape(-1, *blocks.shape[2:])[: grid * grid]
        flat = blocks.reshape(grid * grid, -1, blocks.shape[3])
        channels = [(flat @ axes[:, None]).astype(np.float64) for axes in covariance.map_axes()]
        by_region = np.vstack([roots, on_sources[:, entries.sources]]).reshape(
            3, len(covariance.boxes), -1
        )
        shares = region_shares(covariance.boxes, grid, covariance.symmetry).astype(np.float64)
        amounts = sum(
            _among_blocks(covariance, channels, own, *by_region[:, region])
            for region, own in enumerate(shares)
        )
        bank = codings[0].bank
        even = np.full((bank.block, bank.block), bank.block**-2.0)
        patches = np.kron(np.reshape(amounts, (grid, grid, *blocks.shape[1:3])), even)
        heat += among_pixels(bank, levels, patches)
    return heat


def _among_blocks(
    covariance: Covariance,
    channels: list[np.ndarray],
    shares: np.ndarray,
    roots: np.ndarray,
    weights: np.ndarray,
    usual: np.ndarray,
) -> np.ndarray:
    """Share one region's contribution among (cells, blocks).

    Each part's `channels` are (copies, cells, blocks, rank). `usual` is weight·training mean.
    """
    shares = np.broadcast_to(shares[:, None], channels[0].shape[1:3]) / channels[0].shape[2]
    amounts, energy = np.zeros((2, *shares.shape))
    for part, own in enumerate(channels):
        rank, listed = own.shape[3], covariance.pairs[:, 0] == part
        root, weight = np.zeros((2, rank, rank))
        i, j = covariance.pairs[listed, 1:].T
        for matrix, values in ((root, roots), (weight, weights)):
            matrix[i, j] = matrix[j, i] = values[listed] / np.where(i == j, 1, 2**0.5)
        gaps = own - np.einsum("cb,kcbi->ki", shares, own)[:, None, None]
        rows = (gaps * np.sqrt(shares)[..., None]).reshape(len(own) * shares.size, rank)
        scatter = rows.T @ rows
        scatter += (1e-6 * np.trace(scatter) + 1e-9) * np.eye(rank)
        amounts += shares * (gaps @ (weight @ root @ np.linalg.inv(scatter)) * gaps).sum(
            axis=(0, 3)
        )
        energy += shares * np.square(gaps).sum(axis=(0, 3))
    energy += 1e-6 * shares  # A flat region shares evenly.
    return amounts + (weights @ roots - usual.sum() - amounts.sum()) * energy / energy.sum()
