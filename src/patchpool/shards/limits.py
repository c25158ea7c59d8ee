"""How many cores and how much memory a run may use."""

import math
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from numbers import Integral, Real
from pathlib import Path

from patchpool.errors import OptionError
from patchpool.threads import available_threads

_DEFAULT_SHARE = 0.7  # Of the machine's or the container's memory.
_STORED_SHARE = 0.75  # Of the budget. The rest is left for the functions' own arrays.
_MACHINE_RESERVE = 512 * 2**20
_SIZE = re.compile(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", re.IGNORECASE)
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")


def count_threads(threads: int | None) -> int:
    """Resolve a thread count given as scikit-learn's `n_jobs`, except that None is all cores."""
    if threads is None:
        threads = -1
    if not isinstance(threads, Integral) or threads == 0:
        raise OptionError(
            f"The number of threads must be a positive integer, or -1 for all, not {threads!r}"
        )
    if threads > 0:
        return int(threads)
    return max(1, round(_cores() * _worker_share()) + 1 + int(threads))


def _cores() -> int:
    return int(min(available_threads(), _container_cores()))


def _worker_share() -> float:
    """This process's share of the machine, which joblib sets by OpenMP's limit."""
    limit, process = os.environ.get("OMP_NUM_THREADS", ""), sys.modules.get("multiprocessing")
    if process is None or process.parent_process() is None or not limit.isdigit():
        return 1
    return min(max(int(limit), 1) / _cores(), 1)


def parse_memory(memory: float | str) -> int:
    """Convert a number, or text such as "4GB" or "512MiB", to bytes."""
    size = 0.0
    if isinstance(memory, str) and (match := _SIZE.fullmatch(memory.strip())):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = float(number) * (1024 if binary else 1000) ** power
    elif isinstance(memory, Real) and not isinstance(memory, bool):
        size = float(memory)
    if not 1 <= size < math.inf:
        raise OptionError(f"Memory must be a size such as 4GB or 512MiB, not {memory!r}")
    return round(size)


def default_memory() -> int:
    """Return a safe budget. It ignores other programs, so it is the same in every run."""
    import psutil

    limits = [
        *_cgroup_settings("", "memory.max"),
        *_cgroup_settings("", "memory.high"),
        *_cgroup_settings("memory", "memory.limit_in_bytes"),
    ]
    sizes = [int(limit) for (limit,) in limits if limit.isdigit()]
    return int(_DEFAULT_SHARE * _worker_share() * min([psutil.virtual_memory().total, *sizes]))


def has_room(nbytes: int, budget: int) -> bool:
    """Tell whether the process, and the machine, can spare `nbytes` more for stored shards."""
    import psutil

    return (
        psutil.Process().memory_info().rss + nbytes <= _STORED_SHARE * budget
        and psutil.virtual_memory().available - nbytes >= _MACHINE_RESERVE
    )


@cache
def _container_cores() -> float:
    """Return the container's CPU quota in whole cores, or infinity."""
    quotas = list(_cgroup_settings("", "cpu.max"))
    for quota, period in zip(
        _cgroup_settings("cpu", "cpu.cfs_quota_us"),
        _cgroup_settings("cpu", "cpu.cfs_period_us"),
        strict=False,
    ):
        quotas.append(quota + period)
    cores = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return min(cores, default=math.inf)


def _cgroup_settings(controller: str, name: str) -> Iterator[list[str]]:
    """Yield the words of file `name` in this process's control group and in each one above it.

    `controller` is empty for version 2. Systems without control groups yield nothing.
    """
    for line in _read(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                if words := _read(_CGROUP_ROOT / controller / folder / name).split():
                    yield words


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
