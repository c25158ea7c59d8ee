"""A pooled model in a graph: from working images to scores, novelty and a heat map."""

import numpy as np
from onnx import TensorProto

from patchpool.export.cells import Level
from patchpool.export.graph import Graph
from patchpool.export.heat import heat_map
from patchpool.export.regions import pooled_features
from patchpool.export.taps import Taps
from patchpool.export.tasks import explained_output
from patchpool.model.head import Head
from patchpool.model.model import Model


def measure(graph: Graph, model: Model, images: str) -> tuple[str, str]:
    """Give each image's scores and novelty, (n, outputs + 1), and the first one's heat map."""
    size, taps, points = (model.pixel_format.height, model.pixel_format.width), Taps(), ""
    pooled, order = pooled_features(
        graph, model.encoder.extractor, model.encoder.features, Level(images, size), taps
    )
    weights, bias = model.head.folded
    scores = graph("Gemm", graph("Transpose", pooled), weights[order], bias)
    if model.head.prototypes is not None:
        points, added = _prototypes(graph, model.head, pooled, order)
        scores = graph("Add", scores, added)
    chosen = explained_output(model.task, graph, scores)
    measured = graph("Concat", scores, _novelty(graph, model, pooled, order), axis=1)
    return measured, heat_map(graph, model, taps, pooled, order, chosen, points)


def _prototypes(graph: Graph, head: Head, pooled: str, order: np.ndarray) -> tuple[str, str]:
    """Give the points and `Head.prototype_scores`. Row i of `pooled` is `order[i]`."""
    units = head.prototypes
    assert units is not None
    scale, shift = (part[units.inputs, None] * units.gains[:, None] for part in head.affine)
    inputs = graph("Gather", pooled, np.argsort(order).astype(np.int32)[units.inputs])
    # The axes stay bytes in the file, and runtimes convert them once.
    axes, centres = graph("Cast", units.axes, to=TensorProto.FLOAT), units.matrices[1]
    points = graph(
        "MatMul", graph("Transpose", graph("Add", graph("Mul", inputs, scale), shift)), axes
    )
    nearness = graph("Gemm", points, 2 * centres.T, -np.square(centres).sum(axis=1))
    answers = graph("Exp", graph("Sub", nearness, graph("ReduceSumSquare", points, axes=[1])))
    return points, graph("MatMul", answers, units.weights)


def _novelty(graph: Graph, model: Model, pooled: str, order: np.ndarray) -> str:
    """Give `Novelty.distances` as (n, 1). Row i of `pooled` is feature `order[i]`."""
    if (novelty := model.novelty) is None:
        return graph("Transpose", graph("Mul", graph("Gather", pooled, [0]), 0.0))
    gain, offset = novelty.channel_affine(*model.head.affine)
    watched = graph("Gather", pooled, np.argsort(order).astype(np.int32)[novelty.watched.T])
    channels = graph("Transpose", graph("ReduceSum", watched, [0], keepdims=0))
    standard = graph("Add", graph("Mul", channels, gain), offset)

    along = graph("MatMul", standard, novelty.axes)
    missed = graph("Gemm", along, novelty.axes.T, standard, alpha=-1.0)
    points = graph("Concat", along, graph("ReduceL2", missed, axes=[1]), axis=1)
    gaps = graph("Gemm", points, np.hstack(list(novelty.whitenings)), -novelty.centres.ravel())
    gaps = graph("Reshape", gaps, [-1, *novelty.centres.shape])
    distances = graph("ReduceL2", gaps, axes=[2], keepdims=0)
    return graph("Div", graph("ReduceMin", distances, axes=[1]), novelty.limit)
