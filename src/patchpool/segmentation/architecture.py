"""The layers of the segmenter's head."""

from patchpool.features.pyramid import PyramidEncoder
from patchpool.features.winograd import PATCH
from patchpool.network.layers import Convolution, Doubling, Halving, Layer
from patchpool.segmentation import settings
from patchpool.simd import LANES, padded

SCORES = "scores"


def plan_layers(encoder: PyramidEncoder, classes: int) -> tuple[Layer, ...]:
    """Gather context from fine levels to coarse ones, and then bring it back to each pixel.

    Going down, a level's units see its patches, its codes and the units of the level before. Going
    up, they see those of the level after. A pixel's own units are few, since they cost the most.
    """
    width, depth, inputs = settings.WIDTH, encoder.depth, encoder.extents
    fine = settings.FINE_WIDTH if 2 * classes <= LANES else width
    layers: list[Layer] = []

    def add(layer: Layer) -> str:
        layers.append(layer)
        return layer.name

    for level in range(1, depth + 1):
        total = None
        if level > 1:
            halved = add(Halving(f"halved{level}", f"down{level - 1}"))
            total = add(Convolution(f"finer{level}", halved, width, 3, rectified=False))
        if (codes := f"codes{level}") in inputs:
            total = add(Convolution(f"coded{level}", codes, width, 1, total, rectified=False))
        add(Convolution(f"down{level}", f"pixels{level}", width, PATCH, total))
    coarser = add(Convolution(f"up{depth}", f"down{depth}", width, 3))
    for level in reversed(range(depth)):
        own = width if level else fine
        context = add(Convolution(f"context{level}", coarser, own, rectified=False))
        context = add(Doubling(f"doubled{level}", context))
        if level:
            joined = add(Convolution(f"joined{level}", f"down{level}", own, 1, context))
            coarser = add(Convolution(f"up{level}", joined, own, 3))
        else:
            coarser = add(Convolution("up0", "pixels0", own, 3, context))
    add(Convolution(SCORES, coarser, padded(classes), rectified=False))
    return tuple(layers)
