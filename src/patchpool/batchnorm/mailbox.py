"""Handing the parts of a job to other threads without the GIL, through a shared array.

The array holds the number of parts not yet claimed, the number not yet finished, and the job: any
Numba value. Whoever claims a part may read the job, which stays until every part is finished.
"""

from typing import Any

import numpy as np
from numba.core import types
from numba.core.imputils import impl_ret_borrowed

from patchpool.jit import subroutine
from patchpool.simd import advance, intrinsic

_UNCLAIMED, _UNFINISHED, _JOB = 0, 16, 32  # Far enough apart not to share a cache line.
_JOB_WORDS = 128


def new_mailbox() -> np.ndarray:
    """Make one that has nothing to claim."""
    return np.zeros(_JOB + _JOB_WORDS, np.int64)


@intrinsic
def _read(typing: Any, word: Any) -> Any:
    signature = types.int64(word)
    return signature, lambda _, builder, __, given: builder.load_atomic(*given, "acquire", 8)


@intrinsic
def _add(typing: Any, word: Any, amount: Any) -> Any:
    """Add atomically, and return the value before."""
    signature = types.int64(word, types.int64)
    return signature, lambda _, builder, __, given: builder.atomic_rmw("add", *given, "acq_rel")


@intrinsic
def _write(typing: Any, word: Any, value: Any) -> Any:
    signature = types.int64(word, types.int64)
    return signature, lambda _, builder, __, given: builder.atomic_rmw("xchg", *given, "acq_rel")


@intrinsic
def _put(typing: Any, address: Any, job: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, value = arguments
        assert context.get_abi_sizeof(value.type) <= 8 * _JOB_WORDS
        builder.store(value, builder.bitcast(start, value.type.as_pointer()))

    return types.void(address, job), generate


@intrinsic
def _get(typing: Any, address: Any, like: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, example = arguments
        value = builder.load(builder.bitcast(start, example.type.as_pointer()))
        return impl_ret_borrowed(context, builder, like, value)

    return like(address, like), generate


@subroutine
def post(mailbox: Any, job: Any, parts: int) -> None:
    """Offer a job. The last must be finished."""
    _put(advance(mailbox, _JOB), job)
    _write(advance(mailbox, _UNFINISHED), parts)
    _write(advance(mailbox, _UNCLAIMED), parts)


@subroutine
def claim(mailbox: Any, tries: int) -> int:
    """Return the number of a part that is now the caller's, or −1 if none is offered in time."""
    unclaimed = advance(mailbox, _UNCLAIMED)
    for _ in range(tries):
        if _read(unclaimed) > 0:
            part = _add(unclaimed, -1) - 1
            if part >= 0:  # Or another thread was quicker.
                return part
    return -1


@subroutine
def posted_job(mailbox: Any, like: Any) -> Any:
    """Read the job of a claimed part. It must have the type of `like`."""
    return _get(advance(mailbox, _JOB), like)


@subroutine
def finish_part(mailbox: Any) -> None:
    """Report that a claimed part is done."""
    _add(advance(mailbox, _UNFINISHED), -1)


@subroutine
def wait_for_parts(mailbox: Any) -> None:
    """Return once every part is finished."""
    while _read(advance(mailbox, _UNFINISHED)) > 0:
        pass
