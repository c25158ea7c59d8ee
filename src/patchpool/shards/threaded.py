"""The executor for one machine: threads, with shards in memory and then on disk."""

import mmap
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.files import PathLike
from patchpool.shards.blas import blas_limit
from patchpool.shards.checkpoints import (
    Checkpoints,
    load_checkpoint,
    remove_checkpoints,
    save_checkpoint,
)
from patchpool.shards.executor import Executor, Input, Result, Row, results_in_order, rows_of
from patchpool.shards.limits import has_room
from patchpool.shards.pairwise import PairwiseSum, Terms
from patchpool.shards.scratch import OnDisk, Scratch
from patchpool.shards.stored import Arrays, Shards, checked_arrays, count_bytes
from patchpool.threads import in_pool, run_in_threads, thread_pool

_OWN_PAGES_FROM = 2**17  # Bytes.


class InMemory:
    """A shard in this process's memory."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = {name: _in_own_pages(array) for name, array in arrays.items()}
        self.nbytes = count_bytes(arrays)

    def free(self) -> None:
        """Let go of the arrays."""
        self.arrays = {}


def _in_own_pages(array: np.ndarray) -> np.ndarray:
    """Move a large array off the heap, which would not give its memory back once released."""
    if array.nbytes < _OWN_PAGES_FROM:
        return array
    pages = mmap.mmap(-1, array.nbytes, access=mmap.ACCESS_COPY)
    moved = np.ndarray(array.shape, array.dtype, pages)
    moved[...] = array
    return moved


@cache
def _keep_freed_memory() -> None:
    """Spare each batch from faulting in the pages that the last one freed.

    glibc keeps free memory up to twice the size of the largest block that it has unmapped, if that
    was under 32 MiB. The block is never touched, so elsewhere this costs nothing.
    """
    np.empty(2**24, np.uint8)


class ThreadedExecutor(Executor):
    """Runs shards on the process's shared thread pool."""

    def __init__(
        self, threads: int | None, memory: int | str | None, work_dir: PathLike | None
    ) -> None:
        super().__init__(threads, memory)
        _keep_freed_memory()
        self.passes_at_once = self.threads
        self._checkpoints = Checkpoints(work_dir)
        self._scratch: Scratch | None = None
        self._creator = os.getpid()
        self._locks: dict[int, threading.Lock] = {}

    def store(
        self,
        function: Callable[..., Arrays],
        /,
        *inputs: Input,
        label: str | None = None,
        key: str | None = None,
        **shared: Any,
    ) -> Shards:
        rows = rows_of(inputs)
        checkpoints = self._checkpoints.claim(key, len(rows))

        def store_one(index: int) -> InMemory | OnDisk:
            arrays = load_checkpoint(checkpoints[index])
            if arrays is None:
                arrays = checked_arrays(self._call(function, rows[index], shared))
                save_checkpoint(checkpoints[index], arrays)
            else:
                self._count_read(count_bytes(arrays))
            return self._keep(arrays, checkpoints[index])

        return Shards(self._for_each(store_one, len(rows), label))

    def stream(
        self,
        function: Callable[..., Result],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Iterator[Result]:
        rows = rows_of(inputs)
        if self.threads == 1 or len(rows) == 1 or in_pool():
            with progress.task(label, len(rows)) as advance:
                for row in rows:
                    yield self._call(function, row, shared)
                    advance(1)
            return
        pool = thread_pool(self.threads)
        futures = (pool.submit(self._call, function, row, shared) for row in rows)
        yield from results_in_order(futures, len(rows), 2 * self.threads, label, _abandon)

    def total(
        self,
        function: Callable[..., Terms],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Terms:
        rows = rows_of(inputs)
        terms = PairwiseSum(len(rows))
        self._for_each(
            lambda index: terms.add(index, self._call(function, rows[index], shared)),
            len(rows),
            label,
        )
        return terms.result()

    def _close(self, succeeded: bool) -> None:
        if self._scratch is not None:
            self._scratch.remove()
        if succeeded and os.getpid() == self._creator:
            remove_checkpoints(self._checkpoints.paths)

    @property
    def _lock(self) -> threading.Lock:
        # One for each process, because a fork may copy a lock while another thread holds it.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _for_each(self, work: Callable[[int], Any], count: int, label: str | None) -> list[Any]:
        def work_and_report(index: int) -> Any:
            result = work(index)
            with self._lock:
                advance(1)
            return result

        with progress.task(label, count) as advance:
            return run_in_threads(work_and_report, range(count), self.threads)

    def _call(self, function: Callable[..., Result], row: Row, shared: dict[str, Any]) -> Result:
        with blas_limit.follow():
            return function(*map(self._load, row), **shared)

    def _load(self, item: Any) -> Any:
        if isinstance(item, InMemory):
            return dict(item.arrays)
        if isinstance(item, OnDisk):
            self._count_read(item.nbytes)
            return item.read()
        return item

    def _count_read(self, nbytes: int) -> None:
        with self._lock:
            self.bytes_read += nbytes

    def _keep(self, arrays: Arrays, checkpoint: Path | None) -> InMemory | OnDisk:
        if has_room(count_bytes(arrays), self.memory):
            return InMemory(arrays)
        with self._lock:
            if self._scratch is None:
                self._scratch = Scratch(self._checkpoints.folder)
        return self._scratch.put(arrays, checkpoint)


def _abandon(futures: list[Future[Any]]) -> None:
    """Cancel queued shards, and wait for running ones, which may be reading scratch files."""
    wait([future for future in futures if not future.cancel()])
