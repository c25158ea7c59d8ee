"""A whole model as an ONNX graph: frames in, answers out."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from patchpool.errors import OptionError
from patchpool.export.cells import map_count
from patchpool.export.classifier import decide, measure
from patchpool.export.detector import detect
from patchpool.export.frames import Frames
from patchpool.export.graph import Graph, as_model, tensor_type
from patchpool.model.detector import Detector
from patchpool.model.model import Model
from patchpool.model.task import Classification, Regression

# A runtime writes out every response map, so a batch goes through in chunks whose maps have about
# this many values. That bounds memory, and keeps the maps near the processor.
_CHUNK_VALUES = 2**20
_LARGEST_CHUNK = 64
_CHUNK_PIXEL_VALUES = 2**24  # Of its frames, before they are resized.
_ROUNDING_SHARE = 1e-3  # Of the spread of a regressor's values, which float32 may lose.


def build_network(model: Model | Detector, frames: Frames, with_heat: bool) -> onnx.ModelProto:
    """Express `model` in standard operators, with its metadata."""
    about, offset = metadata(model, frames), _large_offset(model)
    if offset is not None:
        if frames.size:
            raise OptionError(
                "`frame` writes a float32 graph, which cannot tell this model's values apart. "
                f"Subtract about {', '.join(f'{each:.6g}' for each in offset)} from the labels "
                "and train again, or export without `frame`"
            )
        assert isinstance(model, Model)
        model = replace(model, head=replace(model.head, bias=np.zeros_like(offset)))
    graph, size, batch = Graph("patchpool"), model.pixel_format, 1 if frames.size else "N"
    count = 1 if isinstance(model, Detector) else model.head.outputs
    heat_shape = model.grid if isinstance(model, Detector) else (size.height, size.width)
    width = count + isinstance(model, Model) + with_heat * heat_shape[0] * heat_shape[1]
    if frames.size:
        source = tensor_type("pixels", "float32", (1, *frames.size, frames.bands))
        rows = _rows(graph, model, frames, "pixels", with_heat)
    else:
        source = tensor_type(
            "pixels", size.dtype, ("N", "H", "W", "C" if frames.takes_either else frames.bands)
        )
        rows = _rows_in_chunks(graph, model, frames, with_heat, width)
    outputs: list[onnx.ValueInfoProto] = []

    def give(name: str, dtype: str, tensor: str, *shape: int) -> None:
        graph("Reshape", tensor, [-1, *shape], output=name)
        outputs.append(tensor_type(name, dtype, [batch, *shape]))

    scores = graph("Slice", rows, [0], [count], [1])
    if isinstance(model, Detector):
        give("score", "float32", scores)
        # Negated, so that a score of NaN rejects the part.
        rejected = graph("Not", graph("LessOrEqual", scores, model.task.limit))
        give("decision", "int64", graph("Cast", rejected, to=TensorProto.INT64))
    else:
        if isinstance(model.task, Classification):
            probabilities, decisions = decide(graph, model.task, scores)
            give("probabilities", "float32", probabilities, count)
            give("decision", "int64", decisions)
        elif offset is None:
            give("values", "float32", scores, count)
        else:
            precise = graph("Cast", scores, to=TensorProto.DOUBLE)
            give("values", "float64", graph("Add", precise, graph.constant(offset, "f8")), count)
        familiar = graph("LessOrEqual", graph("Slice", rows, [count], [count + 1], [1]), 1.0)
        give("unfamiliar", "bool", graph("Not", familiar))
    if with_heat:
        give(
            "heat_map",
            "float32",
            graph("Slice", rows, [width - heat_shape[0] * heat_shape[1]], [width], [1]),
            *heat_shape,
        )
    network = as_model(graph.finish([source], outputs))
    helper.set_model_props(network, {key: json.dumps(value) for key, value in about.items()})
    return network


def metadata(model: Model | Detector, frames: Frames) -> dict[str, Any]:
    """What a program needs in order to feed the graph, and to read its answers."""
    pixels = model.pixel_format
    height, width = frames.size or (pixels.height, pixels.width)
    values: dict[str, Any] = {
        "kind": model.task.kind,
        "height": height,
        "width": width,
        "any_size": frames.size is None,
        "bands": frames.bands,
        "bgr": frames.bgr,
        "dtype": "float32" if frames.size else pixels.dtype,
        "range": [pixels.scale.low, pixels.scale.high],
        "draft_margin": pixels.draft_margin,
        "backdrop": pixels.backdrop,
        "resize": "the graph does it, as Pillow's antialiased bilinear filter does",
    }
    if pixels.crop:
        values["crop"] = pixels.crop._asdict()
    if pixels.frame:
        values["frame"] = list(pixels.frame)
    if isinstance(model, Detector):
        return values | {"classes": model.task.names, "threshold": {"score": model.task.limit}}
    if isinstance(model.task, Classification):
        values["classes"] = model.task.classes.tolist()
    else:
        values["values_dtype"] = "float32" if _large_offset(model) is None else "float64"
    if (threshold := model.task.threshold) is not None:
        values["threshold"] = {"positive": threshold.positive, "probability": threshold.probability}
    return values


def _large_offset(model: Model | Detector) -> np.ndarray | None:
    """A regressor's bias, if float32 is too coarse there for the differences between its values."""
    if isinstance(model, Detector) or not isinstance(model.task, Regression):
        return None
    head = model.head
    # The features are standardised, so the weights are in the values' units.
    weights = [head.weights, *([head.prototypes.weights] if head.prototypes else [])]
    spread = np.linalg.norm(np.vstack(weights), axis=0)
    coarse = np.spacing(np.abs(head.bias).astype(np.float32)) > _ROUNDING_SHARE * spread
    return head.bias if (coarse & (spread > 0)).any() else None


def _rows(
    graph: Graph, model: Model | Detector, frames: Frames, pixels: str, with_heat: bool
) -> str:
    """Give a row for each frame: its scores, any novelty, and any heat map."""
    images = frames.working(graph, pixels)
    rows, heat = (
        detect(graph, model, images)
        if isinstance(model, Detector)
        else measure(graph, model, images)
    )
    rows = graph("Concat", rows, heat, axis=1) if with_heat else rows
    if model.pixel_format.dtype != "float32":
        return rows
    # Relu and MaxPool may drop a NaN, and leave a confident answer. This is 0, or else NaN.
    return graph("Add", rows, graph("ReduceSum", graph("Flatten", graph("Mul", images, 0.0)), [1]))


def _chunk_limit(model: Model) -> int:
    values = sum(
        model.pixel_format.area * map_count(bank) / 4**bank.level for bank in model.extractor.banks
    )
    return int(np.clip(_CHUNK_VALUES // values, 1, _LARGEST_CHUNK))


def _rows_in_chunks(
    graph: Graph, model: Model | Detector, frames: Frames, with_heat: bool, width: int
) -> str:
    """Pad the last chunk with its last frame, since a loop's results share one shape."""

    def divide_up(number: str, divisor: str | int) -> str:
        return graph("Div", graph("Add", graph("Sub", number, 1), divisor), divisor)

    count = graph("Gather", graph("Shape", "pixels"), 0)
    limit = 1 if with_heat or isinstance(model, Detector) else _chunk_limit(model)
    chunks = graph(
        "Max", divide_up(count, limit), divide_up(graph("Size", "pixels"), _CHUNK_PIXEL_VALUES)
    )
    chunks = graph("Min", chunks, count)
    offsets = graph("Range", 0, divide_up(count, graph("Max", chunks, 1)), 1)
    size, last = graph("Size", offsets), graph("Sub", count, 1)

    body = Graph("chunk")
    chosen = body("Min", body("Add", body("Mul", "index", size), offsets), last)
    rows = _rows(body, model, frames, body("Gather", "pixels", chosen), with_heat)
    goes_on = body("Identity", "going")
    loop = body.finish(
        [tensor_type("index", "int64", []), tensor_type("going", "bool", [])],
        [tensor_type(goes_on, "bool", []), tensor_type(rows, "float32", [None, width])],
    )
    stacked = graph("Reshape", graph("Loop", chunks, True, body=loop), [-1, width])
    return graph("Slice", stacked, [0], graph("Unsqueeze", count, [0]), [0])
