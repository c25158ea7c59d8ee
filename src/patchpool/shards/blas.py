"""Holding BLAS to one thread, since its rounding depends on how it splits the work."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any


class _Limit:
    """Counts its holders, since only the last to leave may restore a process-wide setting."""

    def __init__(self) -> None:
        self._holders = 0
        self._originals: dict[str, tuple[Any, int]] = {}
        self._needs_every_thread = False
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Limit every loaded BLAS library to one thread within the block."""
        with ExitStack() as undo:
            with self._lock:
                self._holders += 1
                undo.callback(self._leave)
                for library in _libraries(len(sys.modules)):
                    threads = library.num_threads
                    if _is_set_per_thread(library):
                        self._needs_every_thread = True
                        undo.callback(_set_threads, library, threads)
                    else:
                        self._originals.setdefault(library.filepath, (library, threads))
                    _set_threads(library, 1)
            yield

    def follow(self) -> AbstractContextManager[None]:
        """Extend a limit held by another thread to this one, if the library needs that."""
        return self.hold() if self._needs_every_thread and self._holders else nullcontext()

    def _leave(self) -> None:
        with self._lock:
            self._holders -= 1
            while self._originals and not self._holders:
                _, (library, threads) = self._originals.popitem()
                _set_threads(library, threads)


@lru_cache(maxsize=1)
def _libraries(modules_imported: int) -> list[Any]:
    """Find the loaded BLAS libraries. That is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _is_set_per_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )


def _set_threads(library: Any, threads: int) -> None:
    # threadpoolctl gives OpenBLAS to the first thread that sets it, and silently ignores others.
    disown = getattr(library, "clear_controlling_thread", lambda force: None)
    disown(force=True)
    library.set_num_threads(threads)
    disown(force=True)


blas_limit = _Limit()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=blas_limit.renew_lock)
