"""The chosen features in a graph: each gathers its cells from one table, and reduces them."""

import numpy as np

from patchpool.export.cells import (
    Cells,
    Level,
    Pooling,
    Taps,
    bank_cells,
    bank_codes,
    bank_spans,
    halved,
    map_count,
)
from patchpool.export.covariance import Coded, covariance_entries
from patchpool.export.graph import Graph, Tensor
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import areas, permutations
from patchpool.features.pooling_kernels import COVARIANCE, MAX


def pooled_features(
    graph: Graph, extractor: Extractor, features: Features, images: Level, taps: Taps
) -> tuple[Tensor, np.ndarray]:
    """Pool `features`. Return the tensor (features, n), and which feature each row is."""
    table, first_rows = _cell_table(graph, extractor, features, images, taps)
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
        rows = first_rows[alike] + _rows_in_orbit(boxes[alike], grid, symmetry)
        rows = rows.astype(np.int32)
        taps.poolings.append(Pooling(alike, kind, rows))
        if kind == MAX:
            parts.append(_mean(graph, _maxima(graph, table, rows), rows.shape[1]))
        else:
            rows = rows.reshape(-1, len(alike))
            parts.append(graph("Sqrt", _mean(graph, graph("Gather", table, rows), len(rows))))
        order.append(alike)
    return graph("Concat", *parts, axis=0), np.concatenate(order)


def _maxima(graph: Graph, table: Tensor, rows: np.ndarray) -> Tensor:
    if len(rows) == 1:
        return graph("Gather", table, rows[0])
    return graph("ReduceMax", graph("Gather", table, rows), axes=[0], keepdims=0)


def _mean(graph: Graph, values: Tensor, count: int) -> Tensor:
    if count == 1:
        return graph("Squeeze", values, [0])
    return graph("ReduceMean", values, axes=[0], keepdims=0)


def _rows_in_orbit(boxes: np.ndarray, grid: int, symmetry: str) -> np.ndarray:
    """Find each box, as each member sees it, among an orbit's cells: (area, members, boxes)."""
    top, left, _, right = boxes.T
    down, across = np.divmod(np.arange(areas(boxes)[0])[:, None], right - left)
    moved = np.argsort(permutations((grid, grid), symmetry), axis=1)
    moved += grid**2 * np.arange(len(moved))[:, None]
    return moved[:, (top + down) * grid + left + across].swapaxes(0, 1)


def _cell_table(
    graph: Graph, extractor: Extractor, features: Features, images: Level, taps: Taps
) -> tuple[Tensor, np.ndarray]:
    """Give the cells as a tensor (cells, n), and the row where each feature's orbit starts."""
    bank_of, atom, _, sign, kind, *_ = (each[features.sources] for each in extractor.sources)
    if (axes := extractor.band_axes) is not None:
        images = Level(graph("Conv", images.images, axes.T[:, :, None, None]), images.size)
    levels, blocks, filled, grid = [images], [], 0, extractor.grid
    first_rows = np.empty(len(features), np.int64)
    coded: dict[int, Coded] = {each.level: [] for each in extractor.covariances}
    for index, bank in enumerate(extractor.banks):
        own = (bank_of == index) & (kind != COVARIANCE)
        if not (own.any() or bank.level in coded):
            continue
        while len(levels) <= bank.level:
            levels.append(halved(graph, levels[-1]))
        signs = [0, 1] if bank.level in coded else sorted(set(sign[own].tolist()))
        codes = bank_codes(graph, bank, levels[bank.level], signs)
        spans = bank_spans(bank, levels[bank.level], grid)
        coded.get(bank.level, []).append((bank, codes))
        for key in sorted(set(zip(sign[own].tolist(), kind[own].tolist(), strict=True))):
            users = own & (sign == key[0]) & (kind == key[1])
            first_rows[users] = filled + atom[users] * bank.members * grid**2
            cells = bank_cells(graph, bank, codes[key[0]], key[1], spans)
            taps.cells.append(Cells(bank, spans, key[1], codes[key[0]], cells, filled))
            filled += map_count(bank) * grid**2
            blocks.append(graph("Flatten", cells))
    for index, covariance in enumerate(extractor.covariances):
        users, banks = (bank_of == index) & (kind == COVARIANCE), coded[covariance.level]
        first_rows[users], filled = filled + atom[users], filled + covariance.size
        spans = bank_spans(banks[0][0], levels[covariance.level], grid)
        blocks.append(covariance_entries(graph, covariance, banks, spans, taps))
    return graph("Concat", *blocks, axis=1).T, first_rows
