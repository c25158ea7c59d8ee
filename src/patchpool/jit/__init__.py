"""The one way kernels are compiled: serial, without the GIL, cached on disk where possible."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

from patchpool.errors import PatchPoolError
from patchpool.jit.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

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
    compiled: Any = numba.njit(**_OPTIONS)(function)
    # Numba raises when no cache folder is writable; compiling in each process still works.
    with suppress(RuntimeError):
        compiled._cache = KernelCache(function)  # As `enable_caching` does.
    return cast(Function, compiled)


def subroutine(function: Function) -> Function:
    """Compile a function that only kernels call, and which is cached as part of them."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))
