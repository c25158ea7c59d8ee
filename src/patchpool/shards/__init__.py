"""Mapping work over shards and storing the results: on threads, on disk or on a Dask cluster."""

from typing import Any

from patchpool.errors import import_extra
from patchpool.files import PathLike
from patchpool.shards.executor import Executor
from patchpool.shards.stored import Arrays, Shards
from patchpool.shards.threaded import ThreadedExecutor

__all__ = ["Arrays", "Executor", "Shards", "open_executor"]


def open_executor(
    *,
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: PathLike | None = None,
    scheduler: Any = None,
) -> Executor:
    """Return an executor, to be used in a `with` block.

    Parameters
    ----------
    threads
        None or -1 for all usable cores, -2 for all but one, and so on.
    memory
        A budget for the whole process, in bytes or as text such as "4GB" or "512MiB".
    work_dir
        A folder for scratch files, and for the shards that let an interrupted run resume.
    scheduler
        The address of a Dask scheduler, or a `dask.distributed.Client`.
    """
    if scheduler is None:
        return ThreadedExecutor(threads, memory, work_dir)
    import_extra("distributed", "dask", "Running on a cluster")
    from patchpool.shards.cluster import ClusterExecutor

    return ClusterExecutor(threads, memory, work_dir, scheduler)
