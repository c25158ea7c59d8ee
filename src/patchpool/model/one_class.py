"""The one-class head: distances from good cells, and networks that judge what those show."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from patchpool.features.alignment import turned, undoing
from patchpool.features.dense import Cells, DenseEncoder
from patchpool.features.descriptors import STRIDES
from patchpool.model.flaw_head import (
    BLURRED,
    CENTRING,
    DISTANCE_WEIGHT,
    INPUTS,
    MAP_BLURS,
    SEEN_AXES,
    FlawHead,
    head_inputs,
    spread_out,
)
from patchpool.model.mixture import Mixture
from patchpool.stored import Arrays, Stored, numbered, require


@dataclass(frozen=True, eq=False)
class OneClassHead:
    """A mixture for each grid, and one or two `networks`.

    The first network learned from painted flaws. Any second learned from real ones, and only ever
    adds to a score.
    """

    kind: ClassVar[str] = "one-class"
    seen_as: ClassVar[str] = "detector.seen"
    outputs: ClassVar[int] = 1
    mixtures: tuple[Mixture, ...]
    networks: tuple[FlawHead, ...] = ()

    def inputs(self, points: list[np.ndarray], rows: int) -> np.ndarray:
        """Give what the networks read, if the finest grid has so many `rows`."""
        distances = [each.distances(own) for each, own in zip(self.mixtures, points, strict=True)]
        return head_inputs(points, distances, rows)

    def cell_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Score every cell. An image's score is the highest."""
        scores = np.float32(DISTANCE_WEIGHT) * inputs[:, BLURRED].mean(axis=1)
        scores += self.networks[0].odds(inputs)
        scores -= np.float32(CENTRING) * scores.mean()
        return scores + sum(network.odds(inputs).clip(0) for network in self.networks[1:])

    def scores(self, encoded: Iterable[Cells]) -> np.ndarray:
        """Give a row for each image: its score, then its flattened map."""
        rows = []
        for points, grid, pose in encoded:
            cells = self.cell_scores(self.inputs(points, grid[0])).reshape(grid)
            heat = np.mean([spread_out(cells, 1, blur) for blur in MAP_BLURS], axis=0)
            heat = heat if pose is None else turned(heat[..., None], undoing(pose, STRIDES[0]))
            rows.append(np.r_[cells.max(), heat.ravel()])
        return np.array(rows)

    def describe(self) -> dict[str, Any]:
        """Give its part of what `inspect --json` prints."""
        return {"features": INPUTS}

    def stored(self) -> Stored:
        """Give its part of the file."""
        arrays = numbered("mixtures", self.mixtures) | numbered("heads", self.networks)
        return Stored({"heads": len(self.networks)}, arrays)

    @classmethod
    def load(cls, record: dict[str, Any], arrays: Arrays, encoder: DenseEncoder) -> Self:
        """Undo `stored`, or raise ValueError."""
        mixtures = []
        for at, (stride, projection) in enumerate(zip(STRIDES, encoder.projections, strict=True)):
            axes, cells = projection.axes.shape[1], encoder.pixel_format.area // stride**2
            sizes = {"cells": cells, "coordinates": axes + 2, "entries": axes * (axes + 1) // 2}
            mixtures.append(own := Mixture.load(f"mixtures.{at}", arrays, **sizes))
            require(axes >= SEEN_AXES and not axes % 4, "mixtures")
            require(len(own.centres) and (own.spread > 0).all(), "mixtures")
        require(record["heads"] in (1, 2), "heads")
        networks = (
            FlawHead.load(f"heads.{n}", arrays, inputs=INPUTS) for n in range(record["heads"])
        )
        return cls(tuple(mixtures), tuple(networks))
