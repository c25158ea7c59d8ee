"""Writing text. Whatever names it holds, it reaches the terminal as visible characters."""

import io
import json
import math
import os
import re
import sys
from contextlib import suppress
from typing import Any, TextIO

from patchpool.files import as_utf8

# Control codes, line separators, overrides of writing direction, and undecodable bytes.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PARAMETER = re.compile(r"(?<![^\s(])`([a-z_]+)(?:=True)?`(?![^\s.,:;)])")


def _escape(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) & 0xFF:02x}"
    return match[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Spell out the characters that would command a terminal, or that cannot be encoded."""
    return _HIDDEN.sub(_escape, as_utf8(text))


def with_flags(text: str) -> str:
    """Respell the parameters that the library names, such as `input_range`, as flags."""
    return _PARAMETER.sub(lambda match: "--" + match[1].replace("_", "-"), text)


def show(*lines: str) -> None:
    """Write results to standard output."""
    print(*map(printable, lines), sep="\n", flush=True)


def table_output() -> TextIO:
    """Make standard output UTF-8 whatever the locale, as a table's file would be."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return sys.stdout


def tell(*lines: str) -> None:
    """Write remarks to standard error. The work goes on even if nobody is reading."""
    with suppress(OSError):
        print(*map(printable, map(with_flags, lines)), sep="\n", file=sys.stderr, flush=True)


def is_one_screen() -> bool:
    """Whether results and remarks reach the same terminal or log."""
    with suppress(OSError, ValueError):
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    return False


def announce(warnings: list[str]) -> None:
    """Write warnings to standard error."""
    for text in warnings:
        tell(f"Warning: {text}")


def as_json(values: Any) -> str:
    """Spell plain values as one line of ASCII JSON, with null for numbers that JSON lacks."""
    try:
        return json.dumps(values, allow_nan=False)
    except ValueError:
        return json.dumps(_finite(values))


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_result(values: dict[str, Any], lines: list[str], *, json: bool) -> None:
    """Write a command's result, for a program or for a person."""
    if "warnings" in values:
        values = values | {"warnings": list(map(with_flags, values["warnings"]))}
    show(*([as_json(values)] if json else lines))
