"""Second-order pooling in a graph: from one level's codes to the entries of the roots."""

import numpy as np

from patchpool.export.cells import Roots, Spans, Taps, map_count, pool_cells, spanned
from patchpool.export.graph import Graph, Tensor
from patchpool.features.bank import Bank
from patchpool.features.covariance import Covariance
from patchpool.features.covariance_kernels import ROOT_STEPS, ROUNDING_FLOOR, TRACE_FLOOR
from patchpool.features.geometry import region_shares

Coded = list[tuple[Bank, dict[int, Tensor]]]  # Each bank of a level, and its codes by sign


def _channels(graph: Graph, covariance: Covariance, coded: Coded, spans: Spans) -> Tensor:
    """Project every block: (n, channels of every copy of every part, blocks)."""
    side, members = coded[0][0].block, coded[0][0].members
    blocks = [(starts, side) for starts in spanned(spans, side)]
    axes = np.hstack([copy for part in covariance.map_axes() for copy in part]).astype(float)
    centre = np.repeat(covariance.centre.reshape(-1, 1, 2), members, axis=1).ravel() / members
    means, rows, first = [], [], 0
    for bank, codes in coded:
        for sign in (0, 1):
            means.append(pool_cells(graph, codes[sign], "AveragePool", blocks))
            own = axes[first + sign : first + bank.map_count : 2]
            rows.append(np.pad(own, [(0, map_count(bank) - len(own)), (0, 0)]))
        first += bank.map_count
    roots = graph("Sqrt", graph("Concat", *means, axis=1))
    # The root of a sum is `side` times that of the mean.
    projected = graph("Conv", roots, side * np.vstack(rows).T[:, :, None, None], -centre @ axes)
    return projected.reshape(0, axes.shape[1], -1)


def _root(matrices: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Take the kernel's Newton–Schulz steps. Give the root, and the factor that made it."""
    z = matrices * -0.5 + 1.5 * np.eye(rank)  # The first step starts from the identity.
    y = matrices @ z
    for _ in range(ROOT_STEPS - 1):
        factor = z @ y * -0.5 + 1.5 * np.eye(rank)
        y, z = y @ factor, factor @ z
    return y, z


def covariance_entries(
    graph: Graph, covariance: Covariance, coded: Coded, spans: Spans, taps: Taps
) -> Tensor:
    """Give all the features, (n, regions·entries), from each of the level's banks and its codes."""
    grid, regions = len(spans[0][0]), len(covariance.boxes)
    per_cell = np.ones([size // coded[0][0].block for _, size in spans])
    shares = region_shares(covariance.boxes, grid, covariance.symmetry).reshape(-1, grid, grid)
    shares = np.kron(shares, per_cell / per_cell.size).reshape(regions, 1, -1)
    channels = graph("Unsqueeze", _channels(graph, covariance, coded, spans), [1])
    means = channels @ shares.swapaxes(1, 2)
    gaps = (channels - means) * np.sqrt(shares)
    spread, offset = (graph("ReduceSumSquare", each, axes=[2, 3]) for each in (gaps, means))
    floor = (spread + offset) * ROUNDING_FLOOR + TRACE_FLOOR
    trace, entries, first = spread + floor, [], 0
    taps.roots.append(Roots(coded[0][0], spans, shares, trace, []))
    for copies, _, rank in (part.shape for part in covariance.map_axes() if part.size):
        starts = range(first, first + copies * rank, rank)
        owns = [graph("Slice", gaps, [at], [at + rank], [2]) for at in starts]
        own, first = graph("Concat", *owns, axis=3), starts.stop
        matrices = own @ graph("Transpose", own, perm=[0, 1, 3, 2])
        root, inverse = _root(matrices / trace, rank)
        taps.roots[-1].parts.append((copies, rank, own, inverse))
        root = root.reshape(0, regions, -1)
        i, j = np.tril_indices(rank)
        entries.append(graph("Gather", root, i * rank + j, axis=2) * np.sqrt(2.0 - (i == j)))
    return graph("Flatten", graph("Concat", *entries, axis=2) + 1.0)
