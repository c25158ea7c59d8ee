"""A pooled model in a graph: from working images to scores, novelty and a heat map."""

import numpy as np
from onnx import TensorProto

from patchpool.export.cells import Level, Taps
from patchpool.export.graph import Graph, Tensor
from patchpool.export.heat import heat_map
from patchpool.export.regions import pooled_features
from patchpool.export.tasks import explained_output
from patchpool.model.head import Head
from patchpool.model.model import Model


def measure(graph: Graph, model: Model, images: Tensor) -> tuple[Tensor, Tensor]:
    """Give each image's scores and novelty, (n, outputs + 1), and the first one's heat map."""
    size, taps, points = (model.pixel_format.height, model.pixel_format.width), Taps(), None
    pooled, order = pooled_features(
        graph, model.encoder.extractor, model.encoder.features, Level(images, size), taps
    )
    weights, bias = model.head.folded
    scores = graph("Gemm", pooled.T, weights[order], bias)
    if model.head.prototypes is not None:
        points, added = _prototypes(graph, model.head, pooled, order)
        scores = scores + added
    chosen = explained_output(model.task, graph, scores)
    measured = graph("Concat", scores, _novelty(graph, model, pooled, order), axis=1)
    return measured, heat_map(graph, model, taps, pooled, order, chosen, points)


def _prototypes(
    graph: Graph, head: Head, pooled: Tensor, order: np.ndarray
) -> tuple[Tensor, Tensor]:
    """Give the points and `Head.prototype_scores`. Row i of `pooled` is `order[i]`."""
    units = head.prototypes
    assert units is not None
    scale, shift = (part[units.inputs, None] * units.gains[:, None] for part in head.affine)
    inputs = pooled.rows(np.argsort(order)[units.inputs])
    # The axes stay bytes in the file, and runtimes convert them once.
    axes, centres = graph("Cast", units.axes, to=TensorProto.FLOAT), units.matrices[1]
    points = (inputs * scale + shift).T @ axes
    nearness = graph("Gemm", points, 2 * centres.T, -np.square(centres).sum(axis=1))
    answers = graph("Exp", nearness - graph("ReduceSumSquare", points, axes=[1]))
    return points, answers @ units.weights


def _novelty(graph: Graph, model: Model, pooled: Tensor, order: np.ndarray) -> Tensor:
    """Give `Novelty.distances` as (n, 1). Row i of `pooled` is feature `order[i]`."""
    if (novelty := model.novelty) is None:
        return (graph("Gather", pooled, [0]) * 0.0).T
    gain, offset = novelty.channel_affine(*model.head.affine)
    watched = pooled.rows(np.argsort(order)[novelty.watched.T])
    channels = graph("ReduceSum", watched, [0], keepdims=0).T
    standard = channels * gain + offset

    along = standard @ novelty.axes
    missed = graph("Gemm", along, novelty.axes.T, standard, alpha=-1.0)
    points = graph("Concat", along, graph("ReduceL2", missed, axes=[1]), axis=1)
    gaps = graph("Gemm", points, np.hstack(list(novelty.whitenings)), -novelty.centres.ravel())
    gaps = gaps.reshape(-1, *novelty.centres.shape)
    distances = graph("ReduceL2", gaps, axes=[2], keepdims=0)
    return graph("ReduceMin", distances, axes=[1]) / novelty.limit
