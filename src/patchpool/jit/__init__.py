"""The one way kernels are compiled: serial, without the GIL, cached on disk where possible."""

from contextlib import suppress
from typing import Any, cast

import numba

from patchpool.errors import PatchPoolError
from patchpool.jit.cache import KernelCache
from patchpool.jit.subroutines import Function, subroutine
from patchpool.jit.vector_pipeline import VectorCompiler

__all__ = ["kernel", "subroutine", "vector_kernel"]

# Enough to vectorise sums. NaN and infinity keep their meaning, so checks for them still work.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": _FAST_MATH,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise PatchPoolError(
        "patchpool's kernels run only when they are compiled. Unset NUMBA_DISABLE_JIT, or set it "
        "to 0"
    )


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, to be run from a thread pool."""
    return _cached(function, _OPTIONS)


def vector_kernel(function: Function) -> Function:
    """As `kernel`, but far quicker to compile, and run as it is written.

    No loop is vectorised and no sum reordered. It cannot allocate arrays.
    """
    options = {"_nrt": False, "fastmath": _FAST_MATH - {"reassoc"}}
    return _cached(function, _OPTIONS | options | {"pipeline_class": VectorCompiler})


def _cached(function: Function, options: dict[str, Any]) -> Function:
    compiled: Any = numba.njit(**options)(function)
    # Numba raises when no cache folder is writable; compiling in each process still works.
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)  # As `enable_caching` does.
    return cast(Function, compiled)
