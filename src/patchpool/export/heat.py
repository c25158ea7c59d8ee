"""`explain`'s heat map in a graph, for one image."""

from collections.abc import Sequence

import numpy as np

from patchpool.export.cells import Cells, Roots, Taps, laid_out, spanned
from patchpool.export.covariance import block_places
from patchpool.export.graph import Graph, Tensor
from patchpool.features.extractor import Sources
from patchpool.features.geometry import region_shares
from patchpool.features.pooling_kernels import COVARIANCE, MAX
from patchpool.model.attribution import footprints
from patchpool.model.model import Model

_TINY = 1e-12


def _summed_by(graph: Graph, values: Tensor, rows: np.ndarray, count: int) -> Tensor:
    """Add up values (n, 1) into `count` rows, leaving out those whose row is −1."""
    order = np.flatnonzero(rows >= 0)[np.argsort(rows[rows >= 0], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
    sources = np.full((ranks.max(initial=0) + 1, count), len(rows), np.int32)
    sources[ranks, rows[order]] = order
    gathered = graph("Gather", graph("Concat", values, np.zeros((1, 1)), axis=0), sources)
    return graph("ReduceSum", gathered, [0], keepdims=0)


def _reaches(graph: Graph, values: Tensor, peaks: Tensor) -> Tensor:
    """Give 1 where `values` equal the `peaks`, and 0 where they are lower."""
    return graph("Relu", (values - peaks) * 1e12 + 1.0)


def _to_pixels(model: Model, amounts: Tensor, tap: Cells | Roots, sides: Sequence[int]) -> Tensor:
    """Share the amounts of squares of patches, of these `sides`, among the pixels: (H, W)."""
    size = model.pixel_format.height, model.pixel_format.width
    down, across = (
        footprints(length, tap.stack.lead)[line].reshape(-1, side, length).mean(axis=1)
        for length, line, side in zip(size, spanned(tap.spans), sides, strict=True)
    )
    narrow = amounts.reshape(len(down), len(across)) @ across
    return (narrow.T @ down).T


def _by_patch(graph: Graph, tap: Cells, slopes: Tensor) -> Tensor:
    """Multiply codes by their cells' `slopes`, and add up the maps."""
    grid, sizes = len(tap.spans[0][0]), [size for _, size in tap.spans]
    codes = graph("Relu", tap.codes)
    for axis, line in enumerate(spanned(laid_out(tap.stack, tap.spans)), 2):
        if (line != np.arange(len(line))).any():
            codes = graph("Gather", codes, line, axis=axis)

    def stretched(cells: Tensor) -> Tensor:
        for axis in (3, 2):  # Gathering columns is slow, so do it while the rows are few.
            cells = graph("Gather", cells, np.arange(grid).repeat(sizes[axis - 2]), axis=axis)
        return cells

    rows = [tap.first_row], [tap.first_row + tap.stack.maps * grid**2]
    own = graph("Slice", slopes, *rows, [0]).reshape(1, tap.stack.maps, grid, grid)
    if tap.kind == MAX:  # Patches that tie share it.
        winners = _reaches(graph, codes, stretched(tap.cells))
        own = own / (graph("AveragePool", winners, kernel_shape=sizes, strides=sizes) + _TINY)
        codes = codes * winners
    return (codes * stretched(own)).sum(1) / float(np.prod(sizes))


def _first_order(
    graph: Graph, model: Model, taps: Taps, pooled: Tensor, weights: Tensor, order: np.ndarray
) -> list[Tensor]:
    extractor, features = model.encoder.extractor, model.encoder.features
    is_entry, start = extractor.sources.kind[features.sources] == COVARIANCE, 0
    slopes, rows, evens = [], [], []
    shares: Tensor | np.ndarray
    for alike, kind, own in taps.poolings:
        span = [start], [start := start + len(alike)], [0]
        value, weight = graph("Slice", pooled, *span), graph("Slice", weights, *span)
        mean = model.head.norm.moving_mean[alike, None]
        gap = value - mean
        if kind == MAX:
            located, cells = graph("Relu", gap), taps.table.rows(own)
            shares = _reaches(graph, cells, graph("ReduceMax", cells, axes=[0]))
            shares = shares / shares.sum(0)
            slope = located / (value * float(own.shape[1]) + _TINY)
        else:
            slope = graph("Reciprocal", value + (np.abs(mean) + _TINY))
            shares = np.full((*own.shape, 1), len(alike) / own.size)
            located = value * value * slope
        slope = (slope * weight).reshape(1, 1, len(alike), 1)
        slopes.append((slope * shares).reshape(own.size, 1))
        rows.append(np.where(is_entry[alike], -1, own).ravel())
        evens.append(weight * (gap - located))
    if not taps.cells:
        return []
    count = taps.cells[-1].first_row + taps.cells[-1].stack.maps * extractor.grid**2
    by_row = _summed_by(graph, graph("Concat", *slopes, axis=0), np.concatenate(rows), count)
    even, maps = graph("Concat", *evens, axis=0), []
    bank_of = np.where(is_entry, -1, extractor.sources.bank[features.sources])[order]
    for stack in dict.fromkeys(tap.stack for tap in taps.cells):
        own_taps = [tap for tap in taps.cells if tap.stack is stack]
        patches = graph.total(*(_by_patch(graph, tap, by_row) for tap in own_taps))
        banks, tap = [extractor.banks.index(bank) for bank in stack.banks], own_taps[0]
        members = np.flatnonzero(np.isin(bank_of, banks))
        boxes = region_shares(features.boxes[order[members]], extractor.grid, stack.lead.symmetry)
        cells = graph("Gather", even, members).T @ boxes
        maps.append(_to_pixels(model, patches, tap, (1, 1)))
        maps.append(_to_pixels(model, cells, tap, [size for _, size in tap.spans]))
    return maps


def _by_block(graph: Graph, tap: Roots, weights: Tensor, contributions: Tensor) -> Tensor:
    """Share each region's contribution among its blocks. The last two are (regions, entries)."""
    regions, _, blocks = tap.shares.shape
    amounts, energies, first = list[Tensor](), list[Tensor](), 0
    for _, (copies, rank, gaps, inverse) in sorted(tap.parts.items()):
        places, (i, j) = np.zeros((rank, rank), int), np.tril_indices(rank)
        places[i, j] = places[j, i] = first + np.arange(len(i))
        first += len(i)
        scales = np.where(np.eye(rank), 1, 0.5**0.5).reshape(1, -1)
        matrix = graph("Gather", weights, places.ravel(), axis=1) * scales
        matrix = matrix.reshape(1, regions, rank, rank) @ inverse / tap.trace.reshape(1, -1, 1, 1)
        for found, other in ((amounts, matrix @ gaps), (energies, gaps)):
            products = (other * gaps).reshape(regions, rank * copies, blocks)
            found.append(graph("ReduceSum", products, [1], keepdims=0))
    amount, energy = graph.total(*amounts), graph.total(*energies) + 1e-6 * tap.shares[:, 0]
    rest = contributions.sum(1) - amount.sum(1)
    shared = energy * (rest / energy.sum(1))
    in_cells = block_places(tap.stack, tap.spans)
    return graph("Gather", (amount + shared).sum(0).T, in_cells)


def _weights(
    graph: Graph, model: Model, chosen: Tensor, points: Tensor | None, order: np.ndarray
) -> Tensor:
    """Give each feature's weight (features, 1) for the output that `chosen` (1, outputs) marks."""
    head = model.head
    weights = chosen @ head.folded[0][order].T
    if (units := head.prototypes) is None or points is None:
        return weights.T
    # As `Prototypes.secant`, from an average image to this one.
    start, (axes, centres) = units.points(head.norm.moving_mean[None], *head.affine), units.matrices
    before, gaps = units.squared_distances(start).clip(0), points - centres
    after = (gaps * gaps).sum(1).T
    apart = graph("Abs", after - before) + 1e-3
    slopes = (graph("Exp", graph("Neg", apart)) - 1.0) / apart
    slopes = slopes * graph("Exp", graph("Neg", graph("Min", after, before)))
    pull = slopes * (chosen @ units.weights.T) @ (gaps + (start - centres))
    inputs = (pull @ (axes.T * head.affine[0][units.inputs])).T
    return weights.T + _summed_by(graph, inputs, np.argsort(order)[units.inputs], len(order))


def heat_map(
    graph: Graph,
    model: Model,
    taps: Taps,
    pooled: Tensor,
    order: np.ndarray,
    chosen: Tensor,
    points: Tensor | None,
) -> Tensor:
    """Give the map as (1, H·W). Row i of `pooled` is feature `order[i]`."""
    weights, extractor = _weights(graph, model, chosen, points, order), model.encoder.extractor
    maps = _first_order(graph, model, taps, pooled, weights, order)
    contributions = weights * (pooled - model.head.norm.moving_mean[order, None])
    sources = Sources(*(each[model.encoder.features.sources[order]] for each in extractor.sources))
    for index, (covariance, tap) in enumerate(zip(extractor.covariances, taps.roots, strict=True)):
        entries = np.where((sources.kind == COVARIANCE) & (sources.bank == index), sources.atom, -1)
        by_region = (
            _summed_by(graph, each, entries, covariance.size).reshape(len(covariance.boxes), -1)
            for each in (weights, contributions)
        )
        sides = [tap.stack.lead.block] * 2
        maps.append(_to_pixels(model, _by_block(graph, tap, *by_region), tap, sides))
    return graph.total(*maps).reshape(1, model.pixel_format.area)
