"""A whole model as an ONNX graph: frames in, answers out."""

import json
from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

import onnx
from onnx import helper

from patchpool import progress
from patchpool.errors import OptionError
from patchpool.export.classifier import measure
from patchpool.export.detector import detect
from patchpool.export.frames import Frames
from patchpool.export.graph import Graph, Tensor, as_model, tensor_type
from patchpool.export.segmenter import pixel_scores
from patchpool.export.stack import stacked
from patchpool.export.tasks import Exported, Output, exported_task
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.network_head import NetworkHead
from patchpool.model.one_class import OneClassHead

# A runtime writes out every response map, so a batch goes through in chunks whose maps have about
# this many values. That bounds memory, and keeps the maps near the processor.
_CHUNK_VALUES = 2**20
_LARGEST_CHUNK = 64
_SMALLEST_CHUNK = 16  # Fewer images go faster one by one, since every shape is then known.
_CHUNK_PIXEL_VALUES = 2**24  # Of its frames, before they are resized.


class _Rows(NamedTuple):
    """How a head is exported: what gives its `rows`, and those rows' lengths and chunks."""

    build: Callable[[Graph, Model, Tensor], tuple[str, str]]  # Scores and more; the heat map
    width: int
    heat_shape: tuple[int, int]
    chunk: int


@singledispatch
def _exported_head(head: object, model: Model) -> _Rows:
    raise NotImplementedError


@_exported_head.register
def _linear(head: Head, model: Model) -> _Rows:
    size = model.pixel_format
    return _Rows(measure, head.outputs + 1, (size.height, size.width), _chunk_limit(model))


@_exported_head.register
def _one_class(head: OneClassHead, model: Model) -> _Rows:
    return _Rows(detect, head.outputs, model.encoder.map_shape, 1)


def build_network(model: Model, frames: Frames, with_heat: bool) -> onnx.ModelProto:
    """Express `model` in standard operators, with its metadata."""
    task = exported_task(model.task, model, frames)
    graph, batch = Graph("patchpool", one_image=bool(frames.size)), 1 if frames.size else "N"
    if frames.size:
        source = tensor_type("pixels", "float32", (1, *frames.size, frames.bands))
    else:
        bands = "C" if frames.takes_either else frames.bands
        source = tensor_type("pixels", model.pixel_format.dtype, ("N", "H", "W", bands))
    outputs = _outputs(model.head, graph, task, frames, with_heat)
    for each in outputs:
        shape = [0 if isinstance(side, str) else side for side in each.shape]  # 0 keeps a side.
        graph("Reshape", each.tensor, [-1, *shape], output=each.name)
    types = [tensor_type(each.name, each.dtype, [batch, *each.shape]) for each in outputs]
    network, about = as_model(graph.finish([source], types)), metadata(model, frames)
    helper.set_model_props(network, {key: json.dumps(value) for key, value in about.items()})
    for text in task.notes:
        progress.note(text)
    for text in task.warnings:
        progress.warn(text)
    return network


@singledispatch
def _outputs(
    _: object, graph: Graph, task: Exported, frames: Frames, with_heat: bool
) -> list[Output]:
    """Go from the input to the outputs, by default through a row for each frame."""
    head = _exported_head((model := task.model).head, model)
    width = head.width + with_heat * head.heat_shape[0] * head.heat_shape[1]
    working_shape = model.pixel_format.bands, model.pixel_format.height, model.pixel_format.width

    def rows_of(own: Graph, pixels: str) -> str:
        """Give a row for each frame: its scores, any novelty, and any heat map."""
        # ONNX Runtime keeps maps in its fast layout only where it knows their shapes.
        images = frames.working(own, pixels).reshape(1 if own.one_image else -1, *working_shape)
        rows, heat = head.build(own, model, images)
        rows = own("Concat", rows, heat, axis=1) if with_heat else rows
        if model.pixel_format.dtype != "float32":
            return rows
        # Relu and MaxPool may drop a NaN, and leave a confident answer. This is 0, or else NaN.
        return rows + own("Flatten", images * 0.0).sum(1)

    if frames.size:
        rows = rows_of(graph, "pixels")
    else:
        rows = _in_chunks(graph, rows_of, 1 if with_heat else head.chunk, width)
    count = model.head.outputs
    outputs = task.outputs(graph, graph("Slice", rows, [0], [count], [1]))
    if head.width > count:
        familiar = graph("LessOrEqual", graph("Slice", rows, [count], [count + 1], [1]), 1.0)
        outputs.append(Output("unfamiliar", "bool", graph("Not", familiar)))
    if with_heat:
        heat = graph("Slice", rows, [head.width], [width], [1])
        outputs.append(Output("heat_map", "float32", heat, head.heat_shape))
    return outputs


@_outputs.register
def _for_each_pixel(
    _: NetworkHead, graph: Graph, task: Exported, frames: Frames, with_heat: bool
) -> list[Output]:
    if with_heat:
        raise OptionError("`heat_map` does not apply to a segmenter, whose probabilities are maps")
    return task.outputs(graph, pixel_scores(graph, task.model, frames))


def metadata(model: Model, frames: Frames) -> dict[str, Any]:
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
    return values | exported_task(model.task, model, frames).metadata


def _chunk_limit(model: Model) -> int:
    values = sum(
        model.pixel_format.area * stack.maps / 4**stack.lead.level
        for stack in stacked(model.encoder.extractor.banks)
    )
    limit = min(int(_CHUNK_VALUES // values), _LARGEST_CHUNK)
    return limit if limit >= _SMALLEST_CHUNK else 1


def _in_chunks(graph: Graph, rows_of: Callable[[Graph, str], str], limit: int, width: int) -> str:
    """Pad the last chunk with its last frame, since a loop's results share one shape."""

    def divide_up(number: Tensor, divisor: Tensor | int) -> Tensor:
        return (number - 1 + divisor) / divisor

    count = graph("Gather", graph("Shape", "pixels"), 0)
    chunks = graph(
        "Max", divide_up(count, limit), divide_up(graph("Size", "pixels"), _CHUNK_PIXEL_VALUES)
    )
    chunks = graph("Min", chunks, count)
    offsets = graph("Range", 0, divide_up(count, graph("Max", chunks, 1)), 1)
    size, last = graph("Size", offsets), count - 1

    body = Graph("chunk", one_image=limit == 1)
    chosen = body("Min", body("Add", body("Mul", "index", size), offsets), last)
    rows = rows_of(body, body("Gather", "pixels", chosen))
    goes_on = body("Identity", "going")
    loop = body.finish(
        [tensor_type("index", "int64", []), tensor_type("going", "bool", [])],
        [tensor_type(goes_on, "bool", []), tensor_type(rows, "float32", [None, width])],
    )
    joined = graph("Loop", chunks, True, body=loop).reshape(-1, width)
    return graph("Slice", joined, [0], graph("Unsqueeze", count, [0]), [0])
