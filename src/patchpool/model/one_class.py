"""The one-class head: distances from good cells, and networks that judge what those show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from patchpool.features.alignment import centred_places, turned, undoing
from patchpool.features.dense import Cells, DenseEncoder
from patchpool.features.descriptors import STRIDES
from patchpool.features.geometry import halve, image_levels
from patchpool.features.spreading import spread_out
from patchpool.model.flaw_head import (
    DISTANCES,
    GRIDS_OF_DISTANCES,
    SEEN_AXES,
    FlawHead,
    cell_inputs,
    gather_evidence,
)
from patchpool.model.frame_check import LEAST_MEAN, PROFILE_LEVEL, FrameCheck, appearance
from patchpool.model.mixture import Mixture
from patchpool.model.places import PLACE_GRIDS, Places
from patchpool.stored import Arrays, Stored, numbered, prefixed, require, under
from patchpool.tasks.anomalies.findings import REASONS, UNFAMILIAR_SCORE

MAP_BLURS = (1.0, 3.0)  # The map is the mean of the scores with each.
GROUND_LEVEL, GROUND_BLUR = 2, 3.0  # One halving short of the cells; in that level's pixels.


@dataclass(frozen=True)
class Scoring:
    """How distances and odds become a cell's score.

    Attributes
    ----------
    weights
        Of each distance, and then of it blurred. They are added to the network's log odds, so that
        a flaw unlike any painted one counts.
    drift
        Lots differ, so each distance loses its mean over the image, up to so many spreads.
        Without the limit, an image that is wrong all over would look right.
    centring
        The share of their mean that the scores lose. Only files before format 4 have any.
    ground_gain
        What `ground_detail` counts for, in the corners that a turned view leaves out.
    least_odds
        The least that the network counts for, so that it cannot overrule great distances.
    floor
        The least score in the map, where very plain cells would blur into a flaw and hide it.
    """

    weights: tuple[float, ...]
    drift: float
    centring: float = 0.0
    ground_gain: float = 0.0
    least_odds: float = -1e30
    floor: float = -1e30


def out_of_view(pose: np.ndarray, grid: tuple[int, int], shape: tuple[int, ...]) -> np.ndarray:
    """Mark the cells of a frame's map that lie off the turned view's `grid`."""
    back = undoing(pose, STRIDES[0])
    places = back[:, :2] @ centred_places(shape[0], shape[1], 1) + back[:, 2:]
    return (np.abs(places).T - np.subtract(grid, 1) / 2).max(axis=1).reshape(shape) >= 0


def ground_detail(frame: np.ndarray) -> np.ndarray:
    """Say how far each cell stands out from its surroundings, as a share of the brightness."""
    small = image_levels(frame[None], None, GROUND_LEVEL)[-1][0]
    apart = sum(
        np.abs(band - spread_out(band, 1, GROUND_BLUR)) for band in small.transpose(2, 0, 1)
    )
    return halve(np.asarray(apart)[None, ..., None])[0, ..., 0] / (abs(small.mean()) + LEAST_MEAN)


@dataclass(frozen=True, eq=False)
class OneClassHead:
    """A mixture for each grid, prototypes for each place, and one or two `networks`.

    The first network learned from painted flaws. Any second learned from real ones, and only ever
    adds to a score. Files before format 4 have no `places`, and no `frame_check`.
    """

    kind: ClassVar[str] = "one-class"
    seen_as: ClassVar[str] = "detector.seen"
    outputs: ClassVar[int] = 1
    mixtures: tuple[Mixture, ...]
    places: tuple[Places, ...]
    scoring: Scoring
    networks: tuple[FlawHead, ...] = ()
    frame_check: FrameCheck | None = None

    @cached_property
    def direct(self) -> np.ndarray:
        """The scoring's weights, as one for each of a cell's inputs."""
        weights = np.zeros(cell_inputs(len(self.mixtures) + len(self.places)), np.float32)
        weights[DISTANCES[: len(self.scoring.weights)]] = self.scoring.weights
        return weights

    def distances(self, points: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Give one image's distances from each mixture, and then from each grid's places."""
        parts: tuple[Mixture | Places, ...] = (*self.mixtures, *self.places)
        return [
            own.distances(points[at]) for own, at in zip(parts, GRIDS_OF_DISTANCES, strict=False)
        ]

    def evidence(
        self, points: Sequence[np.ndarray], rows: int, distances: Sequence[np.ndarray] = ()
    ) -> np.ndarray:
        """Give what the networks read, if the finest grid has so many `rows`."""
        drift, distances = self.scoring.drift, distances or self.distances(points)
        centred = [each - min(max(float(each.mean()), -drift), drift) for each in distances]
        return gather_evidence(points, centred, rows)

    def cell_scores(self, evidence: np.ndarray) -> np.ndarray:
        """Score every cell. An image's score is the highest."""
        scores = (
            self.networks[0].odds(evidence).clip(self.scoring.least_odds) + evidence @ self.direct
        )
        scores -= self.scoring.centring * scores.mean()
        return scores + sum(network.odds(evidence).clip(0) for network in self.networks[1:])

    def _in_frame(self, cells: np.ndarray, pose: np.ndarray, frame: np.ndarray) -> np.ndarray:
        """Turn scores back. What the view left out is plain ground, so any mark there counts."""
        ground = cells.mean() + self.scoring.ground_gain * ground_detail(frame)
        back = turned(cells[..., None], undoing(pose, STRIDES[0]), ground.shape)[..., 0]
        back.flat[back.argmax()] = cells.max()  # Sampling lowers a peak.
        unseen = out_of_view(pose, (len(cells), cells.shape[1]), ground.shape)
        unseen.flat[back.argmax()] = False
        return np.where(unseen, ground, back)

    def scores(self, encoded: Iterable[Cells]) -> np.ndarray:
        """Give a row for each image: its score, map, cells' scores and reason's number."""
        rows = []
        for points, grid, pose, frame, ignored in encoded:
            cells = self.cell_scores(self.evidence(points, grid[0])).reshape(grid)
            cells = cells if pose is None else self._in_frame(cells, pose, frame)
            cells = cells if ignored is None else np.where(ignored, cells.min(), cells)
            raised = cells.clip(self.scoring.floor)
            heat = sum(spread_out(raised, 1, blur) for blur in MAP_BLURS) / len(MAP_BLURS)
            check = self.frame_check
            reason = REASONS.index(check and check.fault(check.measures(*appearance(frame))))
            score = UNFAMILIAR_SCORE if reason else cells.max()
            rows.append(np.r_[score, np.ravel(heat), cells.ravel(), reason])
        return np.array(rows)

    def describe(self) -> dict[str, Any]:
        """Give its part of what `inspect --json` prints."""
        return {"features": len(self.networks[0].hidden), "checks_frames": bool(self.frame_check)}

    def stored(self) -> Stored:
        """Give its part of the file."""
        arrays = numbered("mixtures", self.mixtures) | numbered("heads", self.networks)
        arrays |= numbered("places", self.places) | prefixed("frame_check", self.frame_check)
        return Stored({"heads": len(self.networks), "scoring": vars(self.scoring)}, arrays)

    @classmethod
    def load(cls, record: dict[str, Any], arrays: Arrays, encoder: DenseEncoder) -> Self:
        """Undo `stored`, or raise ValueError."""
        area, mixtures = encoder.grid[0] * encoder.grid[1] * STRIDES[0] ** 2, []
        for at, (stride, projection) in enumerate(zip(STRIDES, encoder.projections, strict=True)):
            axes, cells = projection.axes.shape[1], area // stride**2
            sizes = {"cells": cells, "coordinates": axes + 2, "entries": axes * (axes + 1) // 2}
            mixtures.append(own := Mixture.load(f"mixtures.{at}", arrays, **sizes))
            require(axes >= SEEN_AXES and not axes % 4, "mixtures")
            require(len(own.centres) and (own.spread > 0).all(), "mixtures")
        places = tuple(
            Places.load(f"places.{at}", arrays, cells=area // STRIDES[grid] ** 2, axes=SEEN_AXES)
            for at, grid in enumerate(PLACE_GRIDS if under("places.0", arrays) else ())
        )
        require(all(own.prototypes.size and (own.spread > 0).all() for own in places), "places")
        scoring, count = msgspec.convert(record["scoring"], Scoring), len(mixtures) + len(places)
        finite = np.isfinite(np.hstack(list(vars(scoring).values()))).all()
        require(finite and len(scoring.weights) == 2 * count, "scoring")
        require(record["heads"] in (1, 2), "heads")
        networks = (
            FlawHead.load(f"heads.{n}", arrays, inputs=cell_inputs(count))
            for n in range(record["heads"])
        )
        size = encoder.pixel_format
        sides = {"rows": size.height >> PROFILE_LEVEL, "columns": size.width >> PROFILE_LEVEL}
        check = FrameCheck.load_any("frame_check", arrays, **sides)
        return cls(tuple(mixtures), places, scoring, tuple(networks), check)
