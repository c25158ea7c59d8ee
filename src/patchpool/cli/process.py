"""Starting and ending quickly. All of this changes the whole process, so only `main` uses it."""

import gc
import io
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from patchpool.cli.terminal import tell
from patchpool.files import clean_up

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SECONDS_TO_UNWIND = 1.0
_leaving = threading.Lock()


def run_to_exit(command: Callable[[], int]) -> NoReturn:
    """Exit with the status that `command` returns, or with 128 + a signal that stops it."""
    # Work is spread by shards, with BLAS held to one thread, so its pool would only sit idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports make many objects and no garbage.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    received: list[int] = []
    status = 0
    try:
        _stop_on_signals(received)
        status = command()
    except BaseException:  # Libraries may wrap the interruption in an error of their own.
        if not received:
            raise
    _leave(status, received[0] if received else None)


def _stop_on_signals(received: list[int]) -> None:
    """Unwind the main thread, and leave without it if that takes too long.

    It may be inside a kernel or the compiler, where Python's handlers do not run. The wake-up
    socket is written to at once all the same.
    """

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1 and not _leaving.locked():  # Never interrupt the cleaning up.
            raise KeyboardInterrupt

    def watch() -> None:
        with reader, writer:
            while (number := reader.recv(1)[0]) not in _STOP_SIGNALS:
                pass
            sys.unraisablehook = lambda unraisable: None  # LLVM's callbacks cannot pass it on.
            time.sleep(_SECONDS_TO_UNWIND)
            _leave(0, number)

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    threading.Thread(target=watch, daemon=True).start()
    for number in _STOP_SIGNALS:
        signal.signal(number, interrupt)


def _leave(status: int, signal_number: int | None) -> NoReturn:
    """Remove drafts and scratch files, but skip the interpreter's teardown.

    That would wait for busy threads, and takes longer than predicting an image does.
    """
    with _leaving:
        clean_up()
        if signal_number is not None:
            tell("Stopped.")
            os._exit(128 + signal_number)
        with suppress(OSError):  # Results are flushed, and errors reported, as they are written.
            sys.stdout.flush()
        os._exit(status)
