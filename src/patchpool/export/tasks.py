"""Each task in a graph: from scores to its outputs, with their metadata."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch
from typing import Any, NamedTuple, cast

import numpy as np
from onnx import TensorProto

from patchpool.errors import OptionError
from patchpool.export.frames import Frames
from patchpool.export.graph import Graph, Tensor
from patchpool.model.model import Model
from patchpool.model.outlining import Segmenter, reach
from patchpool.tasks import Classification, Detection, Regression, Segmentation, Tagging, Task
from patchpool.tasks.anomalies.findings import UNFAMILIAR_SCORE

_ROUNDING_SHARE = 1e-3  # Of the spread of a regressor's values, which float32 may lose.
_ABOVE_ANY_SCORE = 1000.0


class Output(NamedTuple):
    """One of the graph's outputs, with its shape for one frame. Sides that vary have names."""

    name: str
    dtype: str
    tensor: Tensor
    shape: tuple[int | str, ...] = ()


class Exported(NamedTuple):
    """A task's `outputs` from the scores of a `model`, its metadata, and what to tell the user."""

    model: Model
    outputs: Callable[[Graph, Tensor], list[Output]]
    metadata: dict[str, Any]
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@singledispatch
def exported_task(task: Task, model: Model, frames: Frames) -> Exported:
    """Say how a model's task is exported. Each kind registers its own way."""
    raise OptionError(f"There is no export of {task.noun}")


@singledispatch
def explained_output(task: Task, graph: Graph, scores: Tensor) -> Tensor:
    """Mark the output that the heat map is of, (1, outputs): by default, the first."""
    return graph("Identity", np.eye(1, len(task.names)))


@exported_task.register
def _classes(task: Classification, model: Model, frames: Frames) -> Exported:
    def outputs(graph: Graph, scores: Tensor) -> list[Output]:
        chances, decisions = _decide(graph, task, scores)
        first = Output("probabilities", "float32", chances, task.classes.shape)
        return [first, Output("decision", "int64", decisions)]

    about: dict[str, Any] = {"classes": task.classes.tolist()}
    if rule := task.threshold:
        about["threshold"] = {"positive": rule.positive, "probability": rule.value}
    return Exported(model, outputs, about)


@explained_output.register
def _answered_class(task: Classification, graph: Graph, scores: Tensor) -> Tensor:
    return _marked(graph, _decide(graph, task, scores)[1], len(task.names))


def _marked(graph: Graph, number: Tensor, count: int) -> Tensor:
    """Give a row of `count` zeros with a one at `number`."""
    gaps = graph("Cast", number, to=TensorProto.FLOAT) - np.arange(count, dtype=float)[None]
    return graph("Relu", 1.0 - graph("Abs", gaps))


def _decide(graph: Graph, task: Classification, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Give the probabilities, and the class numbers that `Classification.answer` chooses, (n, 1).

    OpenCV 4 gets an ArgMax wrong that leaves one axis.
    """
    probabilities = votes = graph("Softmax", scores / float(task.temperature), axis=1)
    if (rule := task.threshold) is not None:
        own = graph("Slice", probabilities, [rule.positive], [rule.positive + 1], [1])
        # The class is lifted above the others from the threshold on, and may be sunk below it.
        reached = graph(
            "Cast", graph("GreaterOrEqual", own, float(rule.value)), to=TensorProto.FLOAT
        )
        lift = reached * 4.0 - 2.0 * (rule.recall is None)
        votes = probabilities + lift @ np.eye(1, len(task.classes), rule.positive)
    return probabilities, graph("ArgMax", votes, axis=1, keepdims=1)


@exported_task.register
def _tags(task: Tagging, model: Model, frames: Frames) -> Exported:
    def outputs(graph: Graph, scores: Tensor) -> list[Output]:
        chances, answered = _tag(graph, task, scores)
        decisions, shape = graph("Cast", answered, to=TensorProto.INT64), task.classes.shape
        first = Output("probabilities", "float32", chances, shape)
        return [first, Output("decision", "int64", decisions, shape)]

    about = {"classes": task.classes.tolist(), "thresholds": task.limits.tolist()}
    return Exported(model, outputs, about)


@explained_output.register
def _likeliest_tag(task: Tagging, graph: Graph, scores: Tensor) -> Tensor:
    # Scores still tell tags apart where float32 rounds their probabilities to 1.
    answered = graph("Cast", _tag(graph, task, scores)[1], to=TensorProto.FLOAT)
    votes = scores + answered * _ABOVE_ANY_SCORE
    return _marked(graph, graph("ArgMax", votes, axis=1, keepdims=1), len(task.names))


def _tag(graph: Graph, task: Tagging, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Give the probabilities, and mark the tags that `Tagging.answer` gives."""
    probabilities = graph("Sigmoid", scores / float(task.temperature))
    return probabilities, graph("GreaterOrEqual", probabilities, task.limits[None])


@exported_task.register
def _values(task: Regression, model: Model, frames: Frames) -> Exported:
    """Add the bias in float64, if float32 is too coarse there to tell the values apart."""
    head, shape = model.head, (task.outputs,)
    # The features are standardised, so the weights are in the values' units.
    weights = [head.weights, *([head.prototypes.weights] if head.prototypes else [])]
    spread = np.linalg.norm(np.vstack(weights), axis=0)
    coarse = np.spacing(np.abs(head.bias).astype(np.float32)) > _ROUNDING_SHARE * spread
    dtype = "float64" if (precise := (coarse & (spread > 0)).any()) else "float32"
    if precise and frames.size:
        raise OptionError(
            "`frame` writes a float32 graph, which cannot tell this model's values apart. "
            f"Subtract about {', '.join(f'{each:.6g}' for each in head.bias)} from the labels "
            "and train again, or export without `frame`"
        )

    def outputs(graph: Graph, scores: Tensor) -> list[Output]:
        if precise:
            wide = graph("Cast", scores, to=TensorProto.DOUBLE)
            scores = wide + graph.constant(head.bias, "f8")
        return [Output("values", dtype, scores, shape)]

    model = replace(model, head=replace(head, bias=0 * head.bias)) if precise else model
    return Exported(model, outputs, {"values_dtype": dtype})


@exported_task.register
def _anomalies(task: Detection, model: Model, frames: Frames) -> Exported:
    def outputs(graph: Graph, scores: Tensor) -> list[Output]:
        # Negated, so that a score of NaN rejects the part.
        rejected = graph("Not", graph("LessOrEqual", scores, task.threshold.value))
        decision = graph("Cast", rejected, to=TensorProto.INT64)
        return [Output("score", "float32", scores), Output("decision", "int64", decision)]

    about: dict[str, Any] = {"classes": task.names, "threshold": {"score": task.threshold.value}}
    about |= {"unfamiliar_score": UNFAMILIAR_SCORE}
    about |= {"min_area": task.parameters()["min_area"], "pixel_size": task.pixel_size}
    return Exported(model, outputs, about)


@exported_task.register
def _regions(task: Segmentation, model: Model, frames: Frames) -> Exported:
    sides, segmenter = frames.size or ("H", "W"), cast(Segmenter, model)

    def outputs(graph: Graph, scores: Tensor) -> list[Output]:
        chances = graph("Transpose", graph("Softmax", scores, axis=1), perm=[0, 2, 3, 1])
        decisions = graph("Transpose", graph("ArgMax", scores, axis=1), perm=[0, 2, 3, 1])
        first = Output("probabilities", "float32", chances, (*sides, len(task.names)))
        return [first, Output("decision", "int64", decisions, sides)]

    about = task.describe() | {"resize": "none: give frames at the training images' scale"}
    about |= {"unit": segmenter.encoder.unit, "reach": reach(segmenter)}
    del about["threshold"]
    text = (
        "The graph gives each pixel's class, and no objects: `min_area` and `split_touching` are "
        "not in it."
    )
    if task.measuring.least_pixels or task.split_touching:
        differs = "This model uses them, so the masks or counts of patchpool predict will differ."
        return Exported(model, outputs, about, warnings=(f"{text} {differs}",))
    return Exported(model, outputs, about, notes=(text,))
