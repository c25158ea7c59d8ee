"""Predicting every tile of a scene."""

from collections.abc import Sequence
from dataclasses import replace
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from patchpool import progress
from patchpool.images.bands import choose_bands
from patchpool.images.collection import ArrayImages
from patchpool.messages import naming
from patchpool.model.model import Model
from patchpool.model.prediction import predict
from patchpool.scenes.scene import Piece, Scene
from patchpool.scenes.tiling import Tiling
from patchpool.shards import Executor
from patchpool.tasks.task import UNKNOWN, Predictions, Task

_PIECE_BYTES = 2**25
_BATCH_BYTES = 2**25
_TILES_PER_THREAD = 1024


class Status(IntEnum):
    """What became of a tile."""

    OK = 0
    UNKNOWN = 1  # Under the least confidence
    NO_DATA = 2
    REFUSED = 3  # On another scale than the training images


class Answers:
    """Arrays of (rows, columns) of tiles.

    `values` has a last axis, of the values that the task names in `columns`.
    `refusal` says why the first refused tile was refused.
    """

    def __init__(self, task: Task, shape: tuple[int, int]) -> None:
        none = np.zeros((0, len(task.names)))
        blank = Predictions(none, *task.answer(none), none[:, 0], {}, none, [], none)
        self.task, self.columns = task, task.tile_values(blank)[1]
        self.status = np.full(shape, Status.NO_DATA, np.uint8)
        self.classes = np.zeros(shape, np.int16)
        dtype = np.result_type(*self.columns.values())
        self.values = np.full((*shape, len(self.columns)), np.nan, dtype)
        self.unfamiliar = np.zeros(shape, bool)
        self.refusal = ""

    def count(self, status: Status) -> int:
        """Count the tiles of one status."""
        return int(np.count_nonzero(self.status == status))

    def record(self, rows: np.ndarray, columns: np.ndarray, predicted: Predictions) -> None:
        """Keep the predictions for some tiles."""
        places = rows, columns
        self.status[places], self.unfamiliar[places] = Status.OK, predicted.unfamiliar
        self.classes[places], values = self.task.tile_values(predicted)
        self.values[places] = np.column_stack(list(values.values()))
        if (unknown := np.flatnonzero(predicted.decisions == UNKNOWN)).size:
            self.status[rows[unknown], columns[unknown]] = Status.UNKNOWN
        if failed := list(predicted.failures):
            places = rows[failed], columns[failed]
            self.status[places], self.unfamiliar[places] = Status.REFUSED, False
            self.values[places] = np.nan
            self.refusal = self.refusal or predicted.failures[failed[0]].partition(": ")[2]


def answer_tiles(
    model: Model,
    scene: Scene,
    name: str,
    tiling: Tiling,
    executor: Executor,
    min_confidence: float,
    input_range: Sequence[float] | None,
) -> Answers:
    """Predict the tiles that have data, holding one piece of the scene at a time."""
    answers, pixel_format = Answers(model.task, tiling.shape), model.pixel_format
    fitting = _BATCH_BYTES // (tiling.tile[0] * tiling.tile[1] * scene.pixel_bytes)
    step = min(max(fitting, 1), _TILES_PER_THREAD * executor.threads)
    with progress.task("Scanning", answers.status.size) as advance:
        for (rows, columns), window in tiling.pieces(
            scene.block, _PIECE_BYTES // scene.pixel_bytes
        ):
            with naming(name):
                piece = scene.read(window)
                # The wrong bands would fail every tile, so say it at once.
                choose_bands(
                    piece.pixels[None, :1, :1], pixel_format.input_bands, pixel_format.band_numbers
                )
            own = replace(tiling, scene=(len(piece.pixels), piece.pixels.shape[1]))
            usable = _have_data(piece, own)
            chosen = np.flatnonzero(usable)
            advance(usable.size - len(chosen))
            for start in range(0, len(chosen), step):
                down, across = np.divmod(chosen[start : start + step], usable.shape[1])
                with progress.listening(progress.Listener()):  # One bar, not one for each batch
                    predicted = predict(
                        model,
                        ArrayImages(_tiles(piece, own, down, across)).in_range(input_range),
                        executor,
                        min_confidence=min_confidence,
                    )
                answers.record(rows.start + down, columns.start + across, predicted)
                advance(len(down))
            del piece  # Before the next is read
    return answers


def _tiles(piece: Piece, tiling: Tiling, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Copy some of a piece's tiles, as (tiles, height, width, bands)."""
    windows = sliding_window_view(piece.pixels, (*tiling.tile, piece.pixels.shape[2]))
    return windows[tiling.starts(0, rows), tiling.starts(1, columns), 0]


def _have_data(piece: Piece, tiling: Tiling) -> np.ndarray:
    """Mark the tiles, (rows, columns), in which no pixel is missing."""
    missing = piece.missing
    for axis in (0, 1):
        windows = sliding_window_view(missing, tiling.tile[axis], axis).swapaxes(0, axis)
        parts = [windows[:: tiling.stride[axis]], *[windows[-1:]] * bool(tiling.remainder(axis))]
        missing = np.concatenate([part.max(axis=-1) for part in parts]).swapaxes(0, axis)
    return ~missing
