"""A detector in a graph, for one image."""

import numpy as np
from onnx import TensorProto

from patchpool.export.cells import Level, bank_codes, halved, image_means, map_count
from patchpool.export.graph import Graph
from patchpool.features.alignment import (
    FOREGROUND_SLOPE,
    POSE_LEVEL,
    TINY,
    border_shares,
    centred_places,
)
from patchpool.features.dense import DenseEncoder
from patchpool.features.descriptors import GRIDS, LEVELS, STRIDES
from patchpool.model.flaw_head import (
    BLURRED,
    BLURS,
    CENTRING,
    DISTANCE_WEIGHT,
    INPUTS,
    MAP_BLURS,
    SEEN_AXES,
    edge_nearness,
    spreading,
)
from patchpool.model.mixture import Mixture
from patchpool.model.model import DenseModel


def _pose(graph: Graph, level: Level, bands: int) -> tuple[str, str]:
    """Give `find_pose` as its turn (2, 2) and its shift (2, 1)."""
    for _ in range(POSE_LEVEL):
        level = halved(graph, level)
    values = graph("Reshape", level.images, [bands, -1])
    apart = graph(
        "ReduceSum",
        graph(
            "Abs",
            graph("Sub", values, graph("MatMul", values, border_shares(*level.size)[:, None])),
        ),
        [0],
    )
    total = graph("Add", graph("ReduceSum", apart, [1]), TINY)
    usual = graph(
        "Add", graph("Div", graph("ReduceSum", graph("Mul", apart, apart), [1]), total), TINY
    )
    weights = graph(
        "Clip",
        graph("Sub", graph("Div", graph("Mul", apart, FOREGROUND_SLOPE), usual), 1.0),
        TINY,
        1.0,
    )
    weights, places = (
        graph("Div", weights, graph("ReduceSum", weights, [1])),
        centred_places(*level.size, 2**POSE_LEVEL),
    )
    centre = graph("Transpose", graph("MatMul", weights, places.T))
    offsets = graph("Sub", places, centre)
    weighted = graph("Mul", offsets, weights)
    moments = graph("MatMul", weighted, graph("Transpose", offsets))
    flat = graph("Reshape", moments, [1, 4])
    apex = graph(
        "ReduceL2", graph("MatMul", flat, np.array([[0.5, 0], [0, 1], [0, 0], [-0.5, 0]])), axes=[1]
    )
    least = graph("Sub", graph("MatMul", flat, np.array([[0.5], [0], [0], [0.5]])), apex)
    skew = graph(
        "ReduceSum",
        graph("Mul", weighted, graph("ReduceSum", graph("Mul", offsets, offsets), [0])),
        [1],
    )
    axis = graph(
        "Transpose",
        graph("Add", graph("Sub", graph("MatMul", moments, skew), graph("Mul", skew, least)), TINY),
    )
    axis = graph("Div", axis, graph("ReduceL2", axis, axes=[1]))
    return graph(
        "Reshape", graph("MatMul", axis, np.array([[0.0, 1, -1, 0], [1, 0, 0, 1]])), [2, 2]
    ), centre


def _turned(graph: Graph, level: Level, bands: int, turn: str, shift: str) -> Level:
    """Sample as `turned` does."""
    height, width = level.size
    last, values = (
        np.array([[height - 1.0], [width - 1.0]]),
        graph("Reshape", level.images, [bands, -1]),
    )
    places = graph(
        "Add",
        graph("MatMul", turn, centred_places(height, width, 1)),
        graph("Add", shift, last / 2),
    )
    places = graph("Min", graph("Relu", places), last)
    corner = graph("Min", graph("Floor", places), last - 1)
    far = graph("Sub", places, corner)
    # It stays a row: OpenCV 4.10 adds a number to only the first value of a tensor with one axis.
    first = graph("ReduceSum", graph("Mul", corner, [[float(width)], [1.0]]), [0])

    def blend(near: str, other: str, axis: int) -> str:
        return graph(
            "Add",
            near,
            graph("Mul", graph("Sub", other, near), graph("Slice", far, [axis], [axis + 1], [0])),
        )

    a, b, c, d = (
        graph(
            "Gather",
            values,
            graph("Cast", graph("Add", first, float(step)), to=TensorProto.INT64),
            axis=1,
        )
        for step in (0, 1, width, width + 1)
    )
    return Level(
        graph("Reshape", blend(blend(a, b, 1), blend(c, d, 1), 0), [1, bands, height, width]),
        level.size,
    )


def _spread_out(graph: Graph, values: str, grid: tuple[int, ...], repeat: int, blur: float) -> str:
    narrow = graph("MatMul", graph("Reshape", values, grid), spreading(grid[1], repeat, blur).T)
    return graph(
        "Transpose", graph("MatMul", graph("Transpose", narrow), spreading(grid[0], repeat, blur).T)
    )


def _points(graph: Graph, encoder: DenseEncoder, image: Level) -> list[str]:
    """Give each grid's points, (cells, axes)."""
    levels, points = [image], []
    while len(levels) < LEVELS:
        levels.append(halved(graph, levels[-1]))
    codes = [bank_codes(graph, bank, levels[bank.level], [0, 1]) for bank in encoder.banks]
    for pools, stride, projection in zip(GRIDS, STRIDES, encoder.projections, strict=True):
        pooled, rows, first = [], [], 0
        for level, kind, weight in pools:
            side = [stride >> level] * 2
            for bank, own in zip(encoder.banks, codes, strict=True):
                for sign in (0, 1) if bank.level == level else ():
                    pooled.append(
                        graph(
                            "MaxPool" if kind == "max" else "AveragePool",
                            own[sign],
                            kernel_shape=side,
                            strides=side,
                        )
                    )
                    axes = projection.axes[first + sign : first + bank.map_count : 2] * weight**0.5
                    rows.append(np.pad(axes, [(0, map_count(bank) - len(axes)), (0, 0)]))
                first += bank.map_count * (bank.level == level)
        roots = graph("Sqrt", graph("Concat", *pooled, axis=1))
        projected = graph(
            "Conv", roots, np.vstack(rows).T[:, :, None, None], -projection.mean @ projection.axes
        )
        points.append(
            graph("Transpose", graph("Reshape", projected, [projection.axes.shape[1], -1]))
        )
    return points


def _distances(graph: Graph, mixture: Mixture, points: str) -> str:
    """Give `Mixture.distances` as (cells, 1)."""
    centres, count = mixture.centres[:, :-2], mixture.centres.shape[1] - 2
    nearest = graph(
        "ArgMax", graph("Add", graph("MatMul", points, centres.T), mixture.nearness), axis=1
    )
    offsets = graph(
        "Sub", graph("Reshape", points, [-1, 1, count]), graph("Gather", centres, nearest)
    )
    matrices = graph("Reshape", graph("Gather", mixture.whitening, nearest), [-1, count, count])
    whitened = graph("Reshape", graph("MatMul", offsets, matrices), [-1, count])
    return graph(
        "Div",
        graph("Sub", graph("ReduceL2", whitened, axes=[1]), mixture.usual[:, None]),
        mixture.spread[:, None],
    )


def detect(graph: Graph, model: DenseModel, images: str) -> tuple[str, str]:
    """Give the score (1, 1) of a working image (1, bands, H, W), and its map (1, cells)."""
    encoder = model.encoder
    size, grid, bands = model.pixel_format, encoder.map_shape, encoder.banks[0].atoms.shape[3]
    if encoder.brightness is not None:
        mean = graph("Max", image_means(graph, images), 1.0)
        images = graph("Div", graph("Mul", images, encoder.brightness), mean)
    if encoder.band_axes is not None:
        images = graph("Conv", images, encoder.band_axes.T[:, :, None, None])
    image = Level(images, (size.height, size.width))
    if encoder.turns:
        turn, shift = _pose(graph, image, bands)
        image = _turned(graph, image, bands, turn, shift)
    columns = []
    for points, mixture, stride, blur in zip(
        _points(graph, encoder, image), model.head.mixtures, STRIDES, BLURS, strict=True
    ):
        repeat, distances = stride // STRIDES[0], _distances(graph, mixture, points)
        own = grid[0] // repeat, grid[1] // repeat
        cells = np.ravel_multi_index(tuple(np.indices(grid) // repeat), own).ravel()
        blurred = graph("Reshape", _spread_out(graph, distances, own, repeat, blur), [-1, 1])
        columns += [
            graph("Gather", distances, cells),
            blurred,
            graph("Gather", graph("Slice", points, [0], [SEEN_AXES], [1]), cells),
        ]
    inputs, direct = (
        graph("Concat", *columns, edge_nearness(*grid).reshape(-1, 2), axis=1),
        np.zeros((INPUTS, 1)),
    )
    direct[BLURRED] = DISTANCE_WEIGHT / len(STRIDES)
    odds = [
        graph(
            "Gemm",
            graph("Relu", graph("Gemm", inputs, head.hidden, head.offsets)),
            head.weights[:, None],
            head.bias,
        )
        for head in model.head.networks
    ]
    scores = graph("Add", odds[0], graph("MatMul", inputs, direct))
    scores = graph("Sub", scores, graph("Mul", graph("ReduceMean", scores, axes=[0]), CENTRING))
    for known in odds[1:]:
        scores = graph("Add", scores, graph("Relu", known))
    heat = graph(
        "Div",
        graph.total(*(_spread_out(graph, scores, grid, 1, blur) for blur in MAP_BLURS)),
        float(len(MAP_BLURS)),
    )
    if encoder.turns:
        back = graph("Transpose", turn)
        heat = _turned(
            graph,
            Level(heat, grid),
            1,
            back,
            graph("Div", graph("MatMul", back, shift), -float(STRIDES[0])),
        ).images
    return graph("ReduceMax", scores, axes=[0]), graph("Reshape", heat, [1, -1])
