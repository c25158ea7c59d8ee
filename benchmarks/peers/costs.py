"""The time and peak memory of a call or of a whole process, on Linux."""

import ctypes
import math
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from numba.core import event

_REPEAT_SECONDS = 0.1
# A child's peak starts at its parent's, so a bare interpreter stands between.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss * 1024}", end="")
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    out: str = ""
    err: str = ""


def duration(seconds: float) -> str:
    return f"{seconds:,.2f} s" if seconds >= 1 else f"{seconds * 1e3:.{2 * (seconds < 0.1)}f} ms"


def size(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.0f} MB" if nbytes >= 1e7 else f"{nbytes / 1e3:,.0f} kB"


def peak_resident() -> int:
    """This process's peak resident memory, in bytes."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _one_call(call: Callable[[], object]) -> Cost:
    ctypes.CDLL(None).malloc_trim(0)  # Or the call would reuse freed pages unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, seconds = peak_resident(), _seconds(call)
    return Cost(seconds, max(peak_resident() - before, 0))


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def call_cost(call: Callable[[], object], once_above: float = math.inf) -> Cost:
    """The best time of a warm call, and how far it raises resident memory.

    A first call that compiles nothing, and takes over `once_above` seconds, counts as warm.
    """
    with event.install_recorder("numba:compile") as compiled:
        cost = _one_call(call)
    if compiled.buffer or cost.seconds < once_above:
        cost = _one_call(call)
    times = [cost.seconds]
    while sum(times) < _REPEAT_SECONDS:
        times.append(_seconds(call))
    return cost._replace(seconds=min(times))


def python_cost(*arguments: object, env: Mapping[str, str] | None = None) -> Cost:
    """Run Python once with these arguments."""
    words = [sys.executable, *map(str, arguments)]
    launch = [sys.executable, "-I", "-S", "-c", _LAUNCHER, *words]
    done = subprocess.run(launch, capture_output=True, text=True, env=env)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stderr}")
    out, _, measured = done.stdout.rpartition("\n")
    seconds, peak = measured.split()
    return Cost(float(seconds), int(peak), out, done.stderr)


def command_cost(*arguments: object) -> Cost:
    """Run a patchpool command, and again if it had to compile."""
    cost = python_cost("-m", "patchpool", *arguments)
    return python_cost("-m", "patchpool", *arguments) if "Compiling" in cost.err else cost
