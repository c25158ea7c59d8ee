"""A whole model as an ONNX graph: pixels in, answers out."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper

from patchpool.export.cells import Level, map_count
from patchpool.export.graph import Graph, as_model, tensor_type
from patchpool.export.novelty import novelty_distances
from patchpool.export.regions import pooled_features
from patchpool.images import PixelFormat
from patchpool.images.pixel_format import WORKING_LIMITS
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.task import Classification, Regression

# A runtime writes out every response map, so a batch goes through in chunks whose maps have about
# this many values. That bounds memory, and keeps the maps near the processor.
_CHUNK_VALUES = 2**20
_LARGEST_CHUNK = 64


def build_network(model: Model) -> onnx.ModelProto:
    """Express `model` in standard operators, with its metadata."""
    graph, pixels = Graph("patchpool"), model.pixel_format
    shape = ("N", pixels.height, pixels.width, pixels.input_bands)
    measured, count = _measure_in_chunks(graph, model), model.head.outputs
    scores = graph("Slice", measured, [0], [count], [1])
    if isinstance(model.task, Regression):
        graph("Identity", scores, output="values")
        outputs = [tensor_type("values", "float32", ["N", count])]
    else:
        graph(
            "Softmax", graph("Div", scores, float(model.task.temperature)), output="probabilities"
        )
        _decide(graph, model)
        outputs = [
            tensor_type("probabilities", "float32", ["N", count]),
            tensor_type("decision", "int64", ["N"]),
        ]
    # Negated, so that a distance of NaN is unfamiliar too.
    familiar = graph("LessOrEqual", graph("Gather", measured, count, axis=1), 1.0)
    graph("Not", familiar, output="unfamiliar")
    outputs.append(tensor_type("unfamiliar", "bool", ["N"]))
    network = as_model(graph.finish([tensor_type("pixels", pixels.dtype, shape)], outputs))
    helper.set_model_props(network, _metadata(model))
    return network


def _metadata(model: Model) -> dict[str, str]:
    pixels = model.pixel_format
    values: dict[str, object] = {
        "height": pixels.height,
        "width": pixels.width,
        "bands": pixels.input_bands,
        "dtype": pixels.dtype,
        "range": [pixels.scale.low, pixels.scale.high],
        "draft_margin": pixels.draft_margin,
        "backdrop": pixels.backdrop,
        "resize": "stretch with Pillow's antialiased bilinear filter, width first, then height",
    }
    if pixels.frame:
        values["frame"] = list(pixels.frame)
        values["resize"] = f"centre in a black frame, then {values['resize']}"
    if isinstance(model.task, Classification):
        values["classes"] = model.task.classes.tolist()
    if (threshold := model.task.threshold) is not None:
        values["threshold"] = {"positive": threshold.positive, "probability": threshold.probability}
    return {key: json.dumps(value) for key, value in values.items()}


def _decide(graph: Graph, model: Model) -> None:
    """Choose a class number as `Classification.answer` does."""
    if (threshold := model.task.threshold) is None:
        graph("ArgMax", "probabilities", axis=1, keepdims=0, output="decision")
        return
    likeliest = graph("ArgMax", "probabilities", axis=1, keepdims=0)
    positive = graph("Gather", "probabilities", threshold.positive, axis=1)
    caught = graph("GreaterOrEqual", positive, float(threshold.probability))
    graph("Where", caught, threshold.positive, likeliest, output="decision")


def _chunk_limit(model: Model) -> int:
    area = model.pixel_format.height * model.pixel_format.width
    values = sum(area * map_count(bank) / 4**bank.level for bank in model.extractor.banks)
    return int(np.clip(_CHUNK_VALUES // values, 1, _LARGEST_CHUNK))


def _measure_in_chunks(graph: Graph, model: Model) -> str:
    """Give each image's scores, then its novelty: (N, outputs + 1).

    A loop's results must all have one shape, so the last chunk repeats the last image as needed.
    """

    def divide_up(number: str, divisor: str | int) -> str:
        return graph("Div", graph("Add", graph("Sub", number, 1), divisor), divisor)

    count = graph("Gather", graph("Shape", "pixels"), 0)
    chunks = divide_up(count, _chunk_limit(model))
    offsets = graph("Range", 0, divide_up(count, graph("Max", chunks, 1)), 1)
    size, last = graph("Size", offsets), graph("Sub", count, 1)

    body, width = Graph("chunk"), model.head.outputs + 1
    rows = body("Min", body("Add", body("Mul", "index", size), offsets), last)
    measured = _measure(body, model, body("Gather", "pixels", rows))
    goes_on = body("Identity", "going")
    loop = body.finish(
        [tensor_type("index", "int64", []), tensor_type("going", "bool", [])],
        [tensor_type(goes_on, "bool", []), tensor_type(measured, "float32", [None, width])],
    )
    stacked = graph("Reshape", graph("Loop", chunks, True, body=loop), [-1, width])
    return graph("Slice", stacked, [0], graph("Unsqueeze", count, [0]), [0])


def _measure(graph: Graph, model: Model, pixels: str) -> str:
    size = model.pixel_format.height, model.pixel_format.width
    images = _scaled(graph, model.pixel_format, pixels)
    pooled, order = pooled_features(graph, model.extractor, model.features, Level(images, size))
    weights, bias = model.head.folded
    scores = graph("Gemm", pooled, weights[order], bias, transA=1)
    if model.head.prototypes is not None:
        scores = graph("Add", scores, _prototype_scores(graph, model.head, pooled, order))
    measured = graph("Concat", scores, novelty_distances(graph, model, pooled, order), axis=1)
    if model.pixel_format.dtype != "float32":
        return measured
    # Relu and MaxPool may drop a NaN, and leave a confident answer. This is 0, or else NaN.
    poison = graph("ReduceSum", graph("Flatten", graph("Sub", images, images)), [1])
    return graph("Add", measured, poison)


def _prototype_scores(graph: Graph, head: Head, pooled: str, order: np.ndarray) -> str:
    """Give `Head.prototype_scores`. Row i of `pooled` is feature `order[i]`."""
    units = head.prototypes
    assert units is not None
    scale, shift = (part[units.inputs, None] * units.gains[:, None] for part in head.affine)
    inputs = graph("Gather", pooled, np.argsort(order).astype(np.int32)[units.inputs])
    # The axes stay bytes in the file, and runtimes convert them once.
    axes, centres = graph("Cast", units.axes, to=TensorProto.FLOAT), units.matrices[1]
    points = graph("Gemm", graph("Add", graph("Mul", inputs, scale), shift), axes, transA=1)
    nearness = graph("Gemm", points, 2 * centres.T, -np.square(centres).sum(axis=1))
    answers = graph("Exp", graph("Sub", nearness, graph("ReduceSumSquare", points, axes=[1])))
    return graph("MatMul", answers, units.weights)


def _scaled(graph: Graph, pixel_format: PixelFormat, pixels: str) -> str:
    """Choose the bands, put them first, and scale as `PixelFormat.to_working` does."""
    images = graph("Transpose", graph("Cast", pixels, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    if pixel_format.band_numbers:
        images = graph("Gather", images, np.array(pixel_format.band_numbers) - 1, axis=1)
    if any(pixel_format.offset):
        images = graph("Sub", images, np.array(pixel_format.offset, float)[:, None, None])
    if any(gain != 1 for gain in pixel_format.gain):
        images = graph("Mul", images, np.array(pixel_format.gain, float)[:, None, None])
    if pixel_format.dtype != "uint8":
        images = graph("Clip", images, *WORKING_LIMITS)
    return images
