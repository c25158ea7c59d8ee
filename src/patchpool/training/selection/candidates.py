"""Every (source, region) that could be a feature, scanned without being stored."""

from dataclasses import dataclass

import numpy as np

from patchpool.batchnorm import BatchNorm, Moments
from patchpool.features.extractor import Extractor, Features, pool
from patchpool.model.head import Head
from patchpool.shards import Arrays, Shards
from patchpool.simd import LANES, TILE_ROWS, aligned, padded, unpack
from patchpool.training.head.design_matrix import DesignMatrix, Problem, WeightTiles, paired
from patchpool.training.head.fitter import Prior
from patchpool.training.head.losses import LOSSES
from patchpool.training.selection.scan_kernel import scan_candidates

Box = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _Scan:
    """The tables that `scan_candidates` takes."""

    sources: np.ndarray
    merges: np.ndarray
    regions: np.ndarray

    def run(self, cells: np.ndarray, residuals: np.ndarray, squared: bool = False) -> np.ndarray:
        rows, count = paired(residuals), len(self.sources) * len(self.regions)
        table = aligned((cells.shape[1] + len(self.merges), LANES))
        scratch = aligned((padded(len(self.regions), TILE_ROWS), rows.shape[1] + LANES))
        scratch[len(self.regions) :] = 0
        out = np.empty((count + TILE_ROWS, len(rows)), np.float32)
        scan_candidates(
            cells, self.sources, self.merges, self.regions, squared, rows, table, scratch, out
        )
        return out[:count, : len(residuals)]


@dataclass(frozen=True, eq=False)
class _Scans:
    """Several scans, and which of their results are candidates."""

    scans: list[_Scan]
    rows: np.ndarray

    def run(self, cells: np.ndarray, residuals: np.ndarray, squared: bool = False) -> np.ndarray:
        return np.vstack([scan.run(cells, residuals, squared) for scan in self.scans])[self.rows]


def _scans_for(plan: np.ndarray, grid: int) -> _Scans:
    """Cover the rows of a plan by a scan for each kind, of its planes over its boxes."""
    scans, rows, done = [], np.empty(len(plan), np.int64), 0
    for kind in np.unique(plan[:, 2]):
        own = plan[:, 2] == kind
        (tables, source), (boxes, box) = (_distinct(part) for part in np.hsplit(plan[own], [3]))
        scans.append(_Scan(tables, *_merge_plan(boxes, grid)))
        rows[own] = done + source * len(boxes) + box
        done += len(tables) * len(boxes)
    return _Scans(scans, rows)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of small whole numbers, and which of them each row is."""
    keys = np.ravel_multi_index(tuple(rows.T), rows.max(axis=0) + 1)
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return rows[firsts], numbers


def _merge_plan(boxes: np.ndarray, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Say how to build each box from two halves, and list each box's entry and area."""
    entries: dict[Box, int] = {
        (y, x, y + 1, x + 1): y * grid + x for y in range(grid) for x in range(grid)
    }
    merges: list[tuple[int, int]] = []

    def entry(top: int, left: int, bottom: int, right: int) -> int:
        box = (top, left, bottom, right)
        if box not in entries:
            if bottom - top >= right - left:
                middle = (top + bottom) // 2
                merges.append((entry(top, left, middle, right), entry(middle, left, bottom, right)))
            else:
                middle = (left + right) // 2
                merges.append((entry(top, left, bottom, middle), entry(top, middle, bottom, right)))
            entries[box] = len(entries)
        return entries[box]

    regions = [(entry(t, le, b, r), (b - t) * (r - le)) for t, le, b, r in boxes.tolist()]
    return np.array(merges, np.int64).reshape(-1, 2), np.array(regions, np.int64)


def _raw_moments(
    shard: Arrays, problem: Arrays, scan: _Scans
) -> tuple[int, np.ndarray, np.ndarray]:
    counted = (problem["weights"] > 0)[None]
    sums, squares = (scan.run(shard["cells"], counted, squared)[:, 0] for squared in (False, True))
    return int(counted.sum()), sums.astype(np.float64), squares.astype(np.float64)


def _gradients(
    shard: Arrays,
    design: Arrays,
    problem: Arrays,
    scan: _Scans,
    tiles: WeightTiles,
    loss: str,
    sketch: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    residuals = LOSSES[loss](tiles.scores(design), problem["targets"])[1] * problem["weights"]
    if sketch is not None:
        residuals = sketch @ residuals
    return scan.run(shard["cells"], residuals), residuals.sum(axis=1)


def _sample(shard: Arrays, problem: Arrays, plan: np.ndarray, lanes: int) -> np.ndarray:
    return pool(shard["cells"], plan, lanes).compress(problem["weights"][:lanes] > 0, axis=1)


class Candidates:
    """Stored cells, and the features that may be pooled from them, numbered in their order."""

    def __init__(
        self,
        extractor: Extractor,
        cells: Shards,
        offered: Features,
        problem: Problem,
        prior_scales: np.ndarray | None = None,
    ) -> None:
        self.extractor, self.cells, self.offered, self.problem = extractor, cells, offered, problem
        self.orbits, self._prior_scales = extractor.sources.orbit[offered.sources], prior_scales
        self._executor = problem.images.executor
        self._scan = _scans_for(extractor.plan(offered), extractor.grid)
        count, sums, squares = self._executor.total(
            _raw_moments, cells, problem.shards, scan=self._scan
        )
        mean = sums / count
        self._moments = Moments(count, mean, (squares / count - mean**2).clip(0))
        self._scale, self._shift = (
            part.astype(np.float32)[:, None] * Prior(prior_scales).column
            for part in BatchNorm.from_moments(self._moments).affine()
        )

    def numbers(self, features: Features) -> np.ndarray:
        """Find features among those offered."""
        both = self.offered + features
        numbers = _distinct(np.c_[both.sources, both.boxes])[1]
        return np.argsort(numbers[: len(self.offered)])[numbers[len(self.offered) :]]

    def prior(self, numbers: np.ndarray) -> Prior:
        """The prior scales of the candidates `numbers`."""
        return Prior(None if self._prior_scales is None else self._prior_scales[numbers])

    def norm(self, numbers: np.ndarray) -> BatchNorm:
        """The layer that standardises the candidates `numbers`."""
        moments = self._moments
        picked = Moments(moments.count, moments.mean[numbers], moments.variance[numbers])
        return BatchNorm.from_moments(picked)

    def design(self, numbers: np.ndarray) -> DesignMatrix:
        """Pool the candidates `numbers` for every image."""
        plan = self.extractor.plan(self.offered.take(numbers))
        return DesignMatrix.from_cells(self.problem.images, self.cells, plan)

    def gradients(self, design: DesignMatrix, head: Head, sketch: np.ndarray | None) -> np.ndarray:
        """The loss's gradient by each standardised candidate's weights, times `sketch` if given."""
        products, sums = self._executor.total(
            _gradients,
            self.cells,
            design.shards,
            self.problem.shards,
            scan=self._scan,
            tiles=WeightTiles(head),
            loss=self.problem.loss,
            sketch=sketch,
        )
        return self._scale * products + self._shift * sums

    def sample(self, numbers: np.ndarray, count: int) -> np.ndarray:
        """Standardised values of the candidates `numbers` on about `count` images."""
        parts = self._executor.stream(
            _sample,
            self.cells,
            self.problem.shards,
            plan=self.extractor.plan(self.offered.take(numbers)),
            lanes=self.problem.lanes_for(count),
        )
        return unpack(np.hstack(list(parts))) * self._scale[numbers] + self._shift[numbers]
