"""The chosen features in a graph: each gathers its cells from one table, and reduces them."""

import numpy as np

from patchpool.export.cells import Level, bank_cells, halved, map_count
from patchpool.export.graph import Graph
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import areas
from patchpool.features.pooling_kernels import MAX
from patchpool.features.symmetry import permutations


def pooled_features(
    graph: Graph, extractor: Extractor, features: Features, images: Level
) -> tuple[str, np.ndarray]:
    """Pool `features`. Return the tensor (features, n), and which feature each row is."""
    table, first_rows = _cell_table(graph, extractor, features, images)
    sources, grid = extractor.sources, extractor.grid
    symmetries = np.array([bank.symmetry for bank in extractor.banks])
    symmetry_of = symmetries[sources.bank[features.sources]]
    kind_of, area_of = sources.kind[features.sources], areas(features.boxes)
    parts, order = [], []
    for symmetry, kind, area in sorted(set(zip(symmetry_of, kind_of, area_of, strict=True))):
        alike = np.flatnonzero((symmetry_of == symmetry) & (kind_of == kind) & (area_of == area))
        rows = first_rows[alike] + _rows_in_orbit(features.boxes[alike], grid, symmetry)
        rows = rows.astype(np.int32)
        if kind == MAX:
            parts.append(_mean(graph, _maxima(graph, table, rows), rows.shape[1]))
        else:
            rows = rows.reshape(-1, len(alike))
            parts.append(graph("Sqrt", _mean(graph, graph("Gather", table, rows), len(rows))))
        order.append(alike)
    return graph("Concat", *parts, axis=0), np.concatenate(order)


def _maxima(graph: Graph, table: str, rows: np.ndarray) -> str:
    if len(rows) == 1:
        return graph("Gather", table, rows[0])
    return graph("ReduceMax", graph("Gather", table, rows), axes=[0], keepdims=0)


def _mean(graph: Graph, values: str, count: int) -> str:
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
    graph: Graph, extractor: Extractor, features: Features, images: Level
) -> tuple[str, np.ndarray]:
    """Give the cells as a tensor (cells, n), and the row where each feature's orbit starts."""
    bank_of, atom, sign, kind = (
        getattr(extractor.sources, name)[features.sources]
        for name in ("bank", "atom", "sign", "kind")
    )
    levels, blocks, filled = [images], [], 0
    first_rows = np.empty(len(features), np.int64)
    for index in np.unique(bank_of):
        bank, own = extractor.banks[index], bank_of == index
        while len(levels) <= bank.level:
            levels.append(halved(graph, levels[-1]))
        wanted = sorted(set(zip(sign[own].tolist(), kind[own].tolist(), strict=True)))
        cells = bank_cells(graph, bank, levels[bank.level], extractor.grid, wanted)
        orbit_rows = bank.members * extractor.grid**2
        for key in wanted:
            users = own & (sign == key[0]) & (kind == key[1])
            first_rows[users] = filled + atom[users] * orbit_rows
            filled += map_count(bank) * extractor.grid**2
            blocks.append(graph("Flatten", cells[key]))
    return graph("Transpose", graph("Concat", *blocks, axis=1)), first_rows
