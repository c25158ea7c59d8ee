"""The chosen features in a graph: each gathers its cells from one table, and reduces them."""

import numpy as np

from patchpool.export.cells import (
    Cells,
    Level,
    Pooling,
    Taps,
    bank_spans,
    halved,
    laid_out,
    pooled_squares,
    stack_cells,
    stack_codes,
)
from patchpool.export.covariance import Blocks, covariance_cells
from patchpool.export.graph import Graph, Tensor
from patchpool.export.stack import stacked
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import areas, permutations
from patchpool.features.pooling_kernels import COVARIANCE, MAX, MEAN


def pooled_features(
    graph: Graph, extractor: Extractor, features: Features, images: Level, taps: Taps
) -> tuple[Tensor, np.ndarray]:
    """Pool `features`. Return the tensor (features, n), and which feature each row is."""
    table, orbit_rows = _cell_table(graph, extractor, features, images, taps)
    taps.table = table
    sources, grid = extractor.sources, extractor.grid
    symmetries = np.array([bank.symmetry for bank in extractor.banks])
    kind_of = sources.kind[features.sources]
    # A covariance's entry is one row of the table, and so pools as a lone cell's maximum does.
    entries = kind_of == COVARIANCE
    symmetry_of = np.where(entries, "none", symmetries[sources.bank[features.sources]])
    boxes = np.where(entries[:, None], [0, 0, 1, 1], features.boxes)
    kind_of, area_of, parts, order = np.where(entries, MAX, kind_of), areas(boxes), [], []
    for symmetry, kind, area in sorted(set(zip(symmetry_of, kind_of, area_of, strict=True))):
        alike = np.flatnonzero((symmetry_of == symmetry) & (kind_of == kind) & (area_of == area))
        seen = _cells_seen(boxes[alike], grid, symmetry)
        first, step = orbit_rows[alike].T
        rows = first + step * np.arange(seen.shape[1])[:, None] + seen
        taps.poolings.append(Pooling(alike, kind, rows))
        if kind == MAX:
            parts.append(_mean(graph, _maxima(graph, table, rows), rows.shape[1]))
        else:
            rows = rows.reshape(-1, len(alike))
            parts.append(graph("Sqrt", _mean(graph, table.rows(rows), len(rows))))
        order.append(alike)
    return graph("Concat", *parts, axis=0), np.concatenate(order)


def _maxima(graph: Graph, table: Tensor, rows: np.ndarray) -> Tensor:
    if len(rows) == 1:
        return table.rows(rows[0])
    return graph("ReduceMax", table.rows(rows), axes=[0], keepdims=0)


def _mean(graph: Graph, values: Tensor, count: int) -> Tensor:
    if count == 1:
        return graph("Squeeze", values, [0])
    return graph("ReduceMean", values, axes=[0], keepdims=0)


def _cells_seen(boxes: np.ndarray, grid: int, symmetry: str) -> np.ndarray:
    """Find each box's cells, as each member sees it: (area, members, boxes)."""
    top, left, _, right = boxes.T
    down, across = np.divmod(np.arange(areas(boxes)[0])[:, None], right - left)
    moved = np.argsort(permutations((grid, grid), symmetry), axis=1)
    return moved[:, (top + down) * grid + left + across].swapaxes(0, 1)


def _cell_table(
    graph: Graph, extractor: Extractor, features: Features, images: Level, taps: Taps
) -> tuple[Tensor, np.ndarray]:
    """Give the cells as a tensor (cells, n), and where each feature's orbit lies: (features, 2).

    That is its first member's first row, and the step to the next member's.
    """
    bank_of, atom, _, sign, kind, *_ = (each[features.sources] for each in extractor.sources)
    if (axes := extractor.band_axes) is not None:
        images = Level(graph("Conv", images.images, axes.T[:, :, None, None]), images.size)
    levels, pieces, filled, area = [images], [], 0, extractor.grid**2
    orbit_rows, blocks = np.zeros((len(features), 2), np.int64), {}
    second_order = {each.level for each in extractor.covariances}
    used = [
        bank
        for index, bank in enumerate(extractor.banks)
        if bank.level in second_order or ((bank_of == index) & (kind != COVARIANCE)).any()
    ]
    for stack in stacked(used):
        level, side = stack.lead.level, stack.lead.block
        while len(levels) <= level:
            levels.append(halved(graph, levels[-1]))
        spans = bank_spans(stack.lead, levels[level], extractor.grid)
        codes, laid = stack_codes(graph, stack, levels[level].images, spans), laid_out(stack, spans)
        sources = {MAX: (codes, laid), MEAN: (codes, laid)}
        if level in second_order:  # The blocks' means are a shorter way to the cells' means.
            means = [pooled_squares(graph, each, side) for each in codes]
            blocks[level] = Blocks(stack, spans, means)
            sources[MEAN] = means, [(starts // side, size // side) for starts, size in laid]
        orbit = np.full(len(features), -1)
        for bank in stack.banks:
            own = (bank_of == extractor.banks.index(bank)) & (kind != COVARIANCE)
            orbit[own] = stack.first_orbit(bank) + atom[own]
        own = orbit >= 0
        orbit_rows[own, 1] = stack.orbits * area
        for its_sign, its_kind in np.unique(np.c_[sign, kind][own], axis=0).tolist():
            users = own & (sign == its_sign) & (kind == its_kind)
            orbit_rows[users, 0] = filled + orbit[users] * area
            maps, where = sources[its_kind]
            cells = stack_cells(graph, stack, maps[its_sign], its_kind, where)
            taps.cells.append(Cells(stack, spans, its_kind, codes[its_sign], cells, filled))
            filled += stack.maps * area
            pieces.append(graph("Flatten", cells))
    covariances = extractor.covariances
    roots, places = covariance_cells(
        graph, covariances, [blocks[each.level] for each in covariances], taps
    )
    for index, own in enumerate(places):
        users = (bank_of == index) & (kind == COVARIANCE)
        orbit_rows[users, 0] = filled + own[atom[users]]
    return graph("Concat", *pieces, *roots, axis=1).T, orbit_rows
