"""A small builder of ONNX graphs, so that the arithmetic reads as expressions."""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from patchpool import __version__

# Those of ONNX 1.8, which ONNX Runtime has read since 1.6.
OPSET = 13
IR_VERSION = 7

Shape = Sequence[int | str | None]


def tensor_type(name: str, dtype: str, shape: Shape) -> onnx.ValueInfoProto:
    """Describe an input or an output."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def _arithmetic(operator: str) -> tuple[Any, Any]:
    """Make a tensor's method for an operator, and the one for when it is on the right."""
    return (
        lambda self, other: self.graph(operator, self, other),
        lambda self, other: self.graph(operator, other, self),
    )


class Tensor(str):
    """The name of a node's result. Arithmetic on it adds nodes to the `graph` that made it."""

    graph: "Graph"
    __array_ufunc__ = None  # So that `array * tensor` is left to the tensor.
    __add__, __radd__ = _arithmetic("Add")
    __sub__, __rsub__ = _arithmetic("Sub")
    __mul__, __rmul__ = _arithmetic("Mul")
    __truediv__, __rtruediv__ = _arithmetic("Div")
    __matmul__, __rmatmul__ = _arithmetic("MatMul")

    @property
    def T(self) -> "Tensor":
        return self.graph("Transpose", self)

    def sum(self, axis: int) -> "Tensor":
        """Add along an axis, which stays with a length of one."""
        return self.graph("ReduceSum", self, [axis])

    def reshape(self, *shape: int) -> "Tensor":
        """Reshape. A length of 0 keeps the one that the axis has."""
        return self.graph("Reshape", self, shape)

    def reduced(self, how: str, axis: int) -> "Tensor":
        """Take the "Mean", "Max", "Min" or "L2" along an axis, which stays with a length of one."""
        return self.graph(f"Reduce{how}", self, axes=[axis])

    def cut(self, start: int, stop: int, axis: int = 1) -> "Tensor":
        """Slice along an axis."""
        return self.graph("Slice", self, [start], [stop], [axis])

    def rows(self, indices: np.ndarray) -> "Tensor":
        """Gather from a matrix that has a column for each image: (*indices.shape, n)."""
        indices = indices.astype(np.int32)
        if not self.graph.one_image:
            return self.graph("Gather", self, indices)
        # For single numbers, this is four times as fast in ONNX Runtime.
        found = self.graph("GatherElements", self.reshape(1, -1), indices.reshape(1, -1), axis=1)
        return found.reshape(*indices.shape, 1)

    def reaches(self, level: Any) -> "Tensor":
        """Give 1 where it is at least `level`, and 0 elsewhere."""
        marks = self.graph("GreaterOrEqual", self - level, 0.0)
        return self.graph("Cast", marks, to=onnx.TensorProto.FLOAT)

    def replaced(self, marks: Any, value: Any) -> "Tensor":
        """Put a value where `marks` are 1 and not 0, in arithmetic that every runtime has."""
        return self * (marks * -1.0 + 1.0) + marks * value


class Graph:
    """Collects nodes. Tensors are known by their names, which start with the graph's.

    `one_image` says that it never works on more than one image at a time.
    """

    def __init__(self, name: str, one_image: bool = False) -> None:
        self._name, self.one_image = name, one_image
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(
        self, operator: str, *inputs: Any, output: str = "", label: str = "", **attributes: Any
    ) -> Any:
        """Add a node, and give its `Tensor`. Inputs that are not names become constants.

        A `label` ends the node's name, which a runtime shows if the node fails.
        """
        if operator == "Conv" and "kernel_shape" not in attributes:
            # ONNX lets it follow from the weights, but OpenCV 4.12 does not.
            attributes["kernel_shape"] = inputs[1].shape[2:]
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = f"{self._name}_{len(self._nodes)}_{label or operator}"
        result = Tensor(output or name)
        result.graph = self
        self._nodes.append(helper.make_node(operator, names, [result], name, **attributes))
        return result

    def total(self, *tensors: str) -> Any:
        """Add tensors two at a time: OpenCV 4.11 and 4.12 get a longer Sum wrong."""
        return reduce(partial(self, "Add"), tensors)

    def joined(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        """Concatenate, without copying a lone tensor."""
        return self("Concat", *tensors, axis=axis) if len(tensors) > 1 else tensors[0]

    def constant(self, value: Any, floats: str = "f4") -> str:
        """Add a constant and name it. Real numbers are stored as `floats`."""
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(floats)
        name = f"{self._name}_constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def finish(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        """Return the graph, without whatever its outputs do not need."""
        needed, nodes = {each.name for each in outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(_names_read(node))
        constants = [each for each in self._constants if each.name in needed]
        return helper.make_graph(nodes[::-1], self._name, inputs, outputs, constants)


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """List a node's inputs, and those of any graphs within it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _names_read(inner)


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    """Wrap a graph as the content of a file."""
    return helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="patchpool",
        producer_version=__version__,
    )
