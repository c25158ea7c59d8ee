"""The tasks that run on a Dask worker.

A *job* is a pickled function with its shared arguments. A task gets the job, its shards' pickled
rows of arguments, and the stored arrays that stand behind the rows' `Stored` marks.
"""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cloudpickle

from patchpool.shards.blas import blas_limit
from patchpool.shards.checkpoints import load_checkpoint, prepare_folder, save_checkpoint
from patchpool.shards.pairwise import PairwiseSum
from patchpool.shards.stored import Arrays, checked_arrays, kernel_ready


class Stored:
    """Marks an argument that is the task's next stored shard."""


def store_shard(checkpoint: Path | None, job: bytes, rows: bytes, *stored: Arrays) -> Arrays:
    """Return one shard's arrays, which stay on this worker."""
    arrays = load_checkpoint(checkpoint)
    if arrays is None:
        ((_, result),) = _results(job, rows, stored)
        arrays = checked_arrays(result)
        if checkpoint is not None:
            save_checkpoint(prepare_folder(checkpoint.parent) / checkpoint.name, arrays)
    return arrays


def compute_shard(job: bytes, rows: bytes, *stored: Arrays) -> bytes:
    """Return one shard's result, pickled."""
    ((_, result),) = _results(job, rows, stored)
    return cloudpickle.dumps(result)


def add_shards(count: int, job: bytes, rows: bytes, *stored: Arrays) -> bytes:
    """Return these shards' partial sums, pickled, of a total over `count` shards."""
    terms = PairwiseSum(count)
    for index, result in _results(job, rows, stored):
        terms.add(index, result)
    return cloudpickle.dumps(terms.partial_sums)


def _results(job: bytes, rows: bytes, stored: tuple[Arrays, ...]) -> Iterator[tuple[int, Any]]:
    # Unpickling imports the function's module, and so any BLAS that it needs, before the limit.
    function, shared = pickle.loads(job)
    shards = map(kernel_ready, stored)  # They may have crossed the network or been spilled.
    for index, row in pickle.loads(rows).items():
        arguments = [next(shards) if item is Stored else item for item in row]
        with blas_limit.hold():
            result = function(*arguments, **shared)
        yield index, result
