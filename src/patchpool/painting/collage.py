"""Crops that are cut up and pasted into each other, so that strokes are not learned by heart.

A stroke lies well inside one class, and the network could tell it by its surroundings alone. In a
collage the surroundings are another place's, and classes meet at edges, which strokes seldom show.
"""

from functools import cache

import numpy as np

from patchpool.datasets.legend import UNLABELLED
from patchpool.segmentation.crops import Crops

_PASTED = 0.5  # The share of pairs of crops.
_PIECES = (8, 16, 32)  # Typical widths, in pixels.
_STENCILS, _REDRAWS = 96, 4


@cache
def _stencils(side: int) -> np.ndarray:
    """Make smooth random shapes that each cover about half of a crop."""
    from scipy.ndimage import zoom

    rng, knots = np.random.default_rng(0), np.resize(side // np.array(_PIECES) + 2, _STENCILS)
    return np.array([zoom(rng.standard_normal((k, k)), side / k, order=1) > 0 for k in knots])


def _commonest(labels: np.ndarray) -> int:
    return int(np.bincount(labels[labels != UNLABELLED]).argmax())


class Collage(Crops):
    """Draws crops in pairs of different classes, and swaps pieces between some of the pairs."""

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        pixels, labels = super().draw(count, rng)
        for one in range(0, count - 1, 2):
            pair, other = slice(one, one + 2), slice(one + 1, one + 2)
            for _ in range(_REDRAWS):
                if _commonest(labels[one]) != _commonest(labels[other]):
                    break
                pixels[other], labels[other] = super().draw(1, rng)
            if rng.random() < _PASTED:
                stencil = _stencils(labels.shape[1])[rng.integers(_STENCILS)]
                pixels[pair] = np.where(stencil[..., None], pixels[pair], pixels[pair][::-1])
                labels[pair] = np.where(stencil, labels[pair], labels[pair][::-1])
        return pixels, labels
