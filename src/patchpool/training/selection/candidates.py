"""Every (source, region) that could be a feature, scanned without being stored."""

from dataclasses import dataclass

import numpy as np

from patchpool.batchnorm import BatchNorm, Moments
from patchpool.features.extractor import Extractor, Features, pool
from patchpool.features.simd import LANES, TILE_ROWS, aligned, padded, unpack
from patchpool.model.head import Head
from patchpool.shards import Arrays, Shards
from patchpool.training.head.design_matrix import DesignMatrix, Problem, WeightTiles, paired
from patchpool.training.head.fitter import normalise_rows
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


def _raw_moments(shard: Arrays, problem: Arrays, scan: _Scan) -> tuple[int, np.ndarray, np.ndarray]:
    counted = (problem["weights"] > 0)[None]
    sums, squares = (scan.run(shard["cells"], counted, squared)[:, 0] for squared in (False, True))
    return int(counted.sum()), sums.astype(np.float64), squares.astype(np.float64)


def _gradients(
    shard: Arrays,
    design: Arrays,
    problem: Arrays,
    scan: _Scan,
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
    """Stored cells with the boxes to pool them over. Candidate `s·len(boxes) + b` is (s, b)."""

    def __init__(
        self, extractor: Extractor, cells: Shards, boxes: np.ndarray, problem: Problem
    ) -> None:
        self.extractor, self.cells, self.boxes, self.problem = extractor, cells, boxes, problem
        self.orbits = extractor.sources.orbit.repeat(len(boxes))
        self._executor = problem.images.executor
        self._scan = _Scan(extractor.source_table, *_merge_plan(boxes, extractor.grid))
        count, sums, squares = self._executor.total(
            _raw_moments, cells, problem.shards, scan=self._scan
        )
        mean = sums / count
        self._moments = Moments(count, mean, (squares / count - mean**2).clip(0))
        self._scale, self._shift = (
            part.astype(np.float32)[:, None]
            for part in BatchNorm.from_moments(self._moments).affine()
        )

    def features(self, numbers: np.ndarray) -> Features:
        """Name the candidates `numbers`."""
        sources, boxes = np.divmod(numbers, len(self.boxes))
        return Features(sources, self.boxes[boxes])

    def numbers(self, features: Features) -> np.ndarray:
        """Undo `features`."""
        index = {tuple(box): number for number, box in enumerate(self.boxes.tolist())}
        boxes = np.array([index[tuple(box)] for box in features.boxes.tolist()], np.int64)
        return features.sources * len(self.boxes) + boxes

    def norm(self, numbers: np.ndarray) -> BatchNorm:
        """The layer that standardises the candidates `numbers`."""
        moments = self._moments
        picked = Moments(moments.count, moments.mean[numbers], moments.variance[numbers])
        return BatchNorm.from_moments(picked)

    def design(self, numbers: np.ndarray) -> DesignMatrix:
        """Pool the candidates `numbers` for every image."""
        plan = self.extractor.plan(self.features(numbers))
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
            plan=self.extractor.plan(self.features(numbers)),
            lanes=self.problem.lanes_for(count),
        )
        return normalise_rows(unpack(np.hstack(list(parts))), self.norm(numbers))
