"""The end of a page's work: training a model in the background, and writing it."""

import shlex
import threading
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

from patchpool import progress
from patchpool.labelling.job import Job
from patchpool.model.model import Model
from patchpool.model.storage import save_model

Values = dict[str, Any]


class Saver:
    """Saves the model that `train` gives with its figures. With no `output`, none is replaced."""

    def __init__(self, output: str | None, train: Callable[[], tuple[Model, Values]]) -> None:
        names = (f"model{f'-{number}' * (number > 1)}.safetensors" for number in count(1))
        self.output = output or next(name for name in names if not Path(name).exists())
        self.finished, self.saved = threading.Event(), False
        self.job: Job | None = None
        self._train, self._starting = train, threading.Lock()

    @property
    def status(self) -> Values | None:
        """That of the last job."""
        return self.job.status if self.job else None

    def start(self) -> None:
        """Start the `job` of training a model and writing it, unless that is under way."""
        with self._starting:
            if self.job is None or self.job.status["phase"] != "running":
                self.job = Job(self._save)

    def cancel(self) -> None:
        """Ask any job to stop."""
        if self.job:
            self.job.cancel()

    def _save(self) -> Values:
        model, result = self._train()
        with progress.task("Saving", 1):  # The last chance to cancel
            save_model(model, self.output)
        self.saved, path = True, str(Path(self.output).absolute())
        return result | {"path": path, "command": f"patchpool predict {shlex.quote(path)} IMAGES"}
