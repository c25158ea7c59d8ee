"""From how unusual each cell is, and what it shows, to how much it looks like a flaw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from patchpool.features.descriptors import STRIDES
from patchpool.features.spreading import spread_out
from patchpool.model.places import PLACE_GRIDS
from patchpool.stored import ArrayPart, shaped

SEEN_AXES = 32  # Of each cell's point.
BLURS = (0.7, 1.0, 2.0)  # Of each grid's distances, in cells of the finest.
_BLOCK = 256  # Cells whose hidden units fit in the cache.
SURROUND_BLUR = 1.2  # Of the finest grid's points. A faint crack shows in their local mean.


@lru_cache(maxsize=8)
def edge_nearness(rows: int, columns: int) -> np.ndarray:
    """How near each cell is to the top or bottom, and to either side: (rows, columns, 2)."""
    places = np.moveaxis(np.indices((rows, columns)), 0, 2)
    return np.exp(-np.minimum(places, np.subtract((rows, columns), 1) - places) / 2).astype(
        np.float32
    )


GRIDS_OF_DISTANCES = (*range(len(STRIDES)), *PLACE_GRIDS)  # The mixtures', then the places'.
_GRID_INPUTS = 2 + SEEN_AXES
_FIRST_PLACE = len(STRIDES) * _GRID_INPUTS + 2
# The column of each distance. The next column has it blurred.
_STARTS = np.r_[
    _GRID_INPUTS * np.arange(len(STRIDES)), _FIRST_PLACE + 2 * np.arange(len(PLACE_GRIDS))
]
DISTANCES, BLURRED = np.c_[_STARTS, _STARTS + 1].ravel(), _STARTS + 1


def cell_inputs(distances: int) -> int:
    """How many values describe a cell that has so many distances."""
    places = distances - len(STRIDES)
    return _FIRST_PLACE + 2 * places + SEEN_AXES * bool(places)


def gather_evidence(
    points: Sequence[np.ndarray], distances: Sequence[np.ndarray], rows: int
) -> np.ndarray:
    """Describe each cell of the finest grid, which has so many `rows`: (cells, inputs).

    Each grid gives its mixture's distance, that blurred, and its point. Then come the cell's
    nearness to the edges, its distances from its place's prototypes, and the mean point around it.
    A detector from before format 4 has neither of the last two.
    """
    inputs = np.empty((rows, len(points[0]) // rows, cell_inputs(len(distances))), np.float32)
    for at, (distance, start, grid) in enumerate(
        zip(distances, _STARTS, GRIDS_OF_DISTANCES, strict=False)
    ):
        repeat, width = STRIDES[grid] // STRIDES[0], _GRID_INPUTS if at < len(points) else 2
        coarse = np.empty((len(distance), width), np.float32)
        coarse[:, :2], coarse[:, 2:] = distance[:, None], points[grid][:, : width - 2]
        blocks = inputs.reshape(rows // repeat, repeat, -1, repeat, inputs.shape[2])
        blocks[..., start : start + width] = coarse.reshape(len(blocks), 1, -1, 1, width)
        inputs[..., start + 1] = spread_out(distance.reshape(len(blocks), -1), repeat, BLURS[grid])
    inputs[..., _FIRST_PLACE - 2 : _FIRST_PLACE] = edge_nearness(*inputs.shape[:2])
    if len(distances) > len(points):
        finest = points[0][:, :SEEN_AXES].reshape(rows, -1, SEEN_AXES)
        inputs[..., -SEEN_AXES:] = spread_out(finest, 1, SURROUND_BLUR)
    return inputs.reshape(-1, inputs.shape[2])


@dataclass(frozen=True, eq=False)
class FlawHead(ArrayPart):
    """One hidden layer: `max(inputs @ hidden + offsets, 0) @ weights + bias`."""

    hidden: np.ndarray = shaped("inputs units", "float32")
    offsets: np.ndarray = shaped("units", "float32")
    weights: np.ndarray = shaped("units", "float32")
    bias: np.ndarray = shaped("1", "float32")

    def odds(self, evidence: np.ndarray) -> np.ndarray:
        """Give each cell's log odds of being flawed."""
        odds = np.empty(len(evidence), np.float32)
        for start in range(0, len(evidence), _BLOCK):
            units = evidence[start : start + _BLOCK] @ self.hidden
            # `max(x + b, 0)` is `max(x, -b) + b`, which saves a pass over the units.
            odds[start : start + _BLOCK] = (
                np.maximum(units, -self.offsets, out=units) @ self.weights
            )
        return odds + (self.bias + self.offsets @ self.weights)
