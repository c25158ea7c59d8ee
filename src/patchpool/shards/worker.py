"""The tasks that run on a Dask worker.

A *job* is a pickled function with its shared arguments. A task gets the job, its shards' pickled
rows of arguments, and the *bundles* of stored shards that the rows' `Stored` marks point into.
"""

import pickle
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from patchpool.shards.blas import blas_limit
from patchpool.shards.checkpoints import load_or_compute
from patchpool.shards.pairwise import PairwiseSum
from patchpool.shards.stored import Arrays, count_bytes, kernel_ready

Bundle = list[Arrays]


class Stored(NamedTuple):
    """Marks an argument that is a stored shard: which of the task's bundles, and where in it."""

    bundle: int
    position: int


def store_shards(
    checkpoints: dict[int, Path | None], job: bytes, rows: bytes, *bundles: Bundle
) -> Bundle:
    """Return these shards' arrays, which stay on this worker."""
    return [load_or_compute(checkpoints[at], call)[0] for at, call in _calls(job, rows, bundles)]


def count_each(bundle: Bundle) -> list[int]:
    """Return the bytes of each shard."""
    return list(map(count_bytes, bundle))


def compute_shards(job: bytes, rows: bytes, *bundles: Bundle) -> bytes:
    """Return the list of these shards' results, pickled."""
    return cloudpickle.dumps([compute() for _, compute in _calls(job, rows, bundles)])


def add_shards(count: int, job: bytes, rows: bytes, *bundles: Bundle) -> bytes:
    """Return these shards' partial sums, pickled, of a total over `count` shards."""
    terms = PairwiseSum(count)
    for index, compute in _calls(job, rows, bundles):
        terms.add(index, compute())
    return cloudpickle.dumps(terms.partial_sums)


def _calls(
    job: bytes, rows: bytes, bundles: tuple[Bundle, ...]
) -> Iterator[tuple[int, Callable[[], Any]]]:
    # Unpickling imports the function's module, and so any BLAS that it needs, before the limit.
    function = pickle.loads(job)

    def call(row: list[Any]) -> Any:
        # Stored shards may have crossed the network or been spilled.
        arguments = [
            kernel_ready(bundles[item.bundle][item.position]) if isinstance(item, Stored) else item
            for item in row
        ]
        with blas_limit.hold():
            return function(*arguments)

    return ((index, partial(call, row)) for index, row in pickle.loads(rows).items())
