"""The segmenter's dense encoder: an image's levels and its atoms' codes, at any size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchpool.features.bank import Bank, Coding
from patchpool.features.geometry import image_levels
from patchpool.features.winograd import PATCH
from patchpool.images import PixelFormat
from patchpool.network.kernels import BORDER
from patchpool.network.layers import Extent, bordered
from patchpool.simd import aligned
from patchpool.stored import Arrays

MAX_SHRINK = 3
CELL_LEVELS = 2  # Codes are summed over cells of 4×4 patches, which is the encoder kernel's tile.


@dataclass(frozen=True, eq=False)
class PyramidEncoder:
    """Gives the maps `pixels0` to `pixels{depth}`, each half the last, and `codes{level}`.

    A bank's codes are the roots of its cells' sums, so they lie CELL_LEVELS above the bank. Where
    all that is outlined is large, the image is first halved `shrink` times. The size in the
    `pixel_format` is only a typical image's.
    """

    map_shape: ClassVar[tuple[int, int]] = (0, 0)  # It has no map of a fixed size.
    pixel_format: PixelFormat
    banks: tuple[Bank, ...]
    depth: int
    shrink: int = 0
    band_axes: np.ndarray | None = None

    @property
    def atoms(self) -> int:
        """How many filters it applies."""
        return sum(len(bank.atoms) for bank in self.banks)

    @property
    def unit(self) -> int:
        """The side of the coarsest level's places, in an image's pixels."""
        return 1 << self.depth + self.shrink

    @property
    def extents(self) -> dict[str, Extent]:
        """Describe its maps, in pixels of the shrunk image."""
        bands = self.pixel_format.bands if self.band_axes is None else self.band_axes.shape[1]
        found = {f"pixels{level}": Extent(bands, level) for level in range(self.depth + 1)}
        for bank in self.banks:
            level = bank.level + CELL_LEVELS
            found[f"codes{level}"] = Extent(bank.map_count, level, PATCH // 2 << bank.level)
        return found

    @cached_property
    def _without_margins(self) -> list[Bank]:
        """The kernel reads such small cells much faster from images that have their own border."""
        return [replace(bank, margin=bank.margin - BORDER) for bank in self.banks]

    def describe(self) -> dict[str, object]:
        """Give its part of what `inspect --json` prints."""
        return {"shrink": 1 << self.shrink}

    def encode(self, working: np.ndarray) -> Arrays:
        """Give the maps of shrunk working images (n, H, W, bands) that halve evenly."""
        levels = image_levels(working, self.band_axes, self.depth)
        maps = {f"pixels{level}": pixels for level, pixels in enumerate(levels)}
        for bank in self._without_margins:
            grid = levels[level := bank.level + CELL_LEVELS].shape[1:3]
            coding = Coding(bank, bordered(levels[bank.level]), grid)
            sums = coding.run()[1::2, : coding.lanes].reshape(-1, *grid, len(working))
            maps[f"codes{level}"] = codes = aligned((len(working), *grid, bank.map_count))
            np.sqrt(sums.transpose(3, 1, 2, 0), out=codes)
        return maps

    def __call__(self, pixels: np.ndarray) -> Arrays:
        """Encode loaded images (n, H, W, bands), mirrored at their ends to fill whole `unit`s."""
        if any(margins := [-side % self.unit for side in pixels.shape[1:3]]):
            pixels = np.pad(pixels, [(0, 0), (0, margins[0]), (0, margins[1]), (0, 0)], "symmetric")
        working = self.pixel_format.to_working(pixels)
        return self.encode(image_levels(working, None, self.shrink)[-1])
