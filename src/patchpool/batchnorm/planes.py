"""A whole pass over planes (outer, C, inner), a group of channels at a time, on several threads.

Maps that fit in the cache take less time than a sleeping thread needs to wake. So helpers stay
awake for a moment after each pass, and take their parts of the next without waiting for the GIL.
"""

import os
import threading
from concurrent.futures import Future
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from patchpool.batchnorm import kernels
from patchpool.batchnorm.mailbox import (
    claim,
    finish_part,
    new_mailbox,
    post,
    posted_job,
    wait_for_parts,
)
from patchpool.jit import kernel
from patchpool.simd import pointer
from patchpool.threads import thread_pool

MEASURE, NORMALISE, BACKPROPAGATE = 1, 2, 4
_IDLE_TRIES = 2**19  # About a fifth of a millisecond.


class Job(NamedTuple):
    """The operands of the `steps`, as `kernels` takes them. All arrays are C-contiguous.

    An operand that the steps do not use may be any array of its type. `parts` holds each part's
    first channel and its last + 1, and `finite` gets whether its results were.
    """

    steps: int
    X: ndarray
    dY: ndarray
    out: ndarray
    mean: ndarray
    variance: ndarray
    gamma: ndarray
    beta: ndarray
    eps: float
    share: float
    sums: ndarray
    terms: ndarray
    parts: ndarray
    finite: ndarray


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
def _take_part(mailbox: ndarray, operands: tuple, leading: bool) -> None:
    """Lead a job until it is finished, or help with jobs of its type for as long as they come."""
    shared = pointer(mailbox)
    if leading:
        post(shared, operands, len(operands[-1]))
    while True:
        part = claim(shared, 1 if leading else _IDLE_TRIES)
        if part < 0:
            break
        _do_part(posted_job(shared, operands), part)
        finish_part(shared)
    if leading:
        wait_for_parts(shared)


class _Crew:
    """Helpers for one job at a time."""

    def __init__(self) -> None:
        self.mailbox, self.lock, self.helpers = new_mailbox(), threading.Lock(), list[Future]()


@cache
def _crew(threads: int, dtype: np.dtype) -> _Crew:
    return _Crew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_crew.cache_clear)


def _emptied(operand: object) -> object:
    """Give a value of the operand's type, so that a helper keeps no caller's array alive."""
    return np.empty((0,) * operand.ndim, operand.dtype) if isinstance(operand, ndarray) else operand


def run(job: Job, threads: int) -> bool:
    """Do a job, and return whether its results are finite."""
    operands, wanted = tuple(job), min(threads, len(job.parts)) - 1
    crew = _crew(threads, job.X.dtype)
    if not wanted or crew.lock.locked():
        _take_part(new_mailbox(), operands, True)
        return all(job.finite.tolist())
    with crew.lock:
        crew.helpers = [helper for helper in crew.helpers if not helper.done()]
        while len(crew.helpers) < wanted:
            example = tuple(map(_emptied, operands))
            helper = thread_pool(threads).submit(_take_part, crew.mailbox, example, False)
            crew.helpers.append(helper)
        _take_part(crew.mailbox, operands, True)
    return all(job.finite.tolist())
