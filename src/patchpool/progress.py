"""Progress and remarks from long work. Silent unless a caller installs a listener."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Advance = Callable[[float], None]


class Listener:
    """Receives progress. This base ignores it; the command line draws it."""

    @contextmanager
    def task(self, label: str, total: float) -> Iterator[Advance]:
        """Span one piece of work, yielding a function that takes each amount done."""
        yield lambda amount: None

    def note(self, text: str) -> None:
        """Take one line for the user."""


_SILENT = Listener()
_listener: ContextVar[Listener] = ContextVar("patchpool_listener", default=_SILENT)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send the progress of work started in this block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def task(label: str | None, total: float) -> Iterator[Advance]:
    """Report a piece of work of size `total`. One with no label is not shown."""
    listener = _listener.get() if label else _SILENT
    with listener.task(label or "", total) as advance:
        yield advance


def note(text: str) -> None:
    """Tell the user something in one line."""
    _listener.get().note(text)
