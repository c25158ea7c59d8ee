"""Where the tiles lie in a scene, and which are read together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral

from patchpool.errors import OptionError
from patchpool.images.formats import MAX_PIXELS

MAX_TILES = 100_000_000

Pair = tuple[int, int]
Window = tuple[slice, slice]


def checked_pair(name: str, value: int | Sequence[int]) -> Pair:
    """Validate a tile or a stride, given as one number or as (height, width)."""
    sides = list(value) if isinstance(value, Sequence) else [value]
    if len(sides) not in (1, 2) or not all(
        isinstance(side, Integral) and 1 <= side <= MAX_PIXELS for side in sides
    ):
        raise OptionError(
            f"The {name} must be a number of pixels, or a height and a width, not {value!r}"
        )
    return int(sides[0]), int(sides[-1])


@dataclass(frozen=True)
class Tiling:
    """The whole tiles of a scene, from its top left corner. Every pair is (down, across)."""

    scene: Pair
    tile: Pair
    stride: Pair

    @property
    def shape(self) -> Pair:
        """Rows and columns of tiles."""
        return self._fitting(self.scene)

    @property
    def uncovered(self) -> Pair:
        """Pixels beyond the last row of tiles, and beyond the last column."""
        down, across = ((self.scene[axis] - self.tile[axis]) % self.stride[axis] for axis in (0, 1))
        return down, across

    def _fitting(self, size: Pair) -> Pair:
        rows, columns = ((size[axis] - self.tile[axis]) // self.stride[axis] + 1 for axis in (0, 1))
        return rows, columns

    def pieces(self, block: Pair, pixels: int) -> Iterator[tuple[Window, Window]]:
        """Yield windows of the map, each with the window of the scene that its tiles cover.

        A window has about `pixels` pixels, but is no smaller than a tile or a `block` of the file.
        """
        # Blocks on a window's border are decoded twice, so it should be several blocks high.
        width = max(block[1], pixels // max(4 * block[0], self.tile[0]), self.tile[1])
        width = min(width, self.scene[1])
        steps = self._fitting((max(block[0], pixels // width, self.tile[0]), width))
        for rows, down in self._runs(0, steps[0]):
            for columns, across in self._runs(1, steps[1]):
                yield (rows, columns), (down, across)

    def _runs(self, axis: int, step: int) -> Iterator[tuple[slice, slice]]:
        count, stride = self.shape[axis], self.stride[axis]
        for first in range(0, count, step):
            last = min(first + step, count) - 1
            yield slice(first, last + 1), slice(first * stride, last * stride + self.tile[axis])
