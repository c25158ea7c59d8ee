"""A segmenter in a graph: frames at their own size, to each pixel's scores.

Maps are (n, channels, rows, columns).
"""

import numpy as np

from patchpool.export.cells import image_means, pooled_squares, stack_codes
from patchpool.export.frames import Frames
from patchpool.export.graph import Graph, Tensor
from patchpool.export.stack import Stack
from patchpool.features.bank import Bank
from patchpool.features.pyramid import CELL_LEVELS, PyramidEncoder
from patchpool.model.network_head import NetworkHead
from patchpool.model.outlining import Segmenter
from patchpool.network.layers import Convolution, Halving

_SIDES = [2, 3]


def pixel_scores(graph: Graph, model: Segmenter, frames: Frames) -> Tensor:
    """Give `outlining.tile_scores` of the input, as (n, classes, H, W)."""
    encoder, images = model.encoder, frames.at_own_size(graph, "pixels")
    if not frames.size:  # ONNX Runtime pools quickly only where it knows how many maps there are.
        images = images.reshape(0, model.pixel_format.bands, 0, 0)
    sides = frames.size or graph("Slice", graph("Shape", "pixels"), [1], [3])
    maps = _encoded(graph, encoder, _mirrored(graph, images, sides, encoder.unit))
    scores = _last_map(graph, model.head, maps).cut(0, model.head.outputs)
    if model.pixel_format.dtype == "float32":
        # Relu and MaxPool may drop a NaN, and leave a confident answer. This is 0, or else NaN.
        scores = scores + image_means(graph, images * 0.0)
    for _ in range(encoder.shrink):
        scores = _doubled(graph, scores)
    return graph("Slice", scores, [0, 0], sides, _SIDES)


def _mirrored(graph: Graph, images: Tensor, sides: Tensor | tuple[int, int], unit: int) -> Tensor:
    """Fill whole units. ONNX's Pad cannot repeat the edge as it mirrors, nor mirror twice."""
    for at, axis in enumerate(_SIDES):
        if isinstance(sides, Tensor):
            length = graph("Gather", sides, at)
            places = graph("Range", 0, (length + (unit - 1)) / unit * unit, 1)
            places = graph("Mod", places, length * 2)
            images = graph(
                "Gather", images, graph("Min", places, length * 2 - 1 - places), axis=axis
            )
        elif margin := -sides[at] % unit:
            places = np.pad(np.arange(sides[at]), (0, margin), "symmetric")
            images = graph("Gather", images, places, axis=axis)
    return images


def _doubled(graph: Graph, maps: Tensor) -> Tensor:
    how = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
    return graph("Resize", maps, "", [1.0, 1.0, 2.0, 2.0], **how)


def _encoded(graph: Graph, encoder: PyramidEncoder, images: Tensor) -> dict[str, Tensor]:
    """Give the encoder's maps, of working images that halve evenly."""
    for _ in range(encoder.shrink):
        images = pooled_squares(graph, images, 2)
    if encoder.band_axes is not None:
        images = graph("Conv", images, encoder.band_axes.T[:, :, None, None])
    levels = [images]
    while len(levels) <= encoder.depth:
        levels.append(pooled_squares(graph, levels[-1], 2))
    maps = {f"pixels{level}": own for level, own in enumerate(levels)}
    for bank in encoder.banks:
        maps[f"codes{bank.level + CELL_LEVELS}"] = _cell_roots(graph, bank, levels[bank.level])
    return maps


def _cell_roots(graph: Graph, bank: Bank, images: Tensor) -> Tensor:
    """Give the roots of the cells' sums, in the order of the bank's own maps."""
    side, stack = 1 << CELL_LEVELS, Stack((bank,))
    codes = stack_codes(graph, stack, images)
    means = graph("Concat", *(pooled_squares(graph, own, side) for own in codes), axis=1)
    orbit, member, sign = np.indices((len(bank.atoms), bank.members, bank.signs)).reshape(3, -1)
    means = graph("Gather", means, sign * stack.maps + member * stack.orbits + orbit, axis=1)
    return graph("Sqrt", means) * float(side)


def _last_map(graph: Graph, head: NetworkHead, inputs: dict[str, Tensor]) -> Tensor:
    """Give `NetworkHead.scores`."""
    maps = {
        name: inputs[name] * scale[None, :, None, None] + shift[None, :, None, None]
        for name, (scale, shift) in head.norms.items()
    }
    for layer in head.layers:
        source = maps[layer.source]
        if isinstance(layer, Convolution):
            weights, bias = (
                head.parameters[f"{layer.name}.{each}"] for each in ("weights", "bias")
            )
            reach = layer.side // 2
            if reach and layer.source in inputs:  # An input repeats its edges. Other maps end in 0.
                source, reach = graph("Pad", source, [0, 0, reach, reach] * 2, mode="edge"), 0
            made = graph("Conv", source, weights.transpose(3, 2, 0, 1), bias, pads=[reach] * 4)
            made = made + maps[layer.addend] if layer.addend else made
            maps[layer.name] = graph("Relu", made) if layer.rectified else made
        elif isinstance(layer, Halving):
            maps[layer.name] = pooled_squares(graph, source, 2, "MaxPool")
        else:
            maps[layer.name] = _doubled(graph, source)
    return maps[head.layers[-1].name]
