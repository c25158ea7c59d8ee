"""What the live model makes of the images that are in view, a block at a time."""

from typing import NamedTuple, cast

import numpy as np

from patchpool.datasets.legend import UNLABELLED
from patchpool.images.windows import Pair, Window, within
from patchpool.model.outlining import Segmenter, outline, reach
from patchpool.network.layers import Maps
from patchpool.painting.large import square, squares
from patchpool.painting.pixels import Pixels
from patchpool.tasks.regions import Segmentation

_BLOCK, _LONE_BLOCK = 1024, 2048
_MOST_BYTES = 2**26


class View(NamedTuple):
    """The window of an image that a tab shows, halved `level` times."""

    row: int
    window: Window
    level: int


class Block(NamedTuple):
    """Classes and confidences (2, H, W), halved `level` times, and each class's area and count.

    The `edition` numbers the model that made them.
    """

    edition: int
    level: int
    layers: np.ndarray
    census: np.ndarray


class LiveMaps:
    """One thread classifies blocks, and any may read them."""

    def __init__(self, pixels: Pixels) -> None:
        self._pixels, self.scratch = pixels, Maps()
        self._blocks: dict[tuple[int, Pair], Block] = {}

    def _side(self, row: int) -> int:
        return _LONE_BLOCK if max(self._pixels.size(row)) <= _LONE_BLOCK else _BLOCK

    def stale(self, view: View, edition: int, most: int | None = None) -> list[Pair]:
        """List the blocks that are out of date, among the `most` nearest to the view's middle."""
        side, middle = self._side(view.row), [(s.start + s.stop) / 2 for s in view.window]
        places = squares(view.window, side)
        places.sort(key=lambda at: np.hypot(*(np.add(at, 0.5) * side - middle)))
        held = ((place, self._blocks.get((view.row, place))) for place in places[:most])
        return [
            at for at, own in held if not own or own.edition < edition or own.level > view.level
        ]

    def classify(self, view: View, place: Pair, model: Segmenter, edition: int) -> None:
        """Bring a block up to date, in as much detail as the view shows."""
        from scipy.ndimage import find_objects

        side, size = self._side(view.row), self._pixels.size(view.row)
        own, seen = (square(*place, side, size, margin) for margin in (0, reach(model)))
        found = outline(model, self._pixels.read(view.row, seen), self.scratch)
        kept, measuring = within(own, seen), cast(Segmentation, model.task).measuring
        census = np.zeros((2, UNLABELLED), np.int64)
        for number in range(model.head.outputs):
            census[0, number] = area = np.count_nonzero(found.classes[kept] == number)
            if area and number != measuring.background:
                # An object that crosses blocks belongs to the one that has its box's corner.
                census[1, number] = sum(
                    all(a.start <= b.start < a.stop for a, b in zip(kept, box, strict=True))
                    for box in find_objects(measuring.numbered(found.classes, number)[0])
                )
        level = view.level if side == _BLOCK else 0
        layers = np.stack([each[kept][:: 1 << level, :: 1 << level] for each in found])
        blocks = {key: each for key, each in self._blocks.items() if key != (view.row, place)}
        blocks[view.row, place] = Block(edition, level, layers, census)
        self._blocks = _within_memory(blocks, view, side)

    def clear(self) -> None:
        """Drop them all."""
        self._blocks = {}

    def read(self, row: int, window: Window, level: int) -> np.ndarray:
        """Give classes and confidences (2, H, W). A window that is not classified is UNLABELLED."""
        rows, columns = (np.arange(span.start, span.stop, 1 << level) for span in window)
        layers = np.full((2, len(rows), len(columns)), UNLABELLED, np.uint8)
        side, blocks = self._side(row), self._blocks
        for place in squares(window, side):
            if block := blocks.get((row, place)):
                down, across = rows // side == place[0], columns // side == place[1]
                own = (rows[down] % side >> block.level, columns[across] % side >> block.level)
                top, left = down.argmax(), across.argmax()
                part = block.layers.take(own[0], axis=1).take(own[1], axis=2)
                layers[:, top : top + len(own[0]), left : left + len(own[1])] = part
        return layers

    def census(self, row: int) -> tuple[np.ndarray, bool]:
        """Sum the areas and counts (2, classes) of what is drawn. Say if the counts are exact."""
        own = [block.census for (at, _), block in self._blocks.items() if at == row]
        is_exact = self._side(row) == _LONE_BLOCK
        return sum(own, np.zeros((2, UNLABELLED), np.int64)), is_exact


def _within_memory(
    blocks: dict[tuple[int, Pair], Block], view: View, side: int
) -> dict[tuple[int, Pair], Block]:
    """Drop the oldest blocks that are out of view."""
    shown = {(view.row, place) for place in squares(view.window, side)}
    spare = [key for key in blocks if key not in shown]
    excess = sum(blocks[key].layers.nbytes for key in spare) - _MOST_BYTES
    for key in spare:
        if excess > 0:
            excess -= blocks.pop(key).layers.nbytes
    return blocks
