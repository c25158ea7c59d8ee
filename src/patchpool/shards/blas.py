"""Holding BLAS to one thread, since its rounding depends on how it splits the work."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1)
def _libraries(modules_imported: int) -> list[Any]:
    """Find the loaded BLAS libraries. That is slow, and only an import can add one."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _SharedLimit:
    """The setting belongs to the process, so only the last holder to leave may restore it."""

    def __init__(self) -> None:
        self._holders = 0
        self._originals: dict[str, tuple[Any, int]] = {}
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Limit every loaded BLAS library to one thread within the block."""
        with self._lock:
            self._holders += 1
        try:
            with self._lock:
                for library in _libraries(len(sys.modules)):
                    self._originals.setdefault(library.filepath, (library, library.num_threads))
                    library.set_num_threads(1)
            yield
        finally:
            with self._lock:
                self._holders -= 1
                while self._originals and not self._holders:
                    _, (library, threads) = self._originals.popitem()
                    library.set_num_threads(threads)


_limit = _SharedLimit()
one_blas_thread = _limit.hold

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.renew_lock)
