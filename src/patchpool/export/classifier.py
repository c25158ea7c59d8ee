"""A classifier or regressor as a graph: from working images to scores, then answers."""

import numpy as np
from onnx import TensorProto

from patchpool.export.cells import Level
from patchpool.export.graph import Graph
from patchpool.export.heat import heat_map
from patchpool.export.novelty import novelty_distances
from patchpool.export.regions import pooled_features
from patchpool.export.taps import Taps
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.task import Classification


def measure(graph: Graph, model: Model, images: str) -> tuple[str, str]:
    """Give each image's scores and novelty, (n, outputs + 1), and the first one's heat map."""
    size, taps, points = (model.pixel_format.height, model.pixel_format.width), Taps(), ""
    pooled, order = pooled_features(
        graph, model.extractor, model.features, Level(images, size), taps
    )
    weights, bias = model.head.folded
    scores = graph("Gemm", graph("Transpose", pooled), weights[order], bias)
    if model.head.prototypes is not None:
        points, added = _prototypes(graph, model.head, pooled, order)
        scores = graph("Add", scores, added)
    chosen = graph("Identity", np.eye(1, model.head.outputs))
    if isinstance(model.task, Classification):
        number = graph("Cast", decide(graph, model.task, scores)[1], to=TensorProto.FLOAT)
        gaps = graph("Sub", number, np.arange(model.head.outputs, dtype=float)[None])
        chosen = graph("Relu", graph("Sub", 1.0, graph("Abs", gaps)))
    measured = graph("Concat", scores, novelty_distances(graph, model, pooled, order), axis=1)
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


def decide(graph: Graph, task: Classification, scores: str) -> tuple[str, str]:
    """Give the probabilities, and the class numbers that `Classification.answer` chooses, (n, 1).

    OpenCV 4 gets an ArgMax wrong that leaves one axis.
    """
    probabilities = votes = graph("Softmax", graph("Div", scores, float(task.temperature)), axis=1)
    if (rule := task.threshold) is not None:
        own = graph("Slice", probabilities, [rule.positive], [rule.positive + 1], [1])
        # The class is lifted above the others from the threshold on, and may be sunk below it.
        reached = graph(
            "Cast", graph("GreaterOrEqual", own, float(rule.probability)), to=TensorProto.FLOAT
        )
        lift = graph("Sub", graph("Mul", reached, 4.0), 2.0 * bool(rule.false_alarms))
        votes = graph(
            "Add", probabilities, graph("MatMul", lift, np.eye(1, len(task.classes), rule.positive))
        )
    return probabilities, graph("ArgMax", votes, axis=1, keepdims=1)
