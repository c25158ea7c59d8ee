"""Which of a cluster's workers takes which shards."""

import math
from collections import defaultdict

from patchpool.shards.pairwise import split_evenly

# A worker needs all of a task's shards in memory at once, so larger tasks would defeat spilling.
_GROUP_BYTES = 2**29
_BUNDLE_SHARDS, _BUNDLE_BYTES = 32, 2**26
_BUNDLES_A_THREAD = 4  # So that the threads end together, and Ctrl-C has tasks to drop.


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
