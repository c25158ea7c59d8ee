"""What every command that computes sets up first."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core import event

from patchpool import progress
from patchpool.cli.listeners import choose_listener
from patchpool.shards import Executor, open_executor


class _CompileNotice(event.Listener):
    """Explains the wait, once. Numba sends the event only when its cache lacks a kernel."""

    def __init__(self, listener: progress.Listener) -> None:
        self._listener = listener
        self._unsaid = iter(["Compiling for this machine. Later runs reuse the result."])

    def on_start(self, event: event.Event) -> None:
        for text in self._unsaid:
            self._listener.note(text)

    def on_end(self, event: event.Event) -> None:
        pass


@contextmanager
def session(resources: dict[str, Any], *, bars: bool = True) -> Iterator[Executor]:
    """Show progress on standard error, and yield an executor made from `resources`."""
    listener = choose_listener(bars=bars)
    with (
        progress.listening(listener),
        event.install_listener("numba:compile", _CompileNotice(listener)),
        open_executor(**resources) as executor,
    ):
        yield executor
