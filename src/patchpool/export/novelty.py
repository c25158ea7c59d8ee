"""The distance behind the unfamiliar mark, in a graph."""

import numpy as np

from patchpool.export.graph import Graph
from patchpool.model.model import Model


def novelty_distances(graph: Graph, model: Model, pooled: str, order: np.ndarray) -> str:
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
