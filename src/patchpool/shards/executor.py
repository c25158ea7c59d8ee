"""What every executor offers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeVar

from patchpool import progress
from patchpool.shards.blas import blas_limit
from patchpool.shards.limits import count_threads, default_memory, parse_memory
from patchpool.shards.pairwise import Terms
from patchpool.shards.stored import Arrays, Shards

Input = Shards | Sequence[Any]
Row = tuple[Any, ...]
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

    def __init__(self, threads: int | None, memory: int | str | None) -> None:
        self.threads = count_threads(threads)
        self._given_memory = None if memory is None else parse_memory(memory)
        self.passes_at_once = 1
        self.bytes_read = 0
        self.bytes_sent = 0

    def __enter__(self) -> Self:
        self._blas_limit = blas_limit.hold()
        self._blas_limit.__enter__()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._blas_limit.__exit__(None, None, None)
        self._close(succeeded=error_type is None)

    @cached_property
    def memory(self) -> int:
        """The memory budget of this process, in bytes."""
        return self._given_memory or default_memory()

    @abstractmethod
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

    @abstractmethod
    def stream(
        self,
        function: Callable[..., Result],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Iterator[Result]:
        """Yield the results in shard order, computing only a few ahead."""

    @abstractmethod
    def total(
        self,
        function: Callable[..., Terms],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Terms:
        """Add the resulting tuples item by item, in an order set by their number alone."""

    @abstractmethod
    def _close(self, succeeded: bool) -> None:
        """Give back what the executor holds."""


def rows_of(inputs: Sequence[Input]) -> list[Row]:
    """Return each shard's arguments, with pieces standing for stored arrays."""
    columns = [column.pieces() if isinstance(column, Shards) else column for column in inputs]
    return list(zip(*columns, strict=True))


def results_in_order(
    futures: Iterator[Any],
    count: int,
    ahead: int,
    label: str | None,
    abandon: Callable[[list[Any]], None],
    unpack: Callable[[Any], list[Any]] = lambda result: [result],
) -> Iterator[Any]:
    """Yield the `count` results that `unpack` finds in futures, submitting each as it is drawn.

    At most `ahead` are pending. If the caller stops early, those are passed to `abandon`.
    """
    pending: deque[Any] = deque()
    try:
        with progress.task(label, count) as advance:
            pending.extend(islice(futures, ahead))
            while pending:
                for result in unpack(pending[0].result()):
                    yield result
                    advance(1)
                pending.popleft()
                pending.extend(islice(futures, 1))
    finally:
        abandon(list(pending))
