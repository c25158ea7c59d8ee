"""One image's labels, as compressed squares, so that only what is painted takes any room."""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Self

import numpy as np

from patchpool.datasets.legend import UNLABELLED
from patchpool.images.windows import Pair, Window, sides
from patchpool.painting.large import square, squares, whole

CELL = 256
_LEAST_RADIUS = 0.71  # Any thinner, and a line could slip between the pixels' centres.


def packed(labels: np.ndarray) -> bytes | None:
    """Compress a cell, which is filled out to its full size. One with no labels gives None."""
    if (labels == UNLABELLED).all():
        return None
    full = np.full((CELL, CELL), UNLABELLED, np.uint8)
    full[: len(labels), : labels.shape[1]] = labels
    return zlib.compress(full.tobytes(), 3)


def unpacked(cell: bytes | None) -> np.ndarray:
    """Undo `packed`. The labels are read-only."""
    content = zlib.decompress(cell) if cell else bytes([UNLABELLED]) * CELL**2
    return np.frombuffer(content, np.uint8).reshape(CELL, CELL)


@lru_cache(maxsize=2**14)
def classes_in(cell: bytes) -> frozenset[int]:
    """The numbers of the classes in a packed cell."""
    labels = unpacked(cell).ravel()
    return frozenset(labels[np.r_[True, labels[1:] != labels[:-1]]].tolist()) - {UNLABELLED}


@dataclass(frozen=True, eq=False)
class Strokes:
    """Class numbers for an image of some `size`. It never changes, so threads may share it."""

    size: Pair
    cells: dict[Pair, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, labels: np.ndarray) -> Self:
        """Take a whole mask (H, W)."""
        size = labels.shape[0], labels.shape[1]
        places = squares(whole(size), CELL)
        return cls(size).changed((at, labels[square(*at, CELL, size)]) for at in places)

    @cached_property
    def classes(self) -> frozenset[int]:
        """The numbers of those that it holds."""
        return frozenset().union(*map(classes_in, self.cells.values()))

    def at(self, place: Pair) -> np.ndarray:
        """One cell's labels, (CELL, CELL)."""
        return unpacked(self.cells.get(place))

    def changed(self, cells: Iterable[tuple[Pair, np.ndarray]]) -> Self:
        """Replace some cells' labels."""
        merged = self.cells | {place: packed(labels) for place, labels in cells}
        return type(self)(self.size, {place: own for place, own in merged.items() if own})

    def differences(self, other: "Strokes") -> list[Pair]:
        """List the cells in which two versions differ."""
        return sorted({place for place, _ in self.cells.items() ^ other.cells.items()})

    def read(self, window: Window, step: int = 1) -> np.ndarray:
        """Give a window that starts on a cell. A `step` shrinks it, and no stroke vanishes."""
        shape = [-(-side // step) for side in sides(window)]
        labels, side = np.full(shape, UNLABELLED, np.uint8), CELL // step
        for row, column in self.cells.keys() & set(squares(window, CELL)):
            own = self.at((row, column)).reshape(side, step, CELL).min(axis=1)
            top, left = (
                row * side - window[0].start // step,
                column * side - window[1].start // step,
            )
            part = labels[top : top + side, left : left + side]
            part[:] = own.reshape(side, side, step).min(axis=2)[: len(part), : part.shape[1]]
        return labels

    def brushed(self, points: np.ndarray, width: float, label: int) -> Self:
        """Draw a round brush through `points` (n, 2), which are y and x from the top left."""
        covered = _covered(points, max(width / 2, _LEAST_RADIUS), self.size)
        return self.changed((at, np.where(under, label, self.at(at))) for at, under in covered)

    def relabelled(self, old: int, new: int) -> Self:
        """Give one class's pixels to another."""
        places = (place for place, cell in self.cells.items() if old in classes_in(cell))
        return self.changed((at, np.where(self.at(at) == old, new, self.at(at))) for at in places)

    def reverted(self, before: "Strokes", after: "Strokes") -> tuple[Self, bool]:
        """Undo a change, except where more has been painted since. Say if all of it was undone."""
        is_whole = True

        def cell(place: Pair) -> tuple[Pair, np.ndarray]:
            nonlocal is_whole
            old, new, now = before.at(place), after.at(place), self.at(place)
            is_whole &= not ((now != new) & (now != old) & (old != new)).any()
            return place, np.where(now == new, old, now)

        return self.changed(map(cell, before.differences(after))), is_whole


def _covered(points: np.ndarray, radius: float, size: Pair) -> Iterator[tuple[Pair, np.ndarray]]:
    """Mark, in each cell near a line, the pixels whose centres lie within `radius` of it."""
    segments: dict[Pair, list[tuple[np.ndarray, np.ndarray, list[int], list[int]]]] = {}
    for start, end in pairwise([points[0], *points]):
        # Short pieces have small boxes, so a long diagonal does not touch the whole image.
        pieces = int(np.abs(end - start).max() // CELL) + 1
        for first, last in pairwise(np.linspace(start, end, pieces + 1)):
            low = np.floor(np.minimum(first, last) - radius).clip(0, size).astype(int).tolist()
            high = np.ceil(np.maximum(first, last) + radius).clip(0, size).astype(int).tolist()
            for place in squares(np.s_[low[0] : high[0], low[1] : high[1]], CELL):
                segments.setdefault(place, []).append((first, last - first, low, high))
    for place, own in segments.items():
        under, corner = np.zeros((CELL, CELL), bool), np.multiply(place, CELL)
        for first, way, low, high in own:
            (top, left), (bottom, right) = np.subtract([low, high], corner).clip(0, CELL)
            y = np.arange(top, bottom)[:, None] + (corner[0] + 0.5 - first[0])
            x = np.arange(left, right) + (corner[1] + 0.5 - first[1])
            along = ((y * way[0] + x * way[1]) / max(way @ way, 1e-12)).clip(0, 1)
            distances = np.square(y - along * way[0]) + np.square(x - along * way[1])
            under[top:bottom, left:right] |= distances <= radius**2
        yield place, under
