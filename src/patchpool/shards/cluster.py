"""The executor for a Dask cluster. Shards stay on their workers; arguments and sums travel.

Everything reaches the workers inside tasks and nothing is scattered, so the scheduler can
compute again whatever a lost worker held.
"""

import pickle
import threading
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import cloudpickle
from distributed import Client, Future, as_completed

from patchpool import progress
from patchpool.errors import OptionError
from patchpool.files import PathLike
from patchpool.shards.checkpoints import Checkpoints, remove_checkpoints
from patchpool.shards.executor import Executor, Input, Result, Row, results_in_order, rows_of
from patchpool.shards.pairwise import PairwiseSum, Terms
from patchpool.shards.placement import bundle_shards, bundle_size, choose_workers, group_shards
from patchpool.shards.stored import Arrays, Shards
from patchpool.shards.worker import Stored, add_shards, compute_shards, count_each, store_shards

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 120
_INLINE_BYTES = 2**22


@dataclass(eq=False)
class _Bundle:
    """The shards that one task stored. Tasks that read them are sent to the worker `home`."""

    future: Future
    home: str
    kept: set[int]


@dataclass(eq=False)
class OnWorker:
    """A shard in the cluster."""

    bundle: _Bundle
    position: int
    nbytes: int

    def free(self) -> None:
        """Let the cluster forget the arrays, once the whole bundle is freed."""
        self.bundle.kept.discard(self.position)
        if not self.bundle.kept:
            self.bundle.future.release()


class ClusterExecutor(Executor):
    """Runs shards on the workers of one scheduler, given by its address or by a client."""

    def __init__(
        self,
        threads: int | None,
        memory: int | str | None,
        work_dir: PathLike | None,
        scheduler: str | Client,
    ) -> None:
        super().__init__(threads, memory)
        self._checkpoints = Checkpoints(work_dir)
        self._owns_client = not isinstance(scheduler, Client)
        self._client = scheduler if isinstance(scheduler, Client) else _connect(scheduler)
        self._pieces: weakref.WeakSet[OnWorker] = weakref.WeakSet()
        self._lock = threading.Lock()

    def store(
        self,
        function: Callable[..., Arrays],
        /,
        *inputs: Input,
        label: str | None = None,
        key: str | None = None,
        **shared: Any,
    ) -> Shards:
        call = self._call(function, inputs, shared)
        checkpoints = self._checkpoints.claim(key, len(call.rows))
        size = call.bundle_size(len(call.rows))
        groups, pieces = bundle_shards(call.workers, size), dict[int, OnWorker]()
        with _releasing() as temporary, progress.task(label, len(call.rows)) as advance:
            call.share_job(temporary)
            with _releasing() as unfinished:
                for group in groups:
                    paths = {index: checkpoints[index] for index in group}
                    unfinished.append(call.submit(partial(store_shards, paths), group))
                sizes = self._client.map(count_each, unfinished, pure=False)
                temporary += sizes
                tasks = dict(zip(sizes, zip(groups, unfinished, strict=True), strict=True))
                for done in _in_any_order(sizes):
                    if done.status != "finished":
                        done.result()  # Raises the function's error.
                    advance(len(tasks[done][0]))
                for (group, future), own in zip(
                    tasks.values(), self._client.gather(sizes), strict=True
                ):
                    bundle = _Bundle(future, call.workers[group[0]], set(range(len(group))))
                    pieces |= {
                        index: OnWorker(bundle, at, own[at]) for at, index in enumerate(group)
                    }
                unfinished.clear()
        with self._lock:
            self._pieces.update(pieces.values())
        return Shards([pieces[index] for index in range(len(pieces))])

    def stream(
        self,
        function: Callable[..., Result],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Iterator[Result]:
        call = self._call(function, inputs, shared)
        count, ahead = len(call.rows), 2 * sum(call.threads.values())
        # Unless stored shards tie them down, consecutive tasks should go to different workers.
        pinned = any(isinstance(column, Shards) for column in inputs)
        result_bytes = 0

        def futures() -> Iterator[Future]:
            start = 0
            while start < count:
                # Tasks grow with what has been read, so a reader that stops early wastes little.
                run = range(start, min(start + call.bundle_size(start, result_bytes), count))
                group = list(next(groupby(run, call.workers.__getitem__))[1])
                start += len(group)
                yield call.submit(compute_shards, group, pinned)

        def unpack(packed: bytes) -> list[Result]:
            nonlocal result_bytes
            results = self._receive(packed)
            result_bytes = max(result_bytes, len(packed) // len(results))
            return results

        with _releasing() as temporary:
            call.share_job(temporary)
            yield from results_in_order(futures(), count, ahead, label, _release, unpack)

    def total(
        self,
        function: Callable[..., Terms],
        /,
        *inputs: Input,
        label: str | None = None,
        **shared: Any,
    ) -> Terms:
        call = self._call(function, inputs, shared)
        count = len(call.rows)
        terms = PairwiseSum(count)
        groups = group_shards(call.workers, call.sizes, call.threads)
        with _releasing() as temporary, progress.task(label, count) as advance:
            call.share_job(temporary, groups)
            tasks = [call.submit(partial(add_shards, count), group) for group in groups]
            temporary += tasks
            for task in _in_any_order(tasks):
                for span, value in self._receive(task.result()).items():
                    terms.add_span(span, value)
                    advance(len(span))
        return terms.result()

    def _close(self, succeeded: bool) -> None:
        for piece in self._pieces:
            piece.free()
        if succeeded and self._checkpoints.paths:
            remove_checkpoints(self._checkpoints.paths)
            with suppress(OSError):  # Workers may have disks of their own.
                self._client.run(remove_checkpoints, self._checkpoints.paths, on_error="ignore")
        if self._owns_client:
            self._client.close()

    def _call(
        self, function: Callable[..., Any], inputs: Sequence[Input], shared: dict[str, Any]
    ) -> "_Call":
        return _Call(self._client, function, rows_of(inputs), shared, self._count_sent)

    def _receive(self, result: bytes) -> Any:
        self._count_sent(len(result))
        return pickle.loads(result)

    def _count_sent(self, nbytes: int) -> None:
        with self._lock:
            self.bytes_sent += nbytes


class _Call:
    """Turns one function over some rows of arguments into tasks.

    Arguments are pickled here, or Dask would search their lists and tuples for keys and tasks.
    """

    def __init__(
        self,
        client: Client,
        function: Callable[..., Any],
        rows: list[Row],
        shared: dict[str, Any],
        count_sent: Callable[[int], None],
    ) -> None:
        self._client = client
        self._name = getattr(function, "__name__", "shard").strip("_<>")
        self._job: Any = cloudpickle.dumps((function, shared))
        self._count_sent = count_sent
        self.rows = rows
        self.threads = _threads_by_worker(client)
        homes = [next((piece.bundle.home for piece in _pieces_in(row)), None) for row in rows]
        self.workers = choose_workers(homes, self.threads)
        for row, worker in zip(rows, self.workers, strict=True):
            for piece in _pieces_in(row):
                piece.bundle.home = worker
        self.sizes = [sum(piece.nbytes for piece in _pieces_in(row)) for row in rows]
        self._largest = max(self.sizes, default=0)

    def bundle_size(self, count: int, result_bytes: int = 0) -> int:
        """How many of `count` shards one task should take."""
        return bundle_size(count, sum(self.threads.values()), max(self._largest, result_bytes))

    def share_job(self, temporary: list[Future], groups: Sequence[list[int]] = ()) -> None:
        """Make the job a task of its own, which each worker fetches once.

        If `groups` gives each worker one task, a small job rides in those, saving a round trip.
        """
        receivers = len(set(self.workers))
        nbytes = receivers * len(self._job)
        self._count_sent(nbytes)
        if len(groups) != receivers or nbytes > _INLINE_BYTES:
            self._job = self._submit("job", bytes, self._job)
            temporary.append(self._job)

    def submit(self, task: Callable[..., Any], indices: list[int], pinned: bool = True) -> Future:
        """Start `task` on some shards of one worker, or elsewhere if that worker is lost."""
        bundles: dict[_Bundle, int] = {}

        def marked(item: Any) -> Any:
            if not isinstance(item, OnWorker):
                return item
            return Stored(bundles.setdefault(item.bundle, len(bundles)), item.position)

        rows = cloudpickle.dumps({index: list(map(marked, self.rows[index])) for index in indices})
        stored = [bundle.future for bundle in bundles]
        self._count_sent(len(rows))
        place = {"workers": self.workers[indices[0]], "allow_other_workers": True} if pinned else {}
        return self._submit(self._name, task, self._job, rows, *stored, **place)

    def _submit(self, name: str, task: Callable[..., Any], *arguments: Any, **place: Any) -> Future:
        with warnings.catch_warnings():
            # Dask's remedy is to scatter, which a lost worker would make fatal.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(task, *arguments, key=f"{name}-{uuid.uuid4().hex}", **place)


def _connect(address: str) -> Client:
    if not isinstance(address, str) or not address.strip():
        raise OptionError(f"The scheduler must be an address or a Dask client, not {address!r}")
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot reach a Dask scheduler at {address}: {error}") from error


def _threads_by_worker(client: Client) -> dict[str, int]:
    while not (threads := client.nthreads()):
        progress.note("Waiting for the Dask cluster's first worker")
        try:
            client.wait_for_workers(1, timeout=_FIRST_WORKER_SECONDS)
        except TimeoutError as error:
            raise OptionError(
                f"The Dask cluster has had no workers for {_FIRST_WORKER_SECONDS} seconds"
            ) from error
    return threads


def _pieces_in(row: Row) -> list[OnWorker]:
    return [item for item in row if isinstance(item, OnWorker)]


def _in_any_order(futures: list[Future]) -> Iterable[Future]:
    # Without a loop, Dask would look for a default client.
    return as_completed(futures, loop=futures[0].client.loop) if futures else ()


@contextmanager
def _releasing() -> Iterator[list[Future]]:
    """Release the listed futures on exit, even if a traceback still refers to them."""
    futures: list[Future] = []
    try:
        yield futures
    finally:
        _release(futures)


def _release(futures: Iterable[Future]) -> None:
    """Free finished tasks and drop queued ones, without waiting for the scheduler."""
    for future in futures:
        future.release()
