"""What every executor offers."""

import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, TypeVar

from patchpool import progress
from patchpool.files import PathLike
from patchpool.progress import Advance
from patchpool.shards.blas import blas_limit
from patchpool.shards.checkpoints import checkpoint_paths, prepare_folder, remove_checkpoints
from patchpool.shards.limits import count_threads, default_memory, parse_memory
from patchpool.shards.pairwise import PairwiseSum, Terms
from patchpool.shards.stored import Arrays, Shards

Input = Shards | Sequence[Any]
Row = tuple[Any, ...]  # One shard's arguments, with pieces standing for stored arrays.
Job = partial[Any]  # A function with its shared arguments.
Result = TypeVar("Result")


class Executor(ABC):
    """Calls `function(*[input[i] for input in inputs], **shared)` once for each shard i.

    An input is a `Shards`, or a list with one small item per shard. The function must be pure,
    importable, and leave its arguments unchanged. A `label` shows a progress bar.
    Within its `with` block BLAS has one thread, so that rounding does not depend on the cores.

    Attributes
    ----------
    threads
        The number of threads to use in this process.
    passes_at_once
        How many threads may usefully make passes at the same time.
    bytes_read
        Bytes of shards that this process has read from disk.
    bytes_sent
        Bytes of arguments sent to a cluster's workers, and of results sent back.
    """

    def __init__(
        self, threads: int | None, memory: int | str | None, work_dir: PathLike | None
    ) -> None:
        self.threads = count_threads(threads)
        self._given_memory = None if memory is None else parse_memory(memory)
        self.passes_at_once = 1
        self.bytes_read = 0
        self.bytes_sent = 0
        self._work_dir = None if work_dir is None else prepare_folder(work_dir)
        self._checkpoints: set[Path] = set()
        self._creator = os.getpid()
        self._locks: dict[int, threading.Lock] = {}

    def __enter__(self) -> Self:
        self._blas_limit = blas_limit.hold()
        self._blas_limit.__enter__()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._blas_limit.__exit__(None, None, None)
        finished = error_type is None and os.getpid() == self._creator
        spent = self._checkpoints if finished else set()
        remove_checkpoints(spent)
        self._close(spent)

    @property
    def _lock(self) -> threading.Lock:
        # One for each process, because a fork may copy a lock while another thread holds it.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    @cached_property
    def memory(self) -> int:
        """The memory budget of this process, in bytes."""
        return self._given_memory or default_memory()

    def store(
        self,
        function: Callable[..., Arrays],
        /,
        *inputs: Input,
        label: str | None = None,
        key: str | None = None,
        **shared: Any,
    ) -> Shards:
        """Keep each shard's dict of arrays where it was computed.

        `key` is a digest of everything that determines the content. With it and a work folder,
        the shards that an interrupted run finished are not computed again.
        """
        rows = _rows_of(inputs)
        checkpoints = checkpoint_paths(self._work_dir, key, len(rows))
        self._checkpoints.update(filter(None, checkpoints))
        with progress.task(label, len(rows)) as advance:
            return Shards(self._store(partial(function, **shared), rows, checkpoints, advance))

    def stream(
        self,
        function: Callable[..., Result],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Generator[Result, None, None]:
        """Yield the results in shard order, computing only a few ahead."""
        rows = _rows_of(inputs)
        results = self._stream(partial(function, **shared), rows)
        with progress.task(label, len(rows)) as advance, closing(results):
            for result in results:
                yield result
                advance(1)

    def total(
        self,
        function: Callable[..., Terms],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Terms:
        """Add the resulting tuples item by item, in an order set by their number alone."""
        rows = _rows_of(inputs)
        terms = PairwiseSum(len(rows))
        with progress.task(label, len(rows)) as advance:
            self._add(partial(function, **shared), rows, terms, advance)
        return terms.result()

    @abstractmethod
    def _store(
        self, job: Job, rows: list[Row], checkpoints: Sequence[Path | None], advance: Advance
    ) -> list[Any]:
        """Return the piece that holds each row's result."""

    @abstractmethod
    def _stream(self, job: Job, rows: list[Row]) -> Generator[Any, None, None]: ...

    @abstractmethod
    def _add(self, job: Job, rows: list[Row], terms: PairwiseSum, advance: Advance) -> None: ...

    @abstractmethod
    def _close(self, spent: set[Path]) -> None:
        """Give back what the executor holds, and any copies elsewhere of `spent` checkpoints."""


def _rows_of(inputs: Sequence[Input]) -> list[Row]:
    columns = [column.pieces() if isinstance(column, Shards) else column for column in inputs]
    return list(zip(*columns, strict=True))


def results_in_order(
    futures: Iterator[Any], ahead: int, abandon: Callable[[list[Any]], None]
) -> Generator[Any, None, None]:
    """Yield the results of futures, which are submitted as they are drawn.

    At most `ahead` are pending. If the caller stops early, those are passed to `abandon`.
    """
    pending: deque[Any] = deque()
    try:
        pending.extend(islice(futures, ahead))
        while pending:
            yield pending[0].result()
            pending.popleft()
            pending.extend(islice(futures, 1))
    finally:
        abandon(list(pending))
