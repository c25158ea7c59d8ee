"""Turning names, cells and array values into class labels, numeric targets and groups."""

import math
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from patchpool.errors import DataError, OptionError
from patchpool.files import as_utf8
from patchpool.messages import counted, some_of

_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")
_FRACTION = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def composed(text: str) -> str:
    """Spell accents one way, whichever way the file system does."""
    return unicodedata.normalize("NFC", text if text.isascii() else as_utf8(text))


def _as_name(text: str) -> str:
    """Spell alike the names that look alike, as one pasted from a web page may not be."""
    return _NO_BREAK_SPACE.sub(" ", composed(text))


def extract(pattern: str, paths: Sequence[str], flag: str, *, required: bool = True) -> list[str]:
    """Find `pattern` in each file's name, or in its path if the pattern has a slash."""
    try:
        regex = re.compile(composed(pattern))
    except re.error as error:
        raise OptionError(f"{flag} '{pattern}' is not a regular expression: {error}") from error
    found = []
    for path in paths:
        match = regex.search(composed(path if "/" in pattern else path.rpartition("/")[2]))
        # The first group that took part in the match, or else all of it.
        found.append(next(filter(None, match.groups() or [match[0]]), "") if match else "")
    unmatched = [path for path, text in zip(paths, found, strict=True) if not text]
    if unmatched and required:
        raise DataError(
            f"{flag} '{pattern}' finds nothing in {counted(len(unmatched), 'name')}: "
            f"{some_of(unmatched)}"
        )
    return found


def as_labels(texts: Sequence[str], places: Sequence[str], regression: bool) -> np.ndarray:
    """Return class names, or numbers for regression. `places` locate the texts for errors."""
    if regression:
        return _as_targets(texts, places)
    names = {text: _as_name(text) for text in set(texts)}
    return np.array([names[text] for text in texts])


def as_names(values: Sequence[str]) -> list[str]:
    """Spell a column's values one way. pandas may have turned the integer 3 into 3.0."""
    distinct = set(values)
    names = {value: _as_name(value) for value in distinct}
    whole = {value: match[1] for value in distinct if (match := _WHOLE_FLOAT.fullmatch(value))}
    if not any(_FRACTION.fullmatch(value) for value in distinct - set(whole)):
        names |= whole
    return [names[value] for value in values]


def is_number(text: str) -> bool:
    digits = text.lstrip("+-−")
    return digits.isdigit() or bool(_FRACTION.fullmatch(digits))


def class_names(values: Sequence[str]) -> list[str]:
    """Name classes from a column, unless it plainly holds measurements."""
    names = as_names(values)
    distinct = set(names)
    fractions = sorted(filter(_FRACTION.fullmatch, distinct))
    if len(distinct) > len(values) / 2 and len(fractions) > len(distinct) / 2:
        raise DataError(
            f"its labels look like measurements ({some_of(fractions)}); "
            "pass `regression=True` to predict them"
        )
    return names


def _as_targets(texts: Sequence[str], places: Sequence[str]) -> np.ndarray:
    # A comma is the decimal mark if some value proves it, as 1,5 does and 1,500 does not.
    decimal_comma = any(
        _COMMA_NUMBER.fullmatch(text) and not _MAYBE_THOUSANDS.fullmatch(text) for text in texts
    )
    # Beside decimal commas a point marks thousands, so it is swapped for a mark that is refused.
    marks = str.maketrans(",.−", ".,-") if decimal_comma else str.maketrans("−", "-")
    targets = []
    for text, place in zip(texts, places, strict=True):
        try:
            target = float(text.translate(marks))
        except ValueError:
            target = math.nan
        if not math.isfinite(target) or "_" in text:
            raise DataError(
                f"{place} has the target '{text}'; regression needs plain numbers, such as 1234.5"
            )
        targets.append(target)
    return np.array(targets)
