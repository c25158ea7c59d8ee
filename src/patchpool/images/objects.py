"""Measuring the objects in a mask, in pixels or in real units."""

import math
import re
from typing import Any, NamedTuple, Self

import numpy as np

from patchpool.errors import OptionError
from patchpool.images.placement import Box

PIXELS = "px"
COLUMNS = ("left", "top", "right", "bottom", "x", "y", "area", "length", "unit", "score")
_METRES = {"nm": 1e-9, "um": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3, "in": 0.0254}
_QUANTITY = re.compile(r"(?P<number>[\d.]+(?:e[-+]?\d+)?)\s*(?P<unit>[a-z]*)(?P<squared>\^?2|²)?")


def _quantity(given: Any) -> tuple[float, str, bool]:
    """Give a number, its unit, and whether that is squared. The number is 0 if there is none."""
    text = re.sub("[µμ]", "u", str(given).strip().lower())  # The micro sign, or Greek mu.
    try:
        if (found := _QUANTITY.fullmatch(text)) and math.isfinite(value := float(found["number"])):
            return value, found["unit"], bool(found["squared"])
    except ValueError:
        pass
    return 0, "", False


class PixelSize(NamedTuple):
    """The side of one of an image's own pixels."""

    side: float = 1.0
    unit: str = PIXELS

    @classmethod
    def of(cls, given: str | None) -> Self:
        """Read a length such as "0.1mm". Without one, sizes stay in pixels."""
        if given is None:
            return cls()
        side, unit, squared = _quantity(given)
        if not side or unit not in _METRES or squared:
            raise OptionError(
                f"`pixel_size` must be a length such as 0.1mm, in {', '.join(_METRES)}; "
                f"not {given!r}"
            )
        return cls(side, unit)

    def pixels_in(self, area: float | str) -> float:
        """Count the pixels in a least area, such as 40 or "0.5mm2". A bare number is in pixels."""
        value, unit, squared = _quantity(area)
        if value and unit in ("", PIXELS):
            return value
        if not (value and squared and unit in _METRES):
            raise OptionError(
                f"`min_area` must be a number of pixels, or an area such as 0.5mm2; not {area!r}"
            )
        if self.unit == PIXELS:
            raise OptionError(f"A `min_area` of {area} needs `pixel_size`")
        return value * (_METRES[unit] / _METRES[self.unit] / self.side) ** 2


class Measured(NamedTuple):
    """One object. Its box and its centre (`x`, `y`) are in pixels from the top left.

    `length` is the greatest distance across it, in the `unit`, and `area` is in that unit squared.
    """

    box: Box
    x: float
    y: float
    area: float
    length: float
    unit: str
    score: float

    def values(self) -> tuple[Any, ...]:
        """List it in the order of the `COLUMNS`."""
        return (*self.box, *self[1:])


def _diameter(inside: np.ndarray) -> float:
    """The greatest distance between two pixels' centres, and one more for their own width."""
    inside = inside.T if len(inside) > inside.shape[1] else inside
    # The farthest pair are both ends of rows, and this way round there are fewer rows.
    rows = np.flatnonzero(inside.any(axis=1))
    first, last = inside[rows].argmax(axis=1), inside[rows, ::-1].argmax(axis=1)
    across = (inside.shape[1] - 1 - last)[:, None] - first
    return float(np.sqrt((np.square(across) + np.square(rows[:, None] - rows)).max())) + 1


def measure_objects(labels: np.ndarray, scores: np.ndarray, size: PixelSize) -> list[Measured]:
    """Measure the objects that `labels` (H, W) numbers from 1, each of which has a score."""
    from scipy.ndimage import find_objects

    found = []
    for at, window in enumerate(find_objects(labels)):
        if window is not None:
            (rows, columns), inside = window, labels[window] == at + 1
            count, box = inside.sum(), Box(columns.start, rows.start, columns.stop, rows.stop)
            x, y = (
                start + float(sums @ (np.arange(len(sums)) + 0.5) / count)
                for start, sums in zip(box[:2], (inside.sum(0), inside.sum(1)), strict=True)
            )
            sizes = float(count * size.side**2), _diameter(inside) * size.side
            found.append(Measured(box, x, y, *sizes, size.unit, float(scores[at])))
    return found
