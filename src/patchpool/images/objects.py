"""Finding the objects in a mask, and measuring them in pixels or in real units."""

import math
import re
from typing import Any, NamedTuple, Self

import numpy as np

from patchpool.errors import OptionError
from patchpool.images.placement import Box
from patchpool.jit import kernel

PIXELS = "px"
COLUMNS = ("left", "top", "right", "bottom", "x", "y", "area", "length", "unit", "score")
_NO_CLASS = 255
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


def least_pixels(min_area: float | str | None, pixel_size: str | None) -> float:
    """Count the pixels in any least area, or refuse either option."""
    size = PixelSize.of(pixel_size)
    return 0.0 if min_area is None or min_area in (0, "0") else size.pixels_in(min_area)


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


def number_objects(
    inside: np.ndarray, *, least_pixels: float = 0, split_touching: bool = False
) -> tuple[np.ndarray, int]:
    """Number a mask's 8-connected objects from 1, as int32 (H, W), and count them.

    Those of fewer than `least_pixels` are dropped. `split_touching` parts round ones that touch.
    """
    from scipy.ndimage import label

    labels, count = label(inside, np.ones((3, 3)), np.int32)
    if count and least_pixels > 1:
        is_kept = _areas(labels, count) >= least_pixels
        is_kept[0] = False
        numbers = np.cumsum(is_kept, dtype=np.int32) * is_kept
        labels, count = numbers[labels], np.count_nonzero(is_kept)
    if split_touching and count and not labels.all():
        from patchpool.images.touching import part_touching

        return part_touching(labels, least_pixels)
    return labels, int(count)


@kernel
def _areas(labels: np.ndarray, count: int) -> np.ndarray:
    """As `bincount`, which would copy the labels to twice their size."""
    areas = np.zeros(count + 1, np.int64)
    for number in labels.flat:
        areas[number] += 1
    return areas


@kernel
def _tally(labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Give each object's box, and its pixels' count, sum of columns and sum of rows."""
    boxes, sums = np.zeros((count, 4), np.int64), np.zeros((count, 3), np.int64)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            at = labels[y, x] - 1
            if at >= 0:
                if not sums[at, 0]:
                    boxes[at, 0], boxes[at, 1] = x, y
                boxes[at, 0], boxes[at, 2] = min(boxes[at, 0], x), max(boxes[at, 2], x + 1)
                boxes[at, 3] = y + 1
                sums[at, 0] += 1
                sums[at, 1] += x
                sums[at, 2] += y
    return boxes, sums


@kernel
def _diameters(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The greatest distance between two pixels' centres, and one more for their own width."""
    # The farthest pair are both ends of rows, so only those are kept.
    ends = np.cumsum(boxes[:, 3] - boxes[:, 1])
    firsts, lasts = np.full(ends[-1], -1, np.int32), np.zeros(ends[-1], np.int32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            at = labels[y, x] - 1
            if at >= 0:
                row = ends[at] - boxes[at, 3] + y
                lasts[row] = x
                if firsts[row] < 0:
                    firsts[row] = x
    squares = np.zeros(len(boxes), np.int64)
    for at in range(len(boxes)):
        widest = boxes[at, 2] - boxes[at, 0] - 1
        for upper in range(ends[at] - boxes[at, 3] + boxes[at, 1], ends[at]):
            for lower in range(ends[at] - 1, upper - 1, -1):
                if (lower - upper) ** 2 + widest**2 <= squares[at] or firsts[upper] < 0:
                    break
                if firsts[lower] >= 0:
                    across = max(lasts[lower] - firsts[upper], lasts[upper] - firsts[lower])
                    squares[at] = max(squares[at], (lower - upper) ** 2 + across**2)
    return np.sqrt(squares) + 1


def measure_objects(labels: np.ndarray, scores: np.ndarray, size: PixelSize) -> list[Measured]:
    """Measure the objects that `labels` (H, W) numbers from 1, each of which has a score."""
    labels = np.ascontiguousarray(labels, np.int32)
    if not (count := int(labels.max(initial=0))):
        return []
    boxes, sums = _tally(labels, count)
    rows = zip(boxes.tolist(), sums.tolist(), _diameters(labels, boxes).tolist(), strict=True)
    found = []
    for at, (box, (pixels, x, y), diameter) in enumerate(rows):
        if pixels:
            centre = x / pixels + 0.5, y / pixels + 0.5
            sizes = float(pixels * size.side**2), diameter * size.side
            found.append(Measured(Box(*box), *centre, *sizes, size.unit, float(scores[at])))
    return found


def drop_specks(class_map: np.ndarray, least_pixels: float) -> np.ndarray:
    """Give each object of fewer than `least_pixels` the commonest class around it, in a new map.

    Class 0 is the background, and 255 has no label: neither is made of objects.
    """
    from scipy.ndimage import find_objects

    if least_pixels <= 1:
        return class_map.copy()
    classes = np.pad(np.ascontiguousarray(class_map), 1, constant_values=_NO_CLASS)
    specks, total = np.zeros(classes.shape, np.int32), 0
    for value, window in enumerate(find_objects(classes, _NO_CLASS - 1), 1):
        if window is not None:
            labels, count = number_objects(classes[window] == value)
            is_speck = _areas(labels, count) < least_pixels
            is_speck[0] = False
            specks[window] += ((np.cumsum(is_speck, dtype=np.int32) + total) * is_speck)[labels]
            total += int(is_speck.sum())
    flat, width = classes.reshape(-1), classes.shape[1]
    places = np.flatnonzero(specks)
    owners = specks.reshape(-1)[places].astype(np.int64)
    steps = np.add.outer([-width, 0, width], [-1, 0, 1]).ravel()
    # Specks have no say, so one that lies among others waits until they are settled.
    flat[places] = _NO_CLASS
    while (has_say := flat[around := places[:, None] + steps] != _NO_CLASS).any():
        voters, at = np.divmod(
            np.unique((owners[:, None] * flat.size + around)[has_say]), flat.size
        )
        choices, votes = np.unique(voters * 256 + flat[at], return_counts=True)
        ranked = choices[np.lexsort((-votes, choices // 256))]
        settled, best = np.unique(ranked // 256, return_index=True)
        chosen = np.full(total + 1, _NO_CLASS)
        chosen[settled] = ranked[best] % 256
        flat[places] = chosen[owners]
        places, owners = (each[chosen[owners] == _NO_CLASS] for each in (places, owners))
    flat[places] = 0
    return classes[1:-1, 1:-1].copy()
