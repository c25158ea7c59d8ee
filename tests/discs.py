"""Images of discs and bars with their masks, and segmenters that train in a moment."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from PIL import Image
from seeds import generator

from patchpool.segmentation import settings


def discs(count, shape=(72, 88), seed=0, radius=7):
    """Give grey images and their masks: up to six bright discs (1) and a dark bar (2) in each."""
    rng, (rows, columns) = generator(seed), np.indices(shape)
    masks = np.zeros((count, *shape), np.uint8)
    for mask in masks:
        mask[(top := rng.integers(2, 6)) : top + radius, radius : -rng.integers(4, 30)] = 2
        for place in rng.permutation(6)[: rng.integers(2, 7)]:
            y, x = np.multiply((0.4 + place // 3 * 0.38, 0.18 + place % 3 * 0.32), shape)
            mask[np.hypot(rows - y - rng.integers(-3, 4), columns - x) < radius] = 1
    images = np.array([110, 190, 40])[masks] + rng.normal(0, 12, masks.shape)
    return images.clip(0, 255).astype(np.uint8), masks


def write_pairs(folder, images, masks):
    for part, arrays in (("images", images), ("masks", masks)):
        (folder / part).mkdir(parents=True)
        for number, array in enumerate(arrays):
            Image.fromarray(array).save(folder / part / f"{number}.png")
    return folder


@contextmanager
def briefly(steps=60):
    """Shorten every preset's training."""
    with mock.patch.dict(settings.STEPS, dict.fromkeys(settings.STEPS, steps)):
        yield
