"""What every command that computes sets up first."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from patchpool import progress
from patchpool.cli.compiling import announcing_compilation, quick_cache_loads
from patchpool.cli.listeners import choose_listener
from patchpool.shards import Executor, open_executor


@contextmanager
def session(resources: dict[str, Any], *, bars: bool = True) -> Iterator[Executor]:
    """Show progress on standard error, and yield an executor made from `resources`."""
    listener = choose_listener(bars=bars)
    with (
        progress.listening(listener),
        announcing_compilation(listener.note),
        quick_cache_loads(),
        open_executor(**resources) as executor,
    ):
        yield executor
