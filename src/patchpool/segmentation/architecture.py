"""The layers of the segmenter's head."""

from patchpool.features.pyramid import PyramidEncoder
from patchpool.features.winograd import PATCH
from patchpool.network.layers import Convolution, Doubling, Halving, Layer
from patchpool.segmentation import settings
from patchpool.simd import LANES, padded

SCORES = "scores"


def plan_layers(encoder: PyramidEncoder, classes: int) -> tuple[Layer, ...]:
    """Gather context from fine levels to coarse ones, and then bring it back to each pixel.

    Going down, a level's units see its codes and the units or pixels of the level before. Going
    up, they see those of the level after. A pixel's own units are few, since they cost the most.
    """
    widths, depth, inputs = list(settings.WIDTHS), encoder.depth, encoder.extents
    widths[0] = widths[0] if 2 * classes <= LANES else widths[1]
    layers: list[Layer] = []

    def add(layer: Layer) -> str:
        layers.append(layer)
        return layer.name

    add(Convolution("down1", "pixels1", widths[1], PATCH))
    for level in range(2, depth + 1):
        coded, halved = None, add(Halving(f"halved{level}", f"down{level - 1}"))
        if (codes := f"codes{level}") in inputs:
            coded = add(Convolution(f"coded{level}", codes, widths[level], rectified=False))
        add(Convolution(f"down{level}", halved, widths[level], 3, coded))
    coarser = add(Convolution(f"up{depth}", f"down{depth}", widths[depth], 3))
    for level in reversed(range(depth)):
        own = widths[level]
        context = add(Convolution(f"context{level}", coarser, own, rectified=False))
        context = add(Doubling(f"doubled{level}", context))
        if level:
            joined = add(Convolution(f"joined{level}", f"down{level}", own, 1, context))
            coarser = add(Convolution(f"up{level}", joined, own, 3))
        else:
            coarser = add(Convolution("up0", "pixels0", own, 3, context))
    add(Convolution(SCORES, coarser, padded(classes), rectified=False))
    return tuple(layers)
