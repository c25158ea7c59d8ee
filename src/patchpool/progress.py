"""Progress and remarks from long work. Only warnings are heard without a listener."""

import inspect
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

_PACKAGE = f"{Path(__file__).parent}{os.sep}"

Advance = Callable[[float], None]


class Caution(str):
    """A warning's text, with a `kind` by which the code knows it."""

    kind: str

    def __new__(cls, text: str, kind: str = "other") -> "Caution":
        caution = super().__new__(cls, text)
        caution.kind = getattr(text, "kind", kind)
        return caution


class Listener:
    """Receives progress. This base passes on only warnings; the command line draws it all."""

    @contextmanager
    def task(self, label: str, total: float) -> Iterator[Advance]:
        """Span one piece of work, yielding a function that takes each amount done."""
        yield lambda amount: None

    def note(self, text: str) -> None:
        """Take one line for the user."""

    def warn(self, text: str) -> None:
        """Take a line that the user must see. Python's warning names the caller's own code."""
        files = [
            frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe())
        ]
        depth = next((at for at, name in enumerate(files) if not name.startswith(_PACKAGE)), 0)
        warnings.warn(text, stacklevel=depth + 1)


class _Recorder(Listener):
    def __init__(self, audience: Listener) -> None:
        self.audience, self.warnings = audience, list[Caution]()

    def task(self, label: str, total: float) -> Any:
        return self.audience.task(label, total)

    def note(self, text: str) -> None:
        self.audience.note(text)

    def warn(self, text: str) -> None:
        self.warnings.append(Caution(text))
        self.audience.warn(text)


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
def recording_warnings() -> Iterator[list[Caution]]:
    """Yield a list that gains every warning given in this block. They are still passed on."""
    with listening(recorder := _Recorder(_listener.get())):
        yield recorder.warnings


@contextmanager
def task(label: str | None, total: float) -> Iterator[Advance]:
    """Report a piece of work of size `total`. One with no label is not shown."""
    listener = _listener.get() if label else _SILENT
    with listener.task(label or "", total) as advance:
        yield advance


def note(text: str) -> None:
    """Tell the user something in one line."""
    _listener.get().note(text)


def warn(text: str) -> None:
    """Tell the user, in Python too, of something that may change what they do."""
    _listener.get().warn(text)
