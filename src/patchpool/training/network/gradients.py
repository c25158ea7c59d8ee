"""Back-propagation through a list of layers."""

from collections.abc import Sequence

import numpy as np

from patchpool.network import kernels
from patchpool.network.layers import NO_FLOOR, NO_MAP, Convolution, Halving, Layer, Maps, unbordered
from patchpool.stored import Arrays


def reversed_filters(layers: Sequence[Layer], parameters: Arrays) -> Arrays:
    """Give the filters that take slopes back through each layer whose source is not an input."""
    made = {layer.name for layer in layers}
    return {
        layer.name: parameters[f"{layer.name}.weights"][::-1, ::-1].swapaxes(2, 3).copy()
        for layer in layers
        if isinstance(layer, Convolution) and layer.source in made
    }


def backward(
    layers: Sequence[Layer], filters: Arrays, maps: Maps, slopes: np.ndarray, gradient: Arrays
) -> None:
    """Add to the parameters' `gradient`, given the `slopes` of the last of the `maps`.

    `filters` are the `reversed_filters`. A map that is an addend must have no other use.
    """
    known = {layers[-1].name: slopes}
    for layer in reversed(layers):
        own, source, adds = known[layer.name], maps[layer.source], layer.source in known
        if isinstance(layer, Convolution):
            values = maps[layer.name] if layer.rectified else NO_MAP
            kernels.gate(own, values, gradient[f"{layer.name}.bias"])
            kernels.add_weight_gradient(source, own, gradient[f"{layer.name}.weights"])
            if layer.addend:
                known[layer.addend] = own
            if layer.name not in filters:
                continue
        if not adds:
            known[layer.source] = maps.make(f"{layer.source} slopes", *unbordered(source).shape)
        out = known[layer.source]
        if isinstance(layer, Convolution):
            bias = np.zeros(out.shape[3], np.float32)
            kernels.convolve(own, filters[layer.name], bias, out if adds else NO_MAP, NO_FLOOR, out)
        elif isinstance(layer, Halving):
            kernels.halve_back(own, maps[layer.name], source, adds, out)
        else:
            kernels.double_back(own, adds, out)
