"""A fitted model: pixels → cells → chosen regions → batch norm → linear head."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from patchpool.errors import OptionError
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import Extractor, Features
from patchpool.images import PixelFormat
from patchpool.model.head import Head
from patchpool.model.held_out import HeldOut
from patchpool.model.novelty import Novelty
from patchpool.model.record import TrainingRecord
from patchpool.model.rehearsal import Rehearsal
from patchpool.model.stream import Stream
from patchpool.model.task import Classification, Task


@dataclass(frozen=True, eq=False)
class Model:
    """Everything in a model file. Make changed copies with `dataclasses.replace`."""

    pixel_format: PixelFormat
    extractor: Extractor
    features: Features
    head: Head
    task: Task
    record: TrainingRecord
    novelty: Novelty | None = None
    stream: Stream | None = None
    rehearsal: Rehearsal | None = None
    held_out: HeldOut | None = None
    held_out_by_runs: HeldOut | None = None  # Only if runs of files did clearly worse.
    seen: np.ndarray | None = None  # See `patchpool.model.seen`.

    @property
    def atoms(self) -> int:
        """How many filters the model applies."""
        return self.extractor.atoms

    @cached_property
    def encoder(self) -> Encoder:
        """Turns loaded pixels into the features that the head reads."""
        return Encoder(self.pixel_format, self.extractor, self.features)

    def classification(self, option: str) -> Classification:
        """Give a classifier's task, or refuse an `option` that only a classifier takes."""
        if not isinstance(self.task, Classification):
            raise OptionError(f"`{option}` does not apply to a regressor")
        return self.task
