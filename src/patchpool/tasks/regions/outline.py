"""One image's map of classes, and the objects in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchpool.datasets.legend import UNLABELLED
from patchpool.images.objects import (
    Measured,
    PixelSize,
    drop_specks,
    measure_objects,
    number_objects,
)


class Outline(NamedTuple):
    """Each pixel's class number, and that class's probability out of 255. Both are uint8 (H, W)."""

    classes: np.ndarray
    confidence: np.ndarray


class Census(NamedTuple):
    """An outline, with each class's pixels and objects counted."""

    outline: Outline
    pixels: list[int]
    objects: list[int]


@dataclass(frozen=True)
class Measuring:
    """How the maps of so many `classes` become objects.

    Objects of fewer than `least_pixels` are dropped. Any `background` class lies round the objects,
    and is neither dropped, split nor listed.
    """

    classes: int
    background: int | None
    size: PixelSize
    least_pixels: float
    split_touching: bool

    def cleaned(self, outline: Outline) -> Outline:
        """Give each speck the class around it. UNLABELLED pixels stay so."""
        if not self.least_pixels:
            return outline
        # `drop_specks` takes the first class for the background.
        others = [number for number in range(self.classes) if number != self.background]
        order, places = np.full(256, UNLABELLED, np.uint8), np.zeros(256, np.uint8)
        order[: len(others) + 1] = self.background or 0, *others
        places[[*others, UNLABELLED]] = *range(1, len(others) + 1), UNLABELLED
        return outline._replace(
            classes=order[drop_specks(places[outline.classes], self.least_pixels)]
        )

    def numbered(self, classes: np.ndarray, number: int) -> tuple[np.ndarray, int]:
        """Number one class's objects from 1, and count them."""
        splits = self.split_touching and number != self.background
        return number_objects(classes == number, split_touching=splits)

    def census(self, outline: Outline) -> Census:
        """Count each class's pixels and objects."""
        classes = outline.classes
        pixels = [int(np.count_nonzero(classes == at)) for at in range(self.classes)]
        counts = [area and self.numbered(classes, at)[1] for at, area in enumerate(pixels)]
        return Census(outline, pixels, counts)

    def objects(self, outline: Outline) -> Iterator[tuple[int, Measured]]:
        """Measure each object, whose score is its pixels' mean probability. Give its class too."""
        for number in range(self.classes):
            if number != self.background and (inside := outline.classes == number).any():
                labels, count = self.numbered(outline.classes, number)
                sums, sizes = (
                    np.bincount(labels[inside], weights, count + 1)[1:]
                    for weights in (outline.confidence[inside], None)
                )
                for each in measure_objects(labels, sums / 255 / sizes.clip(1), self.size):
                    yield number, each
