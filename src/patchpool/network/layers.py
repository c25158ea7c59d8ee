"""A network as a list of layers, each of which makes one named map from earlier ones."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from patchpool.network import kernels
from patchpool.network.kernels import BORDER
from patchpool.simd import LANES, aligned
from patchpool.stored import Arrays, require

NO_MAP = np.empty((0, 0, 0, 0), np.float32)
NO_FLOOR = float(np.finfo(np.float32).min)


class Convolution(msgspec.Struct, frozen=True, tag="convolution"):
    """Filters of `side`×`side` places, plus a bias and any `addend`, perhaps `rectified`.

    The sum overwrites the addend, which must therefore have no other use. Nor may it be rectified
    or a halving, since the slopes of those depend on their values.
    """

    name: str
    source: str
    width: int
    side: int = 1
    addend: str | None = None
    rectified: bool = True


class Halving(msgspec.Struct, frozen=True, tag="halving"):
    """The maximum over each square of four places."""

    name: str
    source: str


class Doubling(msgspec.Struct, frozen=True, tag="doubling"):
    """Bilinear interpolation."""

    name: str
    source: str


Layer = Convolution | Halving | Doubling


class Extent(NamedTuple):
    """A map has `width` channels, and a place for every 2^`level` pixels.

    Its values depend on no pixel further than `reach` from their own.
    """

    width: int
    level: int = 0
    reach: int = 0


def extents(layers: Sequence[Layer], inputs: dict[str, Extent]) -> dict[str, Extent]:
    """Follow the inputs through the layers. Raise ValueError unless the kernels can run them."""
    known, uses = dict(inputs), Counter(layer.source for layer in layers)
    linear = {each.name for each in layers if isinstance(each, Doubling)}
    linear |= {each.name for each in layers if isinstance(each, Convolution) and not each.rectified}
    for layer in layers:
        width, level, reach = known[layer.source]
        if isinstance(layer, Convolution):
            require(layer.side in range(1, 2 * BORDER + 2, 2), "filters")
            width, reach = layer.width, reach + (layer.side // 2 << level)
            if layer.addend:
                added, free = known[layer.addend], layer.addend in linear and not uses[layer.addend]
                require(free and added[:2] == (width, level), "sums")
                uses[layer.addend], reach = 1, max(reach, added.reach)
        elif isinstance(layer, Halving):
            level += 1
        else:
            level, reach = level - 1, reach + (1 << level)
        fits = 0 <= level <= max(each.level for each in inputs.values())
        require(fits and width > 0 and not width % LANES and layer.name not in known, "layers")
        known[layer.name] = Extent(width, level, reach)
    return known


def parameter_shapes(
    layers: Sequence[Layer], inputs: dict[str, Extent]
) -> dict[str, tuple[int, ...]]:
    """Give the shape of each convolution's weights and bias."""
    known, shapes = extents(layers, inputs), dict[str, tuple[int, ...]]()
    for each in (layer for layer in layers if isinstance(layer, Convolution)):
        shapes[f"{each.name}.weights"] = each.side, each.side, known[each.source].width, each.width
        shapes[f"{each.name}.bias"] = (each.width,)
    return shapes


def bordered(values: np.ndarray) -> np.ndarray:
    """Copy (images, rows, columns, channels) to a map whose border repeats their edges."""
    (maps := Maps()).enter("", values, np.eye(2, 1, dtype=np.float32).repeat(values.shape[3], 1))
    return maps[""]


def unbordered(maps: np.ndarray) -> np.ndarray:
    """View the inside of a map: (images, rows, columns, channels)."""
    return maps[:, BORDER:-BORDER, BORDER:-BORDER]


class Maps(dict[str, np.ndarray]):
    """Maps by name. Each name keeps its memory, since fresh pages cost more than filling them."""

    def __init__(self) -> None:
        super().__init__()
        self._memory: Arrays = {}

    def make(self, name: str, images: int, rows: int, columns: int, channels: int) -> np.ndarray:
        """Give a map whose border is zero, and whose inside is yet to be written."""
        shape = images, rows + 2 * BORDER, columns + 2 * BORDER, channels
        if name not in self or self[name].shape != shape:
            if len(self._memory.get(name, ())) < (size := math.prod(shape)):
                self._memory[name] = aligned((size,))
            self[name] = maps = self._memory[name][:size].reshape(shape)
            maps[:, :BORDER] = maps[:, -BORDER:] = maps[:, :, :BORDER] = maps[:, :, -BORDER:] = 0
        return self[name]

    def enter(self, name: str, values: np.ndarray, affine: np.ndarray) -> None:
        """Take an input (images, rows, columns, channels) through a batch norm's `affine`."""
        values = np.ascontiguousarray(values, np.float32)
        kernels.fill_input(values, affine[0], affine[1], self.make(name, *values.shape))


def forward(layers: Sequence[Layer], parameters: Arrays, maps: Maps) -> np.ndarray:
    """Add each layer's map to `maps`, which holds the inputs. Return the last."""
    for layer in layers:
        name, source = layer.name, maps[layer.source]
        images, rows, columns, channels = unbordered(source).shape
        if isinstance(layer, Convolution):
            addend = maps[layer.addend] if layer.addend else NO_MAP
            out = addend if layer.addend else maps.make(name, images, rows, columns, layer.width)
            weights, bias = parameters[f"{name}.weights"], parameters[f"{name}.bias"]
            kernels.convolve(
                source, weights, bias, addend, 0.0 if layer.rectified else NO_FLOOR, out
            )
            maps[name] = out
        elif isinstance(layer, Halving):
            kernels.halve(source, maps.make(name, images, rows // 2, columns // 2, channels))
        else:
            kernels.double(source, maps.make(name, images, 2 * rows, 2 * columns, channels))
    return maps[layers[-1].name]
