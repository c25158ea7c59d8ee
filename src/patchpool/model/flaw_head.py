"""From how unusual each cell is, and what it shows, to how much it looks like a flaw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from patchpool.features.descriptors import STRIDES
from patchpool.stored import ArrayPart, shaped

# All chosen on flaws made from the training images of the benchmarks' sets.
SEEN_AXES = 32  # Of each cell's point.
BLURS = (0.7, 1.0, 2.0)  # Of each grid's distances, in cells of the finest.
DISTANCE_WEIGHT = 1.0  # Beside the head's log odds, so that a flaw unlike any made one counts.
CENTRING = 0.5  # The share of an image's mean score that is taken off, since lots differ.
MAP_BLURS = (1.0, 3.0)  # The map is the mean of the scores with each.


@lru_cache(maxsize=64)
def spreading(cells: int, repeat: int, blur: float) -> np.ndarray:
    """The matrix (cells·repeat, cells) that repeats a line's values, and then blurs them."""
    steps = np.arange(cells * repeat)
    weights = np.exp(-np.square((steps[:, None] - steps) / max(blur, 0.01)) / 2)
    weights = (weights * (weights > 1e-6)).reshape(len(steps), cells, repeat).sum(axis=2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def spread_out(values: np.ndarray, repeat: int, blur: float) -> np.ndarray:
    """Apply `spreading` to both axes of a map."""
    return (
        spreading(len(values), repeat, blur) @ values @ spreading(values.shape[1], repeat, blur).T
    )


@lru_cache(maxsize=8)
def edge_nearness(rows: int, columns: int) -> np.ndarray:
    """How near each cell is to the top or bottom, and to either side: (rows, columns, 2)."""
    places = np.moveaxis(np.indices((rows, columns)), 0, 2)
    return np.exp(-np.minimum(places, np.subtract((rows, columns), 1) - places) / 2).astype(
        np.float32
    )


GRID_INPUTS = 2 + SEEN_AXES
INPUTS = len(STRIDES) * GRID_INPUTS + 2
BLURRED = slice(1, INPUTS - 2, GRID_INPUTS)


def head_inputs(
    points: Sequence[np.ndarray], distances: Sequence[np.ndarray], rows: int
) -> np.ndarray:
    """Describe each cell of the finest grid, which has so many `rows`: (cells, INPUTS).

    Each grid gives its distance, that blurred, and its point. The cell's place comes last.
    """
    inputs = np.empty((rows, len(points[0]) // rows, INPUTS), np.float32)
    for index, (own, distance, blur) in enumerate(zip(points, distances, BLURS, strict=True)):
        repeat, start = STRIDES[index] // STRIDES[0], index * GRID_INPUTS
        coarse = np.empty((len(own), GRID_INPUTS), np.float32)
        coarse[:, :2], coarse[:, 2:] = distance[:, None], own[:, :SEEN_AXES]
        blocks = inputs.reshape(rows // repeat, repeat, -1, repeat, INPUTS)
        blocks[..., start : start + GRID_INPUTS] = coarse.reshape(
            len(blocks), 1, -1, 1, GRID_INPUTS
        )
        inputs[..., start + 1] = spread_out(distance.reshape(len(blocks), -1), repeat, blur)
    inputs[..., -2:] = edge_nearness(*inputs.shape[:2])
    return inputs.reshape(-1, INPUTS)


@dataclass(frozen=True, eq=False)
class FlawHead(ArrayPart):
    """One hidden layer: `max(inputs @ hidden + offsets, 0) @ weights + bias`."""

    hidden: np.ndarray = shaped("inputs units", "float32")
    offsets: np.ndarray = shaped("units", "float32")
    weights: np.ndarray = shaped("units", "float32")
    bias: np.ndarray = shaped("1", "float32")

    def odds(self, inputs: np.ndarray) -> np.ndarray:
        """Give each cell's log odds of being flawed."""
        units = inputs @ self.hidden
        units += self.offsets
        return np.maximum(units, 0, out=units) @ self.weights + self.bias
