"""A fitted model: pixels → encoder → head → task."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from patchpool.features.dense import DenseEncoder
from patchpool.features.encoder import Encoder
from patchpool.features.pyramid import PyramidEncoder
from patchpool.images import PixelFormat
from patchpool.model.head import Head
from patchpool.model.memories import Rehearsal, Stream
from patchpool.model.network_head import NetworkHead
from patchpool.model.novelty import Novelty
from patchpool.model.one_class import OneClassHead
from patchpool.model.record import TrainingRecord
from patchpool.stats.thresholds import HeldOut
from patchpool.tasks import Task

E = TypeVar("E", bound=Encoder | DenseEncoder | PyramidEncoder)
H = TypeVar("H", bound=Head | OneClassHead | NetworkHead)


@dataclass(frozen=True, eq=False)
class Model(Generic[E, H]):
    """Everything in a model file. Make changed copies with `dataclasses.replace`.

    The encoder gives a row for each image or, if it is dense, for each place. The head scores those
    rows, and the task says what the scores mean. The other parts are optional.
    """

    encoder: E
    head: H
    task: Task
    record: TrainingRecord
    novelty: Novelty | None = None
    stream: Stream | None = None
    rehearsal: Rehearsal | None = None
    held_out: HeldOut | None = None
    held_out_by_runs: HeldOut | None = None  # Only if runs of files, or groups, did clearly worse.
    seen: np.ndarray | None = None  # See `remember`.

    @property
    def pixel_format(self) -> PixelFormat:
        """What images are brought to."""
        return self.encoder.pixel_format

    @property
    def atoms(self) -> int:
        """How many filters the model applies."""
        return self.encoder.atoms

    def measure(self, pixels: np.ndarray, detailed: bool = True) -> np.ndarray:
        """Give each image's novelty, its scores and, if `detailed`, any map and details."""
        head: Any = self.head
        encoded: Any = self.encoder(pixels)
        novelty = np.zeros(len(pixels))
        if detailed and self.novelty is not None:
            novelty = self.novelty.distances(encoded, *head.affine)
        measured = np.column_stack([novelty, head.scores(encoded)])
        measured = self.task.reviewed(measured, self.encoder.map_shape)
        return measured[:, : None if detailed else 1 + head.outputs]

    def describe(self) -> dict[str, Any]:
        """List what it takes, holds and answers, and how training went. `size` is height first."""
        pixels, recorded = self.pixel_format, self.record.to_json()
        del recorded["history"], recorded["warning_kinds"]
        return {
            **recorded,
            "kind": self.task.kind,
            "atoms": self.atoms,
            "size": [pixels.height, pixels.width],
            "bands": pixels.bands,
            "band_numbers": pixels.band_numbers and list(pixels.band_numbers),
            "own_size": pixels.frame and list(pixels.frame),
            "crop": pixels.crop and pixels.crop._asdict(),
            "ground_resolution": pixels.ground_resolution and list(pixels.ground_resolution),
            "dtype": pixels.dtype,
            **self.encoder.describe(),
            **self.head.describe(),
            **self.task.describe(),
        }


DenseModel = Model[DenseEncoder, OneClassHead]
