"""Learning a detector's encoder, and encoding the good images with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.anomaly import settings
from patchpool.anomaly.mixtures import principal_axes
from patchpool.features.alignment import foreground
from patchpool.features.dense import DenseEncoder
from patchpool.features.descriptors import STRIDES, describe_cells
from patchpool.features.geometry import image_levels
from patchpool.threads import run_in_threads
from patchpool.training.atoms.axes import learn_band_axes
from patchpool.training.atoms.learning import BankPlan, DictionaryPlan

_MID_GREY = 128.0
_SAMPLED, _DESCRIPTORS = 32, 20_000
_REACH = 1.1  # Of the parts' radius.


class View(NamedTuple):
    """A good image, mirrored along some axes, and shifted down and across."""

    row: int
    axes: tuple[int, ...] = ()
    shift: tuple[int, ...] = (0, 0)


def shifted(image: np.ndarray, shift: Sequence[int]) -> np.ndarray:
    """Move an image (H, W, bands) by whole pixels, repeating its edges."""
    for axis, pixels in enumerate(shift):
        if pixels:
            image = image.take(np.arange(image.shape[axis]) - pixels, axis, mode="clip")
    return np.ascontiguousarray(image)


@dataclass(frozen=True, eq=False)
class GoodImages:
    """Loaded `pixels`, the `encoder` for them, and how the work is done."""

    pixels: np.ndarray
    encoder: DenseEncoder
    seed: int
    threads: int

    def each(self, function: Callable[[Any], Any], items: Any) -> list[Any]:
        """Map a function on the threads."""
        return run_in_threads(function, items, self.threads)

    def image(self, view: View) -> np.ndarray:
        """Give a view as the banks see it."""
        upright = self.encoder.upright(self.encoder.frame(self.pixels[view.row]))[0]
        return shifted(np.flip(upright, view.axes), view.shift)

    def grid(self, index: int) -> tuple[int, int]:
        """The rows and columns of one grid."""
        rows, columns = (side * STRIDES[0] // STRIDES[index] for side in self.encoder.grid)
        return rows, columns

    def points(self, views: Sequence[View]) -> list[np.ndarray]:
        """Each grid's points: (views, cells, axes)."""
        points = [
            np.empty((len(views), np.prod(self.grid(at)), each.axes.shape[1]), np.float32)
            for at, each in enumerate(self.encoder.projections)
        ]

        def encode(at: int) -> None:
            for out, own in zip(points, self.encoder.points(self.image(views[at])), strict=True):
                out[at] = own
            advance(1)

        with progress.task("Encoding", len(views)) as advance:
            self.each(encode, range(len(views)))
        return points

    def with_atoms(self, rows: np.ndarray) -> "GoodImages":
        """From some rows, decide whether to even out and turn images, and learn the banks."""
        rows = np.random.default_rng(self.seed).permutation(rows)[:_SAMPLED]
        frames = np.stack(self.each(self.encoder.frame, self.pixels[rows]))
        means = frames.mean(axis=(1, 2, 3), dtype=float)
        varies = means.min() > 1 and means.std() > settings.LIGHT_VARIES * means.mean()
        brightness = _MID_GREY if varies else None
        encoder = replace(self.encoder, brightness=brightness, band_axes=learn_band_axes(frames))
        encoder = _turning(encoder, frames)
        sample = np.stack(self.each(lambda frame: encoder.upright(frame)[0], frames))
        plans = (
            BankPlan(count // 2, kind, level)
            for level, count in enumerate(settings.ATOMS)
            for kind in (True, False)
        )
        plan = DictionaryPlan(
            tuple(plans), "none", fewest_patches=12_000, with_blocks=False, reduces_bands=False
        )
        banks = plan.learn(sample, self.seed, self.threads).banks
        described = self.each(lambda image: describe_cells(banks, image), sample)
        projections = []
        for own, count in zip(zip(*described, strict=True), settings.AXES, strict=True):
            step = len(own) * len(own[0]) // _DESCRIPTORS + 1
            some = np.vstack([each[at % step :: step] for at, each in enumerate(own)])
            projections.append(principal_axes(some, count))
        return replace(self, encoder=replace(encoder, banks=banks, projections=tuple(projections)))


def _turning(encoder: DenseEncoder, frames: np.ndarray) -> DenseEncoder:
    """If turning the parts makes them more alike, give the encoder a canvas that holds them."""
    size, images = frames.shape[1:3], np.stack([encoder.evened(each) for each in frames])
    turning = replace(encoder, view=(size[0], size[1]))
    upright, poses = map(np.array, zip(*map(turning.upright, frames), strict=True))
    before, after = (image_levels(own, None, 3)[-1].var(axis=0).mean() for own in (images, upright))
    # A flaw can tip a nearly round part's axis, so parts that lie alike already are not turned.
    lie_alike = np.hypot(*poses[:, 0, :2].mean(axis=0)) >= 0.98
    if lie_alike or after >= (1 - settings.TURNING_GAIN) * before:
        return encoder
    parts = [
        np.abs((places.T[weights > 0.5] - pose[:, 2]) @ pose[:, :2])
        for (places, weights), pose in zip(map(foreground, images), poses, strict=True)
    ]
    extents = [[*own.max(axis=0, initial=0), np.hypot(*own.T).max(initial=0)] for own in parts]
    *halves, radius = np.quantile(extents, 0.9, axis=0) + STRIDES[0]
    sides = np.maximum(np.ceil(np.multiply(halves, 2 / STRIDES[-1])) * STRIDES[-1], size)
    height, width = sides.clip(max=2 * max(size)).astype(int).tolist()
    return replace(encoder, view=(height, width), reach=float(_REACH * radius))
