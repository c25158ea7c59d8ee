"""Checks on the scalar options that the functions and the layer share."""

from math import inf

from patchpool.errors import OptionError


def checked_eps(eps: float) -> float:
    if not 0 < eps < inf:
        raise OptionError(f"eps must be positive and finite, not {eps}")
    return float(eps)


def checked_momentum(momentum: float) -> float:
    if not 0 <= momentum <= 1:
        raise OptionError(f"the momentum must be between 0 and 1, not {momentum}")
    return float(momentum)


def checked_threads(threads: int | None) -> int | None:
    if threads is not None and threads < 1:
        raise OptionError(f"threads must be at least 1, or None for every core, not {threads}")
    return threads
