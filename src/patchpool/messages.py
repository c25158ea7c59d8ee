"""Wording shared by errors, notes and reports."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from patchpool.errors import DataError, PatchPoolError


def counted(number: int, noun: str) -> str:
    """Return "1 band" or "13 bands"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(rate: float | None) -> str:
    """Spell a rate, without rounding a few errors, or a few successes, away."""
    if rate is None:
        return "–"
    if 0 < min(rate, 1 - rate) < 0.001:
        return f"{min(max(rate, 0.0001), 0.9999):.2%}"
    return f"{rate:.1%}"


def number_text(value: float, digits: int = 4) -> str:
    """Spell a value to so many digits, or with two decimals if it has too many whole ones."""
    if not 10 ** (digits - 2) <= abs(value) < 1e15:
        return f"{value:.{digits}g}"
    return f"{value:.2f}".rstrip("0").rstrip(".")


def byte_size(count: int) -> str:
    """Spell a number of bytes."""
    for unit, size in (("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:,.1f} {unit}"
    return f"{count / 1e3:.0f} kB"


def some_of(names: Sequence[str], shown: int = 3) -> str:
    """List the first few names, and count the rest."""
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


def failure_line(name: str, error: Exception) -> str:
    """Say in one line why `name` cannot be used."""
    if isinstance(error, PatchPoolError):
        reason = str(error)
    elif isinstance(error, MemoryError):
        reason = "there is not enough memory to read it"
    elif isinstance(error, OSError) and error.strerror:
        reason = error.strerror
    else:
        reason = f"it is damaged or unsupported ({str(error) or type(error).__name__})"
    return " ".join(f"{name}: {reason}".splitlines())


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put `name` before any error in the block, and make it a PatchPoolError.

    File libraries meet damage with errors of every type, from `struct.error` to
    `ZeroDivisionError`, so no narrower list would hold.
    """
    try:
        yield
    except Exception as error:
        kind = type(error) if isinstance(error, PatchPoolError) else DataError
        raise kind(failure_line(name, error)) from error
