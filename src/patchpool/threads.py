"""Thread pools for kernels that release the GIL. They are shared, and remade after a fork."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_in_pool = ContextVar("patchpool_in_pool", default=False)


def available_threads() -> int:
    """Count the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_pool() -> bool:
    """Whether this thread is a pool's. It must not wait for work that is queued behind it."""
    return _in_pool.get()


@cache
def thread_pool(threads: int) -> ThreadPoolExecutor:
    """Return this process's pool of `threads` workers."""
    return ThreadPoolExecutor(
        threads, thread_name_prefix="patchpool", initializer=_in_pool.set, initargs=(True,)
    )


if hasattr(os, "register_at_fork"):
    # A forked child inherits the pools but none of their threads.
    os.register_at_fork(after_in_child=thread_pool.cache_clear)


def run_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Apply `function` to each item on up to `threads` threads, the caller's among them."""
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            for index in waiting:
                results[index] = function(items[index])
        finally:
            for _ in waiting:  # After an error or Ctrl-C, leave the other threads nothing to start.
                pass

    others = [thread_pool(threads).submit(work) for _ in range(min(threads, len(items)) - 1)]
    try:
        work()
    finally:
        started = [other for other in others if not other.cancel()]
        for other in started:
            other.result()
    return results
