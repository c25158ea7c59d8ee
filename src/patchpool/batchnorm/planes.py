"""A whole pass over planes (outer, C, inner), a group of channels at a time, on several threads.

Maps that fit in the cache take less time than a sleeping thread needs to wake. So helpers stay
awake for a moment after each pass, and take their parts of the next without waiting for the GIL.
"""

import os
import threading
from concurrent.futures import Future
from functools import cache

import numpy as np
from numpy import ndarray

from patchpool.batchnorm import kernels, mailbox
from patchpool.jit import kernel
from patchpool.simd import pointer
from patchpool.threads import thread_pool

MEASURE, NORMALISE, BACKPROPAGATE = 1, 2, 4
_IDLE_TRIES = 2**19  # About a fifth of a millisecond.


@kernel
def _do_part(operands: tuple, part: int) -> None:
    steps, X, dY, out, mean, variance, gamma, beta, eps, share, sums, terms, parts, finite = (
        operands
    )
    start, stop, finite[part] = parts[part, 0], parts[part, 1], True
    if steps & MEASURE:
        kernels.sum_planes(X, sums, start, stop)
        kernels.finish_moments(X[0, :, 0], X.shape[0] * X.shape[2], sums, start, stop)
    if steps & NORMALISE:
        kernels.forward_terms(mean, variance, gamma, beta, eps, terms, start, stop)
        finite[part] = kernels.normalise_planes(X, terms, out, start, stop)
    if steps & BACKPROPAGATE:
        kernels.sum_plane_gradients(X, dY, mean, sums, start, stop)
        finite[part] = kernels.backward_terms(
            mean, variance, gamma, eps, share, sums, terms, start, stop
        )
        kernels.backpropagate_planes(X, dY, terms, out, start, stop)


@kernel
def _take_part(box: ndarray, operands: tuple, leading: bool) -> None:
    """Lead a job until it is finished, or help with jobs of its type for as long as they come."""
    shared = pointer(box)
    if leading:
        mailbox.post(shared, operands, len(operands[-1]))
    while True:
        part = mailbox.claim(shared, 1 if leading else _IDLE_TRIES)
        if part < 0:
            break
        _do_part(mailbox.posted_job(shared, operands), part)
        mailbox.finish_part(shared)
    if leading:
        mailbox.wait_for_parts(shared)


class _Crew:
    """Helpers for one job at a time."""

    def __init__(self) -> None:
        self.box, self.lock, self.helpers = mailbox.new_mailbox(), threading.Lock(), list[Future]()


@cache
def _crew(threads: int, dtype: np.dtype) -> _Crew:
    return _Crew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.cache_clear)


def _emptied(operand: object) -> object:
    """Give a value of the operand's type, so that a helper keeps no caller's array alive."""
    return np.empty((0,) * operand.ndim, operand.dtype) if isinstance(operand, ndarray) else operand


def run(job: tuple, parts: ndarray, threads: int) -> bool:
    """Do a job, and return whether its results are finite.

    `job` has the operands that `_do_part` names before `parts`. Its arrays are C-contiguous, and
    one that the steps do not use may be any of its type. A part is a first channel and a last + 1.
    """
    finite, wanted = np.empty(len(parts), bool), min(threads, len(parts)) - 1
    operands, crew = (*job, parts, finite), _crew(threads, job[1].dtype)
    if not wanted or crew.lock.locked():
        _take_part(mailbox.new_mailbox(), operands, True)
        return all(finite.tolist())
    with crew.lock:
        crew.helpers = [helper for helper in crew.helpers if not helper.done()]
        while len(crew.helpers) < wanted:
            example = tuple(map(_emptied, operands))
            helper = thread_pool(threads).submit(_take_part, crew.box, example, False)
            crew.helpers.append(helper)
        _take_part(crew.box, operands, True)
    return all(finite.tolist())
