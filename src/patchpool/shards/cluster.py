"""The executor for a Dask cluster. Shards stay on their workers; arguments and sums travel.

Everything reaches the workers inside tasks and nothing is scattered, so the scheduler can
compute again whatever a lost worker held.
"""

import math
import pickle
import uuid
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import cloudpickle
from distributed import Client, Future, as_completed

from patchpool import progress
from patchpool.errors import OptionError
from patchpool.files import PathLike
from patchpool.progress import Advance
from patchpool.shards.checkpoints import remove_checkpoints
from patchpool.shards.executor import Executor, Job, Row, results_in_order
from patchpool.shards.pairwise import PairwiseSum, split_evenly
from patchpool.shards.worker import Stored, add_shards, compute_shards, count_each, store_shards

_CONNECT_SECONDS = 10
_FIRST_WORKER_SECONDS = 120
_INLINE_BYTES = 2**22
# A worker needs all of a task's shards in memory at once, so larger tasks would defeat spilling.
_GROUP_BYTES = 2**29
_BUNDLE_SHARDS, _BUNDLE_BYTES = 32, 2**26
_BUNDLES_A_THREAD = 4  # So that the threads end together, and Ctrl-C has tasks to drop.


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
        super().__init__(threads, memory, work_dir)
        self._owns_client = not isinstance(scheduler, Client)
        self._client = scheduler if isinstance(scheduler, Client) else _connect(scheduler)
        self._pieces: weakref.WeakSet[OnWorker] = weakref.WeakSet()

    def _store(
        self, job: Job, rows: list[Row], checkpoints: Sequence[Path | None], advance: Advance
    ) -> list[Any]:
        call = _Call(self._client, job, rows, self._count_sent)
        groups = bundle_shards(call.workers, call.bundle_size(len(rows)))
        pieces: dict[int, OnWorker] = {}
        with _releasing() as temporary, _releasing() as unfinished:
            call.share_job(temporary)
            for group in groups:
                paths = {index: checkpoints[index] for index in group}
                unfinished.append(call.submit(partial(store_shards, paths), group))
            sizes = self._client.map(count_each, unfinished, pure=False)
            temporary += sizes
            counts = dict(zip(sizes, map(len, groups), strict=True))
            for done in _in_any_order(sizes):
                if done.status != "finished":
                    done.result()  # Raises the function's error.
                advance(counts[done])
            for group, task, own in zip(
                groups, unfinished, self._client.gather(sizes), strict=True
            ):
                bundle = _Bundle(task, call.workers[group[0]], set(range(len(group))))
                pieces |= {index: OnWorker(bundle, at, own[at]) for at, index in enumerate(group)}
            unfinished.clear()
        with self._lock:
            self._pieces.update(pieces.values())
        return [pieces[index] for index in range(len(rows))]

    def _stream(self, job: Job, rows: list[Row]) -> Generator[Any, None, None]:
        call = _Call(self._client, job, rows, self._count_sent)
        count, ahead, result_bytes = len(rows), 2 * sum(call.threads.values()), 0
        # Unless stored shards tie them down, consecutive tasks should go to different workers.
        pinned = any(map(_pieces_in, rows))

        def futures() -> Iterator[Future]:
            start = 0
            while start < count:
                # Tasks grow with what has been read, so a reader that stops early wastes little.
                run = range(start, min(start + call.bundle_size(start, result_bytes), count))
                group = list(next(groupby(run, call.workers.__getitem__))[1])
                start += len(group)
                yield call.submit(compute_shards, group, pinned)

        tasks = results_in_order(futures(), ahead, _release)
        with _releasing() as temporary, closing(tasks):
            call.share_job(temporary)
            for packed in tasks:
                results = self._receive(packed)
                result_bytes = max(result_bytes, len(packed) // len(results))
                yield from results

    def _add(self, job: Job, rows: list[Row], terms: PairwiseSum, advance: Advance) -> None:
        call = _Call(self._client, job, rows, self._count_sent)
        groups = group_shards(call.workers, call.sizes, call.threads)
        with _releasing() as temporary:
            call.share_job(temporary, groups)
            tasks = [call.submit(partial(add_shards, len(rows)), group) for group in groups]
            temporary += tasks
            for task in _in_any_order(tasks):
                for span, value in self._receive(task.result()).items():
                    terms.add_span(span, value)
                    advance(len(span))

    def _close(self, spent: set[Path]) -> None:
        for piece in self._pieces:
            piece.free()
        if spent:
            with suppress(OSError):  # Workers may have disks of their own.
                self._client.run(remove_checkpoints, spent, on_error="ignore")
        if self._owns_client:
            self._client.close()

    def _receive(self, result: bytes) -> Any:
        self._count_sent(len(result))
        return pickle.loads(result)

    def _count_sent(self, nbytes: int) -> None:
        with self._lock:
            self.bytes_sent += nbytes


class _Call:
    """Turns one job over some rows of arguments into tasks.

    Arguments are pickled here, or Dask would search their lists and tuples for keys and tasks.
    """

    def __init__(
        self, client: Client, job: Job, rows: list[Row], count_sent: Callable[[int], None]
    ) -> None:
        self._client = client
        self._name = getattr(job.func, "__name__", "shard").strip("_<>")
        self._job: Any = cloudpickle.dumps(job)
        self._count_sent = count_sent
        self._rows = rows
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

        rows = cloudpickle.dumps({index: list(map(marked, self._rows[index])) for index in indices})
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


def choose_workers(homes: list[str | None], threads: dict[str, int]) -> list[str]:
    """Keep each shard at its home, and deal out in runs those whose home is absent.

    `threads` maps each live worker to its thread count. Runs of consecutive shards need the
    fewest partial sums sent back.
    """
    chosen = [home or "" for home in homes]
    homeless = [index for index, home in enumerate(homes) if home not in threads]
    takers = sorted(threads.keys() - set(homes)) or sorted(threads)
    slots = [worker for worker in takers for _ in range(threads[worker])]
    for worker, run in zip(slots, split_evenly(range(len(homeless)), len(slots)), strict=True):
        for position in run:
            chosen[homeless[position]] = worker
    return chosen


def bundle_size(count: int, threads: int, shard_bytes: int) -> int:
    """How many of `count` shards one task should take. Dask spends milliseconds on a task."""
    most = min(_BUNDLE_SHARDS, _BUNDLE_BYTES // max(shard_bytes, 1))
    return max(min(count // (_BUNDLES_A_THREAD * threads), most), 1)


def _shares(workers: list[str]) -> dict[str, list[int]]:
    shares = defaultdict(list)
    for index, worker in enumerate(workers):
        shares[worker].append(index)
    return shares


def bundle_shards(workers: list[str], size: int) -> list[list[int]]:
    """Cut each worker's shards into tasks of `size`."""
    shares = _shares(workers).values()
    return [share[at : at + size] for share in shares for at in range(0, len(share), size)]


def group_shards(workers: list[str], sizes: list[int], threads: dict[str, int]) -> list[list[int]]:
    """Gather each worker's shards into one task for each of its threads, or more if large."""
    groups = []
    for worker, share in _shares(workers).items():
        nbytes = sum(sizes[index] for index in share)
        rounds = max(1, math.ceil(nbytes / (threads[worker] * _GROUP_BYTES)))
        runs = split_evenly(range(len(share)), rounds * threads[worker])
        groups += [share[run.start : run.stop] for run in runs if run]
    return groups
