"""Where the tiles lie in a scene, how large they are, and which are read together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from patchpool import progress
from patchpool.errors import DataError, OptionError
from patchpool.images.formats import MAX_PIXELS
from patchpool.images.windows import Pair, Window
from patchpool.model.model import Model

MAX_TILES = 100_000_000

_ALIKE = 1.05  # Scales within this factor are one, as across a UTM zone.
_COARSEST = 1.25  # Enlarging restores no detail, and beyond this the answers suffer.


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
    """The whole tiles of a scene, from its top left corner. Every pair is (down, across).

    The last tile of a side steps back to end at the edge, unless the strides leave gaps anyway.
    """

    scene: Pair
    tile: Pair
    stride: Pair

    @classmethod
    def of_pixels(cls, scene: Pair) -> "Tiling":
        """Make each pixel a tile, so that the map has the scene's own grid."""
        return cls(scene, (1, 1), (1, 1))

    @property
    def shape(self) -> Pair:
        """Rows and columns of tiles."""
        rows, columns = (
            (self.scene[axis] - self.tile[axis]) // self.stride[axis]
            + 1
            + bool(self.remainder(axis))
            for axis in (0, 1)
        )
        return rows, columns

    @property
    def uncovered(self) -> Pair:
        """Pixels beyond the last row of tiles, and beyond the last column."""
        down, across = (self._spare(axis) - self.remainder(axis) for axis in (0, 1))
        return down, across

    def remainder(self, axis: int) -> int:
        """The step to a last tile that comes after less than a stride, or 0 if there is none."""
        return self._spare(axis) if self.stride[axis] <= self.tile[axis] else 0

    def starts(self, axis: int, numbers: np.ndarray) -> np.ndarray:
        """Give the first pixels of these rows of tiles, or of these columns."""
        return np.minimum(numbers * self.stride[axis], self.scene[axis] - self.tile[axis])

    def _spare(self, axis: int) -> int:
        return max(self.scene[axis] - self.tile[axis], 0) % self.stride[axis]

    def pieces(self, block: Pair, pixels: int) -> Iterator[tuple[Window, Window]]:
        """Yield windows of the map, each with the window of the scene that its tiles cover.

        A window has about `pixels` pixels, but is no smaller than a tile or a `block` of the file.
        """
        # Blocks on a window's border are decoded twice, so it should be several blocks high.
        width = max(block[1], pixels // max(4 * block[0], self.tile[0]), self.tile[1])
        width = min(width, self.scene[1])
        height = max(block[0], pixels // width, self.tile[0])
        steps = replace(self, scene=(height, width)).shape
        for rows, down in self._runs(0, steps[0]):
            for columns, across in self._runs(1, steps[1]):
                yield (rows, columns), (down, across)

    def _runs(self, axis: int, step: int) -> Iterator[tuple[slice, slice]]:
        count = self.shape[axis]
        for first in range(0, count, step):
            last = min(first + step, count) - 1
            start, end = self.starts(axis, np.array([first, last])).tolist()
            yield slice(first, last + 1), slice(start, end + self.tile[axis])


def scaled_tile(model: Model, resolution: tuple[float, float] | None, asked: Pair | None) -> Pair:
    """Give the tile for a scene whose pixels are `resolution` metres high and wide.

    Tiles are resized as any image is, so their size can bring the ground to the model's scale.
    """
    native = checked_pair("tile", model.record.native_size)
    learned = model.pixel_format.ground_resolution
    if learned and not (resolution or asked):
        _note_no_scale(learned)
    if resolution is None or learned is None:
        return asked or native
    coarser = np.divide(resolution, learned)
    if _are_alike(coarser):
        return asked or native
    height, width = np.rint(native / coarser).clip(1).astype(int).tolist()
    scales = _scales(resolution, learned)
    # What counts is the detail that was left at the working size.
    working = model.pixel_format.height, model.pixel_format.width
    lacks_detail = (np.minimum(native, working) / (height, width)).max() > _COARSEST
    if asked:
        is_alike = _are_alike(np.divide(asked, (height, width)))
        if lacks_detail or model.pixel_format.frame or not is_alike:
            progress.warn(f"The scene's {scales}, so its answers may be wrong")
        return asked
    if model.pixel_format.frame:
        raise DataError(f"its {scales}, at their own size. Resample the scene to that")
    if lacks_detail:
        raise DataError(
            f"its {scales}. Train on images as coarse as the scene or, to enlarge it all the "
            f"same, pass `tile` {height}x{width}"
        )
    progress.note(f"The scene's {scales}, so each tile of {height}x{width} pixels is resampled")
    return height, width


def check_resolution(model: Model, resolution: tuple[float, float] | None, allowed: bool) -> None:
    """Compare a scene's pixels with those of a model that takes them as they are."""
    if (learned := model.pixel_format.ground_resolution) is None:
        return
    if resolution is None:
        _note_no_scale(learned)
    elif not _are_alike(coarser := np.divide(resolution, learned)):
        if not (allowed or _are_alike(coarser, _COARSEST)):
            raise DataError(
                f"its {_scales(resolution, learned)}. Resample the scene to that or, to map it "
                "all the same, pass `any_resolution`"
            )
        progress.warn(f"The scene's {_scales(resolution, learned)}, so its map may be wrong")


def _note_no_scale(learned: tuple[float, float]) -> None:
    progress.note(f"The scene states no scale, so its pixels are taken to be {_metres(learned)}")


def _scales(resolution: tuple[float, float], learned: tuple[float, float]) -> str:
    return f"pixels are {_metres(resolution)}, and the model learned from {_metres(learned)}"


def _are_alike(ratios: np.ndarray, factor: float = _ALIKE) -> bool:
    return bool(np.abs(np.log(ratios)).max() <= np.log(factor))


def _metres(resolution: tuple[float, float]) -> str:
    return " by ".join(dict.fromkeys(f"{float(f'{side:.3g}'):g}" for side in resolution)) + " m"
