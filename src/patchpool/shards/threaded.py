"""The executor for one machine: threads, with shards in memory and then on disk."""

import mmap
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from patchpool.files import PathLike
from patchpool.progress import Advance
from patchpool.shards.blas import blas_limit
from patchpool.shards.checkpoints import load_or_compute
from patchpool.shards.executor import Executor, Job, Row, results_in_order
from patchpool.shards.limits import has_room
from patchpool.shards.pairwise import PairwiseSum
from patchpool.shards.scratch import OnDisk, Scratch
from patchpool.shards.stored import Arrays, count_bytes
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
        super().__init__(threads, memory, work_dir)
        _keep_freed_memory()
        self.passes_at_once = self.threads
        self._scratch: Scratch | None = None

    def _store(
        self, job: Job, rows: list[Row], checkpoints: Sequence[Path | None], advance: Advance
    ) -> list[Any]:
        def store_one(index: int) -> InMemory | OnDisk:
            checkpoint = checkpoints[index]
            arrays, loaded = load_or_compute(checkpoint, partial(self._call, job, rows[index]))
            self._count_read(count_bytes(arrays) if loaded else 0)
            return self._keep(arrays, checkpoint)

        return self._for_each(store_one, len(rows), advance)

    def _stream(self, job: Job, rows: list[Row]) -> Generator[Any, None, None]:
        if self.threads == 1 or len(rows) == 1 or in_pool():
            return (self._call(job, row) for row in rows)
        futures = (thread_pool(self.threads).submit(self._call, job, row) for row in rows)
        return results_in_order(futures, 2 * self.threads, _abandon)

    def _add(self, job: Job, rows: list[Row], terms: PairwiseSum, advance: Advance) -> None:
        self._for_each(lambda at: terms.add(at, self._call(job, rows[at])), len(rows), advance)

    def _close(self, spent: set[Path]) -> None:
        if self._scratch is not None:
            self._scratch.remove()

    def _for_each(self, work: Callable[[int], Any], count: int, advance: Advance) -> list[Any]:
        def work_and_report(index: int) -> Any:
            result = work(index)
            with self._lock:
                advance(1)
            return result

        return run_in_threads(work_and_report, range(count), self.threads)

    def _call(self, job: Job, row: Row) -> Any:
        with blas_limit.follow():
            return job(*map(self._load, row))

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
                self._scratch = Scratch(self._work_dir)
        return self._scratch.put(arrays, checkpoint)


def _abandon(futures: list[Future[Any]]) -> None:
    """Cancel queued shards, and wait for running ones, which may be reading scratch files."""
    wait([future for future in futures if not future.cancel()])
