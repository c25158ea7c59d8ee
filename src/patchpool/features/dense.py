"""The dense encoder: a point for every cell of an image, on each of three grids."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchpool.features.alignment import find_pose, turned
from patchpool.features.bank import Bank
from patchpool.features.descriptors import STRIDES, describe_cells
from patchpool.images import PixelFormat
from patchpool.stored import ArrayPart, shaped


@dataclass(frozen=True, eq=False)
class Projection(ArrayPart):
    """A cell's point is `(descriptor − mean) @ axes`."""

    mean: np.ndarray = shaped("values", "float32")
    axes: np.ndarray = shaped("values axes", "float32")


class Cells(NamedTuple):
    """One image's points (cells, axes) on each grid, the finest grid's shape, and any pose."""

    points: list[np.ndarray]
    grid: tuple[int, int]
    pose: np.ndarray | None


@dataclass(frozen=True, eq=False)
class DenseEncoder:
    """Codes an image with its banks, and projects each grid's descriptors.

    With a `brightness`, each image is first brightened or dimmed to that mean. If it `turns`, each
    is turned so that its part lies as the training images' did.
    """

    pixel_format: PixelFormat
    banks: tuple[Bank, ...] = ()
    projections: tuple[Projection, ...] = ()
    turns: bool = False
    brightness: float | None = None
    band_axes: np.ndarray | None = None

    @property
    def atoms(self) -> int:
        """How many filters it applies."""
        return sum(len(bank.atoms) for bank in self.banks)

    @property
    def map_shape(self) -> tuple[int, int]:
        """The rows and columns of its finest grid."""
        return self.pixel_format.height // STRIDES[0], self.pixel_format.width // STRIDES[0]

    def describe(self) -> dict[str, object]:
        """Its settings are all in the training record."""
        return {}

    def upright(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Give one loaded image as the banks see it, and the pose that it was turned by."""
        image = self.pixel_format.to_working(pixels[None])[0]
        if self.brightness is not None:
            image *= np.float32(self.brightness / max(image.mean(), 1))
        image = image if self.band_axes is None else image @ self.band_axes
        pose = find_pose(image) if self.turns else None
        return image if pose is None else turned(image, pose), pose

    def points(self, image: np.ndarray) -> list[np.ndarray]:
        """Give each grid's points for an upright image."""
        described = zip(describe_cells(self.banks, image), self.projections, strict=True)
        return [values @ each.axes - each.mean @ each.axes for values, each in described]

    def __call__(self, pixels: np.ndarray) -> Iterator[Cells]:
        """Encode (n, H, W, bands), one image at a time."""
        for image, pose in map(self.upright, pixels):
            yield Cells(self.points(image), self.map_shape, pose)
