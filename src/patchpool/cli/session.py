"""What every command that computes sets up first."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from patchpool import progress
from patchpool.cli.listeners import choose_listener

if TYPE_CHECKING:
    from patchpool.shards import Executor


@contextmanager
def session(resources: dict[str, Any], *, bars: bool = True) -> Iterator["Executor"]:
    """Show progress on standard error, and yield an executor made from `resources`."""
    from patchpool.cli.compiling import announcing_compilation
    from patchpool.shards import open_executor

    listener = choose_listener(bars=bars)
    with (
        progress.listening(listener),
        announcing_compilation(listener.note),
        open_executor(**resources) as executor,
    ):
        yield executor
