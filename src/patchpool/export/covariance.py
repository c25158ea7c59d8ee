"""Second-order pooling in a graph: from levels' block means to the entries of the roots.

Parts of about one shape share each matrix product, padded with zeros to the largest rank,
since a runtime spends more on calling a small product than on doing it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import hadamard

from patchpool.export.cells import Roots, Spans, Taps, laid_out, spanned
from patchpool.export.graph import Graph, Tensor
from patchpool.export.stack import MAP_BLOCK, Stack
from patchpool.features.covariance import Covariance
from patchpool.features.covariance_kernels import ROOT_STEPS, ROUNDING_FLOOR, TRACE_FLOOR
from patchpool.features.geometry import PARTS, region_shares
from patchpool.simd import padded


class Blocks(NamedTuple):
    """The `means` of a stack's codes over every block, for each sign."""

    stack: Stack
    spans: Spans
    means: list[Tensor]


class _Family(NamedTuple):
    """The `parts` of one covariance that have so many `copies`, padded to one `rank`."""

    parts: list[int]
    copies: int
    rank: int


class _Moments(NamedTuple):
    """A family's covariance `matrices` in each region. Only the heat map uses the `gaps`."""

    family: _Family
    gaps: Tensor  # (n, regions, parts·copies·rank, blocks), from the mean, times √share
    matrices: Tensor  # (n, regions, parts·rank²)
    trace: Tensor  # (n, regions, 1), with the floor against rounding


def _block_lines(stack: Stack, spans: Spans) -> list[np.ndarray]:
    """List the rows and the columns of blocks that lie in cells."""
    side = stack.lead.block
    return [line // side for line in spanned(laid_out(stack, spans), side)]


def block_places(stack: Stack, spans: Spans) -> np.ndarray:
    """Find the blocks that lie in cells among all those of the maps."""
    down, across = _block_lines(stack, spans)
    return (down[:, None] * (across[-1] + 1) + across).ravel()


def _block_shares(covariance: Covariance, blocks: Blocks) -> np.ndarray:
    """Give each block's share in each region: (regions, rows, columns)."""
    lines, grid = _block_lines(blocks.stack, blocks.spans), len(blocks.spans[0][0])
    per_cell = np.ones([len(line) // grid for line in lines])
    by_cell = region_shares(covariance.boxes, grid, covariance.symmetry).reshape(-1, grid, grid)
    shares = np.zeros((len(by_cell), *(line[-1] + 1 for line in lines)))
    shares[:, lines[0][:, None], lines[1]] = np.kron(by_cell, per_cell / per_cell.size)
    return shares


def _shape_class(copies: int, rank: int) -> tuple[int, int]:
    """Matrices that agree in this take about as long to multiply."""
    return copies, padded(rank, MAP_BLOCK)


def _families(covariance: Covariance) -> list[_Family]:
    ranks, alike = covariance.ranks, dict[tuple[int, int], list[int]]()
    for index in np.flatnonzero(ranks).tolist():
        copies = len(PARTS[covariance.symmetry][index])
        alike.setdefault(_shape_class(copies, ranks[index]), []).append(index)
    return [_Family(own, key[0], max(ranks[at] for at in own)) for key, own in alike.items()]


def _channels(
    covariance: Covariance, family: _Family, stack: Stack, roots: Tensor, count: int
) -> Tensor:
    """Project `roots` (n, members, signs·orbits·blocks) to (n, parts·copies, rank, blocks)."""
    signs, orbits = hadamard(stack.lead.members, float), len(covariance.centre) // 2
    mixes, weights = [], []
    for index in family.parts:
        axes = covariance.part_axes()[index]
        axes = axes.reshape(-1, orbits, 2, axes.shape[1]).transpose(3, 0, 2, 1)
        spare = [(0, family.rank - len(axes)), (0, 0), (0, 0), (0, stack.orbits - orbits)]
        for copy in PARTS[covariance.symmetry][index]:
            mixes += [sign * signs[at] for at, sign in copy]
            weights.append(np.pad(axes, spare).reshape(family.rank, -1))
    coefficients = np.array(mixes) @ roots if len(signs) > 1 else roots
    # The root of a block's sum is its side times that of its mean.
    projection = stack.lead.block * np.array(weights)
    return projection @ coefficients.reshape(0, len(weights), -1, count)


def _region_moments(
    graph: Graph, channels: Tensor, rank: int, shares: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Give the means (n, parts·copies, rank, 1) and covariances, by `shares` (rows, columns)."""
    held = np.argwhere(shares)
    (top, left), (bottom, right) = held.min(axis=0), held.max(axis=0) + 1
    if (own := shares[top:bottom, left:right].ravel()).size < shares.size:
        maps = channels.reshape(0, -1, *shares.shape)
        maps = graph("Slice", maps, [top, left], [bottom, right], [2, 3])
        channels = maps.reshape(0, -1, rank, own.size)
    means = channels @ own[:, None] if np.ptp(own) else channels.reduced("Mean", 3)
    gaps = channels - means
    turned = graph("Transpose", gaps, perm=[0, 1, 3, 2])
    return means, (gaps * own) @ turned if np.ptp(own) else gaps @ turned * own[0]


def _moments(
    graph: Graph, covariance: Covariance, family: _Family, channels: Tensor, shares: np.ndarray
) -> _Moments:
    regions, (parts, copies, rank) = len(shares), family
    by_region = (_region_moments(graph, channels, rank, own) for own in shares)
    means, products = (graph.joined(each, 1) for each in zip(*by_region, strict=True))
    gaps = channels.reshape(0, 1, -1, shares[0].size) - means.reshape(0, regions, -1, 1)
    gaps *= np.sqrt(shares).reshape(regions, 1, -1)
    products = products.reshape(0, -1, copies, rank**2)
    matrices = graph.total(*(products.cut(at, at + 1, 2) for at in range(copies)))
    matrices = matrices.reshape(0, regions, -1)
    spread = matrices @ np.tile(np.eye(rank).reshape(-1, 1), (len(parts), 1))
    offsets = means.reshape(0, regions, -1)
    if parts[0] == 0:  # The kernel measures this part from the centre.
        centre = covariance.centre @ covariance.part_axes()[0]
        offsets -= np.pad(centre, (0, len(parts) * rank - len(centre)))[None, None]
    floor = (spread + graph("ReduceSumSquare", offsets, axes=[2])) * ROUNDING_FLOOR
    return _Moments(family, gaps, matrices, spread + floor)


def _root(matrices: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Take the kernel's Newton–Schulz steps. Give the root, and the factor that made it."""
    z = matrices * -0.5 + 1.5 * np.eye(rank)  # The first step starts from the identity.
    y = matrices @ z
    for _ in range(ROOT_STEPS - 1):
        factor = z @ y * -0.5 + 1.5 * np.eye(rank)
        y, z = y @ factor, factor @ z
    return y, z


def _level_moments(
    graph: Graph, covariance: Covariance, blocks: Blocks
) -> tuple[Roots, list[_Moments]]:
    """Give the tap, and each family's moments, with the matrices divided by the whole trace."""
    stack, shares = blocks.stack, _block_shares(covariance, blocks)
    by_member = (each.reshape(0, stack.lead.members, -1) for each in blocks.means)
    roots, moments = graph("Sqrt", graph("Concat", *by_member, axis=2)), []
    for family in _families(covariance):
        channels = _channels(covariance, family, stack, roots, shares[0].size)
        moments.append(_moments(graph, covariance, family, channels, shares))
    trace = graph.total(*(each.trace for each in moments)) + TRACE_FLOOR
    tap = Roots(stack, blocks.spans, shares.reshape(len(shares), 1, -1), trace, {})
    return tap, [each._replace(matrices=each.matrices / trace) for each in moments]


def _batch_roots(graph: Graph, batch: list[_Moments], side: int) -> tuple[Tensor, Tensor]:
    """Give `_root` of every matrix, as (n, families·regions·parts, side, side)."""
    squares = []
    for each in batch:
        rank = each.family.rank
        square = each.matrices.reshape(0, -1, rank, rank)
        squares.append(graph("Pad", square, [0] * 6 + [side - rank] * 2) if rank < side else square)
    return _root(graph.joined(squares, 1), side)


def _part_tap(
    graph: Graph, moments: _Moments, slot: int, rank: int, inverse: Tensor
) -> tuple[int, int, Tensor, Tensor]:
    """Give an entry of `Roots.parts` for a family's part number `slot`, without its padding."""
    _, copies, padded_rank = moments.family
    starts = ((slot * copies + copy) * padded_rank for copy in range(copies))
    gaps = graph.joined([moments.gaps.cut(at, at + rank, 2) for at in starts], 3)
    return copies, rank, gaps, inverse.cut(0, rank, 2).cut(0, rank, 3)


def covariance_cells(
    graph: Graph, covariances: Sequence[Covariance], blocks: Sequence[Blocks], taps: Taps
) -> tuple[list[Tensor], list[np.ndarray]]:
    """Give tensors (n, cells), and where each covariance's features lie in them, end to end."""
    batches: dict[tuple[int, int], list[tuple[int, _Moments]]] = {}
    for index, level in enumerate(zip(covariances, blocks, strict=True)):
        tap, moments = _level_moments(graph, *level)
        taps.roots.append(tap)
        for each in moments:
            alike = _shape_class(each.family.copies, each.family.rank)
            batches.setdefault(alike, []).append((index, each))
    cells, places, filled = [], [dict[int, np.ndarray]() for _ in covariances], 0
    for batch in batches.values():
        side, first = max(each.family.rank for _, each in batch), 0
        root, inverse = _batch_roots(graph, [each for _, each in batch], side)
        cells.append(graph("Flatten", root * np.sqrt(2 - np.eye(side)) + 1.0))
        for index, each in batch:
            covariance, parts = covariances[index], each.family.parts
            for slot, part in enumerate(parts):
                matrices = first + slot + len(parts) * np.arange(len(covariance.boxes))
                i, j = np.tril_indices(rank := covariance.ranks[part])
                places[index][part] = filled + (matrices[:, None] * side + i) * side + j
                own = graph("Gather", inverse, matrices, axis=1)
                taps.roots[index].parts[part] = _part_tap(graph, each, slot, rank, own)
            first += len(covariance.boxes) * len(parts)
        filled += first * side**2
    return cells, [np.hstack([own[part] for part in sorted(own)]).ravel() for own in places]
