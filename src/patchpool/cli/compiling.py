"""A notice when Numba has to compile."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from numba.core import event


class _Notice(event.Listener):
    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note
        self._said = False

    def on_start(self, event: event.Event) -> None:
        if not self._said:  # Numba's compiler lock keeps threads apart here.
            self._said = True
            self._note("Compiling for this machine, which takes a moment and is then cached.")

    def on_end(self, event: event.Event) -> None:
        pass


def announcing_compilation(note: Callable[[str], None]) -> AbstractContextManager[Any]:
    """Call `note` once if a kernel is missing from the cache within the block."""
    return event.install_listener("numba:compile", _Notice(note))
