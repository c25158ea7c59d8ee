"""Long work in a thread of its own, which a page can watch and cancel."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from patchpool import progress
from patchpool.errors import PatchPoolError


class _CancelledError(Exception):
    """Unwinds the work."""


class Job(progress.Listener):
    """Runs `work` at once. It can be cancelled wherever the work reports progress.

    `status` has the `phase`: running, with a `stage` and its `share`; done, with the `result`;
    failed, with the `error`; or cancelled.
    """

    def __init__(self, work: Callable[[], dict[str, Any]]) -> None:
        self.status: dict[str, Any] = {"phase": "running", "stage": "Starting", "share": 0}
        self._cancelled = threading.Event()
        self.thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self.thread.start()

    def cancel(self) -> None:
        """Ask the work to stop."""
        self._cancelled.set()

    def _run(self, work: Callable[[], dict[str, Any]]) -> None:
        unexpected = "It failed unexpectedly. The terminal says why"
        status: dict[str, Any] = {"phase": "failed", "error": unexpected}
        try:
            with progress.listening(self):
                status = {"phase": "done", "result": work()}
        except _CancelledError:
            status = {"phase": "cancelled"}
        except PatchPoolError as error:
            status = {"phase": "failed", "error": str(error)}
        finally:
            self.status = status

    @contextmanager
    def task(self, label: str, total: float) -> Iterator[progress.Advance]:
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done
            if self._cancelled.is_set():
                raise _CancelledError
            done += amount
            self.status = {"phase": "running", "stage": label, "share": done / (total or 1)}

        advance(0)
        yield advance

    def warn(self, text: str) -> None:
        """The work's result has them."""
