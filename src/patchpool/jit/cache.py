"""Compiled kernels on disk, in the folder that Numba chooses, under names that hold their stamp."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from patchpool.jit.stamps import digest, stamp

_PYTHON = f"py{sys.version_info.major}{sys.version_info.minor}{getattr(sys, 'abiflags', '')}"


class KernelCache(FunctionCache):
    """Numba's cache of one function, with `_Files` in place of its single index."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file: Any = _Files(Path(self.cache_path), function)

    def save_overload(self, *compiled: Any) -> None:
        with suppress(OSError, EOFError, UnpicklingError):
            super().save_overload(*compiled)


class _Files:
    """An index and a data file for each stamp and key, which is a signature and a kind of CPU.

    Numba numbers its data files, reuses the numbers, and writes the index first. After a failed
    write, or beside another process, its index can thus point to other code.
    """

    def __init__(self, folder: Path, function: Callable[..., Any]) -> None:
        self._folder = folder
        self._module = function.__module__
        self._name = f"{self._module}-{function.__name__}"

    def load(self, key: Any) -> Any:
        if entry := self._entry(key):
            try:
                return entry.load(key)
            except (EOFError, UnpicklingError):  # Cut short by a crash or a full disk.
                with suppress(OSError):
                    entry.flush()
        return None

    def save(self, key: Any, compiled: Any) -> None:
        if entry := self._entry(key):
            self._remove_outdated()
            entry.save(key, compiled)

    def flush(self) -> None:
        """Forget every signature, as a kernel's `recompile` asks."""
        for path in self._folder.glob(f"{self._name}-*"):
            path.unlink(missing_ok=True)

    def _entry(self, key: Any) -> IndexDataCacheFile | None:
        if current := stamp(self._module):
            name = f"{self._name}-{digest(key)}-{current}.{_PYTHON}"
            return IndexDataCacheFile(str(self._folder), name, current)
        return None

    def _remove_outdated(self) -> None:
        """Clear the folder of what this Python compiled from code that has changed or gone."""
        for path in self._folder.glob(f"*.{_PYTHON}.*nb[ci]*"):
            current = stamp(path.name.partition("-")[0])
            if current is None or current not in path.name:
                with suppress(OSError):
                    path.unlink()
