"""The segmenter's head: batch norm of the encoder's maps, and a small network across its levels."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from patchpool.features.pyramid import PyramidEncoder
from patchpool.network.layers import Layer, Maps, extents, forward, parameter_shapes
from patchpool.stored import Arrays, Stored, is_real, require, under

_MOST_LAYERS, _MOST_WIDTH = 200, 512


@dataclass(frozen=True, eq=False)
class NetworkHead:
    """The first `outputs` channels of the last layer are the classes' scores.

    `norms` holds the batch norm of each input that it reads, as a scale and a shift (2, channels).
    """

    kind: ClassVar[str] = "network"
    seen_as: ClassVar[str] = "seen"
    layers: tuple[Layer, ...]
    norms: Arrays
    parameters: Arrays
    outputs: int

    def scores(self, encoded: Arrays, maps: Maps) -> np.ndarray:
        """Give the last layer's map, with its border. It is valid until `maps` is used again."""
        for name, affine in self.norms.items():
            maps.enter(name, encoded[name], affine)
        return forward(self.layers, self.parameters, maps)

    def describe(self) -> dict[str, Any]:
        """Give its part of what `inspect --json` prints."""
        features = sum(affine.shape[1] for affine in self.norms.values())
        return {"features": features, "weights": sum(a.size for a in self.parameters.values())}

    def stored(self) -> Stored:
        """Give its part of the file."""
        arrays = {f"norms.{name}": affine for name, affine in self.norms.items()}
        arrays |= {f"layers.{name}": values for name, values in self.parameters.items()}
        return Stored({"layers": msgspec.to_builtins(self.layers), "outputs": self.outputs}, arrays)

    @classmethod
    def load(cls, record: dict[str, Any], arrays: Arrays, encoder: PyramidEncoder) -> Self:
        """Undo `stored`, or raise ValueError."""
        layers = msgspec.convert(record["layers"], tuple[Layer, ...])
        norms, outputs = under("norms", arrays), msgspec.convert(record["outputs"], int)
        require(0 < len(layers) <= _MOST_LAYERS, "layers")
        known = extents(layers, inputs := encoder.extents)
        last, read = known[layers[-1].name], {layer.source for layer in layers} & inputs.keys()
        require(not last.level and 1 < outputs <= last.width and read == norms.keys(), "layers")
        require(max(each.width for each in known.values()) <= _MOST_WIDTH, "layers")
        shapes = {f"layers.{name}": own for name, own in parameter_shapes(layers, inputs).items()}
        parameters = {name.removeprefix("layers."): arrays[name] for name in shapes}
        for name, shape in (shapes | {f"norms.{n}": (2, inputs[n].width) for n in read}).items():
            require(is_real(arrays[name], *shape) and arrays[name].dtype == np.float32, name)
        return cls(layers, norms, parameters, outputs)
