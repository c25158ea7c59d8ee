"""Which of a cluster's workers takes which shards."""

import math
from collections import defaultdict

from patchpool.shards.pairwise import split_evenly

# A worker needs all of a task's shards in memory at once, so larger tasks would defeat spilling.
_GROUP_BYTES = 2**29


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


def group_shards(workers: list[str], sizes: list[int], threads: dict[str, int]) -> list[list[int]]:
    """Gather each worker's shards into one task for each of its threads, or more if large."""
    shares = defaultdict(list)
    for index, worker in enumerate(workers):
        shares[worker].append(index)
    groups = []
    for worker, share in shares.items():
        nbytes = sum(sizes[index] for index in share)
        rounds = max(1, math.ceil(nbytes / (threads[worker] * _GROUP_BYTES)))
        runs = split_evenly(range(len(share)), rounds * threads[worker])
        groups += [share[run.start : run.stop] for run in runs if run]
    return groups
