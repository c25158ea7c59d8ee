"""`explain`'s heat map in a graph, for one image."""

import numpy as np

from patchpool.export.cells import map_count
from patchpool.export.graph import Graph
from patchpool.export.taps import Cells, Roots, Spans, Taps
from patchpool.features.bank import Bank
from patchpool.features.geometry import region_masks
from patchpool.features.pooling_kernels import COVARIANCE, MAX
from patchpool.model.attribution import footprints
from patchpool.model.model import Model

_TINY = 1e-12


def _summed_by(graph: Graph, values: str, rows: np.ndarray, count: int) -> str:
    """Add up values (n, 1) into `count` rows, leaving out those whose row is −1."""
    order = np.flatnonzero(rows >= 0)[np.argsort(rows[rows >= 0], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
    sources = np.full((ranks.max(initial=0) + 1, count), len(rows), np.int32)
    sources[ranks, rows[order]] = order
    gathered = graph("Gather", graph("Concat", values, np.zeros((1, 1)), axis=0), sources)
    return graph("ReduceSum", gathered, [0], keepdims=0)


def _reaches(graph: Graph, values: str, peaks: str) -> str:
    """Give 1 where `values` equal the `peaks`, and 0 where they are lower."""
    return graph("Relu", graph("Add", graph("Mul", graph("Sub", values, peaks), 1e12), 1.0))


def _lines(spans: Spans) -> list[np.ndarray]:
    """The rows and the columns of a bank's maps, with its cells laid end to end."""
    return [(starts[:, None] + np.arange(size)).ravel() for starts, size in spans]


def _to_pixels(
    graph: Graph, model: Model, amounts: str, bank: Bank, spans: Spans, sides: tuple[int, ...]
) -> str:
    """Share the amounts of squares of patches, of these `sides`, among the pixels: (H, W)."""
    size = model.pixel_format.height, model.pixel_format.width
    down, across = (
        footprints(length, bank)[line].reshape(-1, side, length).mean(axis=1)
        for length, line, side in zip(size, _lines(spans), sides, strict=True)
    )
    narrow = graph("MatMul", graph("Reshape", amounts, [len(down), len(across)]), across)
    return graph("Transpose", graph("MatMul", graph("Transpose", narrow), down))


def _by_patch(graph: Graph, tap: Cells, slopes: str) -> str:
    """Multiply codes by their cells' `slopes`, and add up the maps."""
    grid, sizes, codes = (
        len(tap.spans[0][0]),
        [size for _, size in tap.spans],
        graph("Relu", tap.codes),
    )
    for axis, line in enumerate(_lines(tap.spans), 2):
        codes = graph("Gather", codes, line, axis=axis)

    def stretched(cells: str) -> str:
        for axis, size in enumerate(sizes, 2):
            cells = graph("Gather", cells, np.arange(grid).repeat(size), axis=axis)
        return cells

    rows = [tap.first_row], [tap.first_row + map_count(tap.bank) * grid**2]
    own = graph("Reshape", graph("Slice", slopes, *rows, [0]), [1, map_count(tap.bank), grid, grid])
    if tap.kind == MAX:  # Patches that tie share it.
        winners = _reaches(graph, codes, stretched(tap.cells))
        own = graph(
            "Div",
            own,
            graph("Add", graph("AveragePool", winners, kernel_shape=sizes, strides=sizes), _TINY),
        )
        codes = graph("Mul", codes, winners)
    return graph(
        "Div", graph("ReduceSum", graph("Mul", codes, stretched(own)), [1]), float(np.prod(sizes))
    )


def _first_order(
    graph: Graph, model: Model, taps: Taps, pooled: str, weights: str, order: np.ndarray
) -> list[str]:
    extractor, features, means = (
        model.encoder.extractor,
        model.encoder.features,
        model.head.norm.moving_mean,
    )
    is_entry, start = extractor.sources.kind[features.sources] == COVARIANCE, 0
    slopes, rows, evens = [], [], []
    shares: str | np.ndarray
    for alike, kind, own in taps.poolings:
        span = [start], [start := start + len(alike)], [0]
        value, weight, mean = (
            graph("Slice", pooled, *span),
            graph("Slice", weights, *span),
            means[alike, None],
        )
        gap = graph("Sub", value, mean)
        if kind == MAX:
            located, cells = graph("Relu", gap), graph("Gather", taps.table, own)
            shares = _reaches(graph, cells, graph("ReduceMax", cells, axes=[0]))
            shares = graph("Div", shares, graph("ReduceSum", shares, [0]))
            slope = graph(
                "Div", located, graph("Add", graph("Mul", value, float(own.shape[1])), _TINY)
            )
        else:
            slope, shares = (
                graph("Reciprocal", graph("Add", value, np.abs(mean) + _TINY)),
                np.full((*own.shape, 1), len(alike) / own.size),
            )
            located = graph("Mul", graph("Mul", value, value), slope)
        slope = graph("Reshape", graph("Mul", slope, weight), [1, 1, len(alike), 1])
        slopes.append(graph("Reshape", graph("Mul", slope, shares), [own.size, 1]))
        rows.append(np.where(is_entry[alike], -1, own).ravel())
        evens.append(graph("Mul", weight, graph("Sub", gap, located)))
    if not taps.cells:
        return []
    count = taps.cells[-1].first_row + map_count(taps.cells[-1].bank) * extractor.grid**2
    by_row, even = (
        _summed_by(graph, graph("Concat", *slopes, axis=0), np.concatenate(rows), count),
        graph("Concat", *evens, axis=0),
    )
    maps = []
    for index, bank in enumerate(extractor.banks):
        if not (own_taps := [tap for tap in taps.cells if tap.bank is bank]):
            continue
        spans, patches = (
            own_taps[0].spans,
            graph.total(*(_by_patch(graph, tap, by_row) for tap in own_taps)),
        )
        members = np.flatnonzero(
            (extractor.sources.bank[features.sources] == index)[order] & ~is_entry[order]
        )
        masks = (
            region_masks(features.boxes[order[members]], extractor.grid, bank.symmetry)
            .sum(axis=1)
            .reshape(len(members), -1)
        )
        cells = graph(
            "MatMul",
            graph("Transpose", graph("Gather", even, members)),
            masks / masks.sum(axis=1, keepdims=True),
        )
        maps.append(_to_pixels(graph, model, patches, bank, spans, (1, 1)))
        maps.append(_to_pixels(graph, model, cells, bank, spans, tuple(size for _, size in spans)))
    return maps


def _by_block(graph: Graph, tap: Roots, weights: str, contributions: str) -> str:
    """Share each region's contribution among its blocks. The last two are (regions, entries)."""
    regions, _, blocks = tap.shares.shape
    amounts, energies, first = list[str](), list[str](), 0
    for copies, rank, gaps, inverse in tap.parts:
        places, (i, j) = np.zeros((rank, rank), int), np.tril_indices(rank)
        places[i, j] = places[j, i] = first + np.arange(len(i))
        first += len(i)
        matrix = graph(
            "Mul",
            graph("Gather", weights, places.ravel(), axis=1),
            np.where(np.eye(rank), 1, 0.5**0.5).reshape(1, -1),
        )
        matrix = graph(
            "Div",
            graph("MatMul", graph("Reshape", matrix, [1, regions, rank, rank]), inverse),
            tap.trace,
        )
        for found, other in ((amounts, graph("MatMul", matrix, gaps)), (energies, gaps)):
            products = graph("Reshape", graph("Mul", other, gaps), [regions, rank * copies, blocks])
            found.append(graph("ReduceSum", products, [1], keepdims=0))
    amount, energy = (
        graph.total(*amounts),
        graph("Add", graph.total(*energies), 1e-6 * tap.shares[:, 0]),
    )
    rest = graph("Sub", graph("ReduceSum", contributions, [1]), graph("ReduceSum", amount, [1]))
    shared = graph("Mul", energy, graph("Div", rest, graph("ReduceSum", energy, [1])))
    return graph("ReduceSum", graph("Add", amount, shared), [0])


def _weights(graph: Graph, model: Model, chosen: str, points: str, order: np.ndarray) -> str:
    """Give each feature's weight (features, 1) for the output that `chosen` (1, outputs) marks."""
    head = model.head
    weights = graph("MatMul", chosen, head.folded[0][order].T)
    if (units := head.prototypes) is None:
        return graph("Transpose", weights)
    # As `Prototypes.secant`, from an average image to this one.
    start, (axes, centres) = units.points(head.norm.moving_mean[None], *head.affine), units.matrices
    before, gaps = units.squared_distances(start).clip(0), graph("Sub", points, centres)
    after = graph("Transpose", graph("ReduceSum", graph("Mul", gaps, gaps), [1]))
    apart = graph("Add", graph("Abs", graph("Sub", after, before)), 1e-3)
    slopes = graph("Div", graph("Sub", graph("Exp", graph("Neg", apart)), 1.0), apart)
    slopes = graph("Mul", slopes, graph("Exp", graph("Neg", graph("Min", after, before))))
    pull = graph(
        "MatMul",
        graph("Mul", slopes, graph("MatMul", chosen, units.weights.T)),
        graph("Add", gaps, start - centres),
    )
    inputs = graph("Transpose", graph("MatMul", pull, axes.T * head.affine[0][units.inputs]))
    return graph(
        "Add",
        graph("Transpose", weights),
        _summed_by(graph, inputs, np.argsort(order)[units.inputs], len(order)),
    )


def heat_map(
    graph: Graph, model: Model, taps: Taps, pooled: str, order: np.ndarray, chosen: str, points: str
) -> str:
    """Give the map as (1, H·W). Row i of `pooled` is feature `order[i]`."""
    weights, extractor = _weights(graph, model, chosen, points, order), model.encoder.extractor
    maps = _first_order(graph, model, taps, pooled, weights, order)
    contributions = graph(
        "Mul", weights, graph("Sub", pooled, model.head.norm.moving_mean[order, None])
    )
    sources = model.encoder.features.sources[order]
    for index, (covariance, tap) in enumerate(zip(extractor.covariances, taps.roots, strict=True)):
        own = (extractor.sources.kind[sources] == COVARIANCE) & (
            extractor.sources.bank[sources] == index
        )
        entries = np.where(own, extractor.sources.atom[sources], -1)
        by_region = (
            graph(
                "Reshape",
                _summed_by(graph, each, entries, covariance.size),
                [len(covariance.boxes), -1],
            )
            for each in (weights, contributions)
        )
        maps.append(
            _to_pixels(
                graph,
                model,
                _by_block(graph, tap, *by_region),
                tap.bank,
                tap.spans,
                (tap.bank.block,) * 2,
            )
        )
    return graph("Reshape", graph.total(*maps), [1, model.pixel_format.area])
