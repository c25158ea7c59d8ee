"""Numba's start: a notice when it has to compile, and a short cut when it does not."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from numba.core import event
from numba.core.caching import Cache
from numba.core.runtime import rtsys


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


@contextmanager
def quick_cache_loads() -> Iterator[None]:
    """Load cached kernels without first importing all that Numba can compile, and SciPy with it.

    Machine code needs only Numba's runtime. After a cache miss, the compiler does those imports
    for itself. This alters Numba for the whole process, so the library never does it.
    """
    load_overload = Cache.load_overload

    def load_with_runtime_only(cache: Cache, signature: Any, context: Any) -> Any:
        context.refresh = lambda: rtsys.initialize(context)  # Also under the compiler lock.
        try:
            return load_overload(cache, signature, context)
        finally:
            del context.refresh

    setattr(Cache, "load_overload", load_with_runtime_only)  # noqa: B010
    try:
        yield
    finally:
        setattr(Cache, "load_overload", load_overload)  # noqa: B010
