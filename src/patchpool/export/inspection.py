"""A detector's rules in a graph: the check of the frame, and the least area of a flaw.

A map is a column (cells, 1), and a single number is (1, 1).
"""

import numpy as np

from patchpool.export.cells import Level, halved, image_means
from patchpool.export.graph import Graph, Tensor
from patchpool.features.spreading import spreading
from patchpool.images.placement import resized
from patchpool.model import frame_check
from patchpool.tasks import Detection
from patchpool.tasks.anomalies import regions


def _mixed(values: Tensor, down: np.ndarray, across: np.ndarray) -> Tensor:
    """Give `down @ map @ across.T`."""
    narrow = values.reshape(down.shape[1], across.shape[1]) @ across.T
    return (narrow.T @ down.T).T.reshape(-1, 1)


def spread_out(values: Tensor, grid: tuple[int, ...], repeat: int, blur: float) -> Tensor:
    """Give `spreading.spread_out`."""
    return _mixed(values, *(spreading(side, repeat, blur) for side in grid))


def _mean_square(plane: Tensor) -> Tensor:
    return (plane * plane).reduced("Mean", 1).reduced("Mean", 0)


def _steps(plane: Tensor, size: tuple[int, int], axis: int, order: int) -> Tensor:
    """Give `np.diff`."""
    for length in range(size[axis], size[axis] - order, -1):
        plane = plane.cut(1, length, axis) - plane.cut(0, length - 1, axis)
    return plane


def is_unfamiliar(graph: Graph, check: frame_check.FrameCheck, frame: Level) -> Tensor:
    """Give 1 if a working image has any `FrameCheck.fault`, or else 0."""
    mean, least = image_means(graph, frame.images), frame_check.LEAST_SPREAD
    levels = [Level(frame.images.reduced("Mean", 1) - mean, frame.size)]
    while len(levels) <= frame_check.LEVELS:
        levels.append(halved(graph, levels[-1]))
    planes, gains = [each.images.reshape(*each.size) for each in levels], []

    def detail(level: int, order: int) -> Tensor:
        steps = (_steps(planes[level], levels[level].size, axis, order) for axis in (0, 1))
        return graph("Log", graph.total(*map(_mean_square, steps)) + least**2) * 0.5

    light = graph("Log", graph("Relu", mean.reshape(1, 1)) + frame_check.LEAST_MEAN)
    spread = graph("Sqrt", _mean_square(small := planes[frame_check.PROFILE_LEVEL])) + least
    for axis, gain in zip((1, 0), check.gains, strict=True):
        profile = small.reduced("Mean", axis).reshape(1, -1)
        profile /= profile.reduced("L2", 1) + spread * (
            frame_check.PROFILE_FLOOR * len(gain) ** 0.5
        )
        gains.append((profile @ gain).reduced("Max", 1))
    blurs = (detail(*coarse) - detail(*fine) for coarse, fine in frame_check.DETAILS)
    measures = light - graph("Log", spread), light * -1.0, light, *blurs, graph.total(*gains)
    return (graph("Concat", *measures, axis=1) - check.limits[None]).reduced("Max", 1).reaches(0.0)


def without_specks(graph: Graph, scores: Tensor, grid: tuple[int, int], task: Detection) -> Tensor:
    """Level hills as `regions.without_specks` does, from the highest to the first large one."""
    threshold, finer = float(task.threshold.value), regions.FINER
    ground, flat = min(threshold, 0.0), graph("Min", scores.reduced("Mean", 0), threshold)
    heights, needed = graph("Relu", scores - ground), threshold - ground
    hills = (scores - ground).reaches(needed * regions.FOOT).reshape(1, 1, *grid)

    def highest(values: Tensor) -> Tensor:
        """Spread each hill's highest value over it, a cell at each step."""
        values = values.reshape(1, 1, *grid) * hills
        for _ in range(max(grid)):
            values = graph("MaxPool", values, kernel_shape=[3, 3], pads=[1] * 4) * hills
        return values.reshape(-1, 1)

    peaks, broad = highest(heights), highest(spread_out(heights, grid, 1, regions.BREADTH))
    levels = peaks * regions.CUT - broad + regions.MARGIN * needed
    levels = graph("Max", levels, peaks * regions.CUTS[0])
    levels = spread_out(graph("Min", levels, peaks * regions.CUTS[1]), grid, finer, 0)
    fine = _mixed(scores - ground, *(resized(np.eye(side), finer * side, side) for side in grid))
    areas = _mixed(fine.reaches(levels), *(spreading(side, finer, 0).T / finer for side in grid))
    for _ in range(regions.MOST_SPECKS):
        hill = peaks.reaches(top := peaks.reduced("Max", 0))
        is_small = graph(
            "Relu", top.reaches(needed) - (hill * areas).sum(0).reaches(task.least_cells)
        )
        peaks, scores = (
            peaks.replaced(speck := hill * is_small, 0.0),
            scores.replaced(speck, flat),
        )
    return scores
