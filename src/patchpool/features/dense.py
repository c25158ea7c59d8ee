"""The dense encoder: a point for every cell of an image, on each of three grids."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchpool.features.alignment import find_pose, turned
from patchpool.features.bank import Bank
from patchpool.features.descriptors import STRIDES, describe_cells
from patchpool.images import PixelFormat
from patchpool.stored import ArrayPart, shaped

NO_REACH = 1e6


@dataclass(frozen=True, eq=False)
class Projection(ArrayPart):
    """A cell's point is `(descriptor − mean) @ axes`."""

    mean: np.ndarray = shaped("values", "float32")
    axes: np.ndarray = shaped("values axes", "float32")


class Cells(NamedTuple):
    """One image's points (cells, axes) on each grid, the finest grid's shape, and any pose.

    `frame` is the working image, before it was evened out or turned. Its `ignored` cells never
    count.
    """

    points: list[np.ndarray]
    grid: tuple[int, int]
    pose: np.ndarray | None
    frame: np.ndarray
    ignored: np.ndarray | None


@dataclass(frozen=True, eq=False)
class DenseEncoder:
    """Codes an image with its banks, and projects each grid's descriptors.

    Any pixels that `ignore` (H, W) marks are painted over first, so nothing depends on them. With a
    `brightness`, each image is then brightened or dimmed to that mean. With a `view`, each is
    turned onto a canvas of that size, so that its part lies as the training images' did. A part has
    no point beyond its `reach`, in pixels from its centre.
    """

    pixel_format: PixelFormat
    banks: tuple[Bank, ...] = ()
    projections: tuple[Projection, ...] = ()
    view: tuple[int, int] | None = None
    brightness: float | None = None
    band_axes: np.ndarray | None = None
    ignore: np.ndarray | None = None
    reach: float = NO_REACH

    @property
    def atoms(self) -> int:
        """How many filters it applies."""
        return sum(len(bank.atoms) for bank in self.banks)

    @property
    def map_shape(self) -> tuple[int, int]:
        """The rows and columns of its map, which covers the frame."""
        return self.pixel_format.height // STRIDES[0], self.pixel_format.width // STRIDES[0]

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of its finest grid, which covers the upright image."""
        if self.view is None:
            return self.map_shape
        return self.view[0] // STRIDES[0], self.view[1] // STRIDES[0]

    @cached_property
    def rim(self) -> np.ndarray:
        """Weights (H·W,) that average the pixels beside the ignored ones."""
        assert self.ignore is not None
        wide = np.pad(self.ignore, 1)
        beside = (
            wide[2:, 1:-1] | wide[:-2, 1:-1] | wide[1:-1, 2:] | wide[1:-1, :-2]
        ) & ~self.ignore
        return (beside / beside.sum()).astype(np.float32).ravel()

    @cached_property
    def ignored_cells(self) -> np.ndarray | None:
        """Mark the cells of the map that are wholly ignored."""
        rows, side = self.map_shape[0], STRIDES[0]
        if self.ignore is None:
            return None
        return np.asarray(self.ignore.reshape(rows, side, -1, side).all(axis=(1, 3)))

    def describe(self) -> dict[str, object]:
        """Give the share of the frame that is ignored. The training record has the rest."""
        return {"ignored": 0.0 if self.ignore is None else float(self.ignore.mean())}

    def frame(self, pixels: np.ndarray) -> np.ndarray:
        """Give one loaded image as a working image, with what is ignored painted over."""
        frame = self.pixel_format.to_working(pixels[None])[0]
        if self.ignore is not None:
            colour = self.rim @ frame.reshape(-1, frame.shape[2])
            np.copyto(frame, colour, where=self.ignore[..., None])
        return frame

    def evened(self, frame: np.ndarray) -> np.ndarray:
        """Give a frame the brightness and the bands that the banks see."""
        if self.brightness is not None:
            frame = frame * np.float32(self.brightness / max(frame.mean(), 1))
        return frame if self.band_axes is None else frame @ self.band_axes

    def upright(self, frame: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Give a frame as the banks see it, and the pose that it was turned by."""
        image = self.evened(frame)
        if self.view is None:
            return image, None
        return turned(image, pose := find_pose(image, self.reach), self.view), pose

    def points(self, image: np.ndarray) -> list[np.ndarray]:
        """Give each grid's points for an upright image."""
        described = zip(describe_cells(self.banks, image), self.projections, strict=True)
        return [values @ each.axes - each.mean @ each.axes for values, each in described]

    def __call__(self, pixels: np.ndarray) -> Iterator[Cells]:
        """Encode (n, H, W, bands), one image at a time."""
        for frame in map(self.frame, pixels):
            image, pose = self.upright(frame)
            yield Cells(self.points(image), self.grid, pose, frame, self.ignored_cells)
