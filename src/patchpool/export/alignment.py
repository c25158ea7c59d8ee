"""Turning a part to its common pose, in a graph."""

import numpy as np
from onnx import TensorProto

from patchpool.export.cells import Level, halved
from patchpool.export.graph import Graph, Tensor
from patchpool.features.alignment import (
    FOREGROUND_SLOPE,
    POSE_LEVEL,
    TINY,
    border_shares,
    centred_places,
)


def pose(graph: Graph, level: Level, bands: int, reach: float) -> tuple[Tensor, Tensor]:
    """Give `find_pose` as its turn (2, 2) and its shift (2, 1)."""
    for _ in range(POSE_LEVEL):
        level = halved(graph, level)
    values = level.images.reshape(bands, -1)
    apart = graph("Abs", values - values @ border_shares(*level.size)[:, None]).sum(0)
    total = apart.sum(1) + TINY
    usual = (apart * apart).sum(1) / total + TINY
    weights = graph("Clip", apart * FOREGROUND_SLOPE / usual - 1.0, TINY, 1.0)
    places = centred_places(*level.size, 2**POSE_LEVEL)
    radii = (places - (weights / weights.sum(1) @ places.T).T).reduced("L2", 0)
    weights = weights.replaced(radii.reaches(reach), TINY)
    weights = weights / weights.sum(1)
    centre = (weights @ places.T).T
    offsets = places - centre
    weighted = offsets * weights
    moments = weighted @ offsets.T
    flat = moments.reshape(1, 4)
    apex = graph("ReduceL2", flat @ np.array([[0.5, 0], [0, 1], [0, 0], [-0.5, 0]]), axes=[1])
    least = flat @ np.array([[0.5], [0], [0], [0.5]]) - apex
    skew = (weighted * (offsets * offsets).sum(0)).sum(1)
    axis = (moments @ skew - skew * least + TINY).T
    axis = axis / graph("ReduceL2", axis, axes=[1])
    return (axis @ np.array([[0.0, 1, -1, 0], [1, 0, 0, 1]])).reshape(2, 2), centre


def turned(
    graph: Graph, level: Level, bands: int, turn: Tensor, shift: Tensor, size: tuple[int, int]
) -> Level:
    """Sample as `features.alignment.turned` does."""
    height, width = level.size
    # The values have three axes, since OpenCV 4.10 may fail to gather from a matrix of one row.
    last, values = np.array([[height - 1.0], [width - 1.0]]), level.images.reshape(1, bands, -1)
    places = turn @ centred_places(*size, 1) + (shift + last / 2)
    places = graph("Min", graph("Relu", places), last)
    corner = graph("Min", graph("Floor", places), last - 1)
    far = places - corner
    # It stays a row: OpenCV 4.10 adds a number to only the first value of a tensor with one axis.
    first = (corner * [[float(width)], [1.0]]).sum(0)

    def blend(near: Tensor, other: Tensor, axis: int) -> Tensor:
        return near + (other - near) * graph("Slice", far, [axis], [axis + 1], [0])

    a, b, c, d = (
        graph("Gather", values, graph("Cast", first + float(step), to=TensorProto.INT64), axis=2)
        for step in (0, 1, width, width + 1)
    )
    blended = blend(blend(a, b, 1), blend(c, d, 1), 0)
    return Level(blended.reshape(1, bands, *size), size)
