"""A fitted anomaly detector: pixels → cells → distances from good cells → a map of flaws."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from patchpool.errors import OptionError
from patchpool.features.alignment import find_pose, turned, undoing
from patchpool.features.bank import Bank
from patchpool.features.descriptors import STRIDES, describe_cells
from patchpool.images import PixelFormat
from patchpool.model.flaw_head import (
    BLURRED,
    CENTRING,
    DISTANCE_WEIGHT,
    MAP_BLURS,
    FlawHead,
    head_inputs,
    spread_out,
)
from patchpool.model.held_out import HeldOut
from patchpool.model.mixture import Mixture, project
from patchpool.model.record import TrainingRecord
from patchpool.model.task import Detection


@dataclass(frozen=True, eq=False)
class Detector:
    """Everything in a detector's file. Make changed copies with `dataclasses.replace`.

    With a `level`, each image is first brightened or dimmed to that mean. If it `turns`, each is
    turned so that its part lies as the training images' did. The first of the `heads` learned from
    made flaws. Any second learned from real ones, and only ever adds to a score.
    """

    pixel_format: PixelFormat
    banks: tuple[Bank, ...]
    mixtures: tuple[Mixture, ...]
    heads: tuple[FlawHead, ...]
    turns: bool
    task: Detection
    record: TrainingRecord
    level: float | None = None
    band_axes: np.ndarray | None = None
    held_out: HeldOut | None = None
    seen: np.ndarray | None = None

    @property
    def atoms(self) -> int:
        """How many filters it applies."""
        return sum(len(bank.atoms) for bank in self.banks)

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of its map."""
        return self.pixel_format.height // STRIDES[0], self.pixel_format.width // STRIDES[0]

    def classification(self, option: str) -> NoReturn:
        """Refuse an `option` that only a classifier takes."""
        raise OptionError(f"`{option}` does not apply to an anomaly detector")

    def upright(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Give one loaded image as the banks see it, and the pose that it was turned by."""
        image = self.pixel_format.to_working(pixels[None])[0]
        if self.level is not None:
            image *= np.float32(self.level / max(image.mean(), 1))
        image = image if self.band_axes is None else image @ self.band_axes
        pose = find_pose(image) if self.turns else None
        return image if pose is None else turned(image, pose), pose

    def points(self, image: np.ndarray) -> list[np.ndarray]:
        """Give each grid's points for an upright image."""
        described = zip(describe_cells(self.banks, image), self.mixtures, strict=True)
        return [project(values, mixture.mean, mixture.axes) for values, mixture in described]

    def inputs(self, points: list[np.ndarray]) -> np.ndarray:
        """Give what the heads read."""
        distances = [each.distances(own) for each, own in zip(self.mixtures, points, strict=True)]
        return head_inputs(points, distances, self.grid[0])

    def cell_scores(self, inputs: np.ndarray) -> np.ndarray:
        """Score every cell. An image's score is the highest."""
        scores = self.heads[0].odds(inputs) + np.float32(DISTANCE_WEIGHT) * inputs[:, BLURRED].mean(
            axis=1
        )
        scores -= np.float32(CENTRING) * scores.mean()
        return scores + sum(head.odds(inputs).clip(0) for head in self.heads[1:])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """Give a row for each loaded image: its score, then its flattened map."""
        rows = np.empty((len(pixels), 1 + self.grid[0] * self.grid[1]), np.float32)
        for row, loaded in zip(rows, pixels, strict=True):
            image, pose = self.upright(loaded)
            cells = self.cell_scores(self.inputs(self.points(image))).reshape(self.grid)
            heat = np.mean([spread_out(cells, 1, blur) for blur in MAP_BLURS], axis=0)
            heat = heat if pose is None else turned(heat[..., None], undoing(pose, STRIDES[0]))
            row[0], row[1:] = cells.max(), heat.ravel()
        return rows
