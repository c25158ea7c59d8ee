"""Describing every small square of an image, on three grids, by the codes that fall in it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchpool.features.bank import Bank, Coding
from patchpool.features.geometry import image_levels

LEVELS = 4
STRIDES = (8, 16, 32)  # Of each grid's cells, in pixels. Working sides are multiples of the last.


class Pool(NamedTuple):
    """One level's maps, pooled over a grid's cells, and multiplied by `weight`."""

    level: int
    kind: str
    weight: float


# Each grid sees two levels. Maxima keep a crack that is one pixel wide, which a mean would lose.
GRIDS = (
    (Pool(0, "mean", 1), Pool(0, "max", 0.15), Pool(1, "mean", 1)),
    (Pool(1, "mean", 0.5), Pool(2, "mean", 1)),
    (Pool(2, "mean", 0.5), Pool(3, "mean", 1)),
)


def descriptor_lengths(banks: Sequence[Bank]) -> list[int]:
    """How many values describe a cell of each grid."""
    return [
        sum(b.map_count for pool in grid for b in banks if b.level == pool.level) for grid in GRIDS
    ]


def describe_cells(banks: Sequence[Bank], image: np.ndarray) -> list[np.ndarray]:
    """Give each grid's descriptors, (cells, values), for a float32 image (H, W, bands)."""
    levels, pooled = image_levels(image[None], None, LEVELS - 1), []
    for bank in banks:
        stride = STRIDES[max(bank.level - 1, 0)]
        grid = image.shape[0] // stride, image.shape[1] // stride
        coding = Coding(bank, levels[bank.level], grid)
        pooled.append(coding.run()[:, : coding.lanes].reshape(-1, 2, *grid))
    described = []
    for pools, stride, length in zip(GRIDS, STRIDES, descriptor_lengths(banks), strict=True):
        out, row = (
            np.empty((length, image.shape[0] // stride, image.shape[1] // stride), np.float32),
            0,
        )
        for level, kind, weight in pools:
            for own in (
                each for bank, each in zip(banks, pooled, strict=True) if bank.level == level
            ):
                values = own[:, int(kind == "mean")]
                if values.shape[1:] != out.shape[1:]:
                    values = values[:, ::2] + values[:, 1::2]
                    values = values[:, :, ::2] + values[:, :, 1::2]
                share = weight / (stride >> level) ** 2 if kind == "mean" else weight
                np.multiply(values, np.float32(share), out=out[row : (row := row + len(values))])
        described.append(np.sqrt(out, out=out).reshape(length, -1).T)
    return described
