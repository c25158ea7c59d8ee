"""A digest of all the code that can end up in a module's kernels.

Numba compiles callees, intrinsics, overloads and global constants into a kernel, but watches only
the kernel's own file. Each of those reaches the kernel through an import, so a stamp covers the
module and all that it imports from this package, however indirectly. Stamps are made of bytecode,
which is what Python runs whatever the files' dates are, and which needs no parsing.
"""

import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

import llvmlite
import numba
import numpy as np

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = (numba.__version__, llvmlite.__version__, np.__version__)
# All that decides what code does, but for its constants. Paths and line numbers do not.
_FIELDS = (
    "co_qualname",
    "co_code",
    "co_exceptiontable",
    "co_flags",
    "co_argcount",
    "co_posonlyargcount",
    "co_kwonlyargcount",
    "co_names",
    "co_varnames",
    "co_freevars",
)


def digest(value: object) -> str:
    """A short name for a value whose `repr` is the same in every process."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _module_name(path: Path) -> str:
    parts = path.parts[len(_PACKAGE.parts) - 1 : -1]
    return ".".join(parts if path.stem == "__init__" else (*parts, path.stem))


def _status(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


_PATHS = {_module_name(path): path for path in _PACKAGE.rglob("*.py")}
_STATUS_AT_START = {module: _status(path) for module, path in _PATHS.items()}


def stamp(module: str) -> str | None:
    """The stamp of a module's kernels, or None if the files do not show what this process runs.

    That is so once a file has changed under a running process, which may hold either version.
    """
    if getattr(sys, "frozen", False):  # A bundled application holds every module.
        return digest(_status(Path(sys.executable)))
    digests: dict[str, str] = {}
    waiting = {module}
    while waiting:
        name = waiting.pop()
        if name not in _PATHS or _status(_PATHS[name]) != _STATUS_AT_START[name]:
            return None
        digests[name], imported = _read(name)
        waiting |= imported - digests.keys()
    return digest((_LIBRARIES, sorted(digests.items())))


@cache
def _read(module: str) -> tuple[str, set[str]]:
    """A module's own digest, and the modules of this package that it names."""
    code = SourceFileLoader(module, str(_PATHS[module])).get_code(module)
    assert code is not None
    blocks = list(_blocks(code))
    names = {name for block in blocks for name in block.co_names}
    # Imports are absolute, so each leaves a full name. `from package import module` leaves two.
    imported = names & _PATHS.keys()
    for candidate in sorted(_PATHS):
        package, _, last = candidate.rpartition(".")
        if package in imported and last in names:
            imported.add(candidate)
    return digest([_meaning(block) for block in blocks]), imported


def _blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _blocks(constant)


def _meaning(block: CodeType) -> list[object]:
    constants = [
        sorted(map(ascii, each)) if isinstance(each, frozenset) else each  # A set has no order.
        for each in block.co_consts
        if not isinstance(each, CodeType)
    ]
    return [constants, *(getattr(block, field) for field in _FIELDS)]
