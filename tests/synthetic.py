"""Small labelled images for tests."""

import numpy as np
from PIL import Image, ImageDraw
from seeds import generator, shifted

from patchpool.images import as_images
from patchpool.shards import open_executor
from patchpool.training.options import Options
from patchpool.training.pipeline import train

# Enough to learn the sets below in a fraction of a second.
SMALL = {"atoms": 16, "start_atoms": 24, "features": 64, "symmetry": "none", "penalty": 0.01}


def stripes(per_class=20, classes=3, shape=(24, 24, 3), seed=0, noise=20):
    """Noisy stripes whose direction is the class. Returns uint8 images and string labels."""
    rng = generator(seed)
    rows, columns = np.mgrid[: shape[0], : shape[1]]
    numbers = np.arange(per_class * classes) % classes
    angles = (np.pi * numbers / classes)[:, None, None]
    phases = rng.uniform(0, 2 * np.pi, (len(numbers), 1, 1))
    waves = np.sin(rows * np.cos(angles) + columns * np.sin(angles) + phases)
    waves = waves.reshape(waves.shape + (1,) * (len(shape) - 2))
    images = 128 + 60 * waves + rng.normal(0, noise, (len(numbers), *shape))
    return images.clip(0, 255).astype(np.uint8), np.array([f"class {n}" for n in numbers])


def fit(images, labels, *, threads=2, regression=False, groups=None, sample_weight=None, **options):
    """Train through the engine, and return its `Trained`."""
    with open_executor(threads=threads) as executor:
        return train(
            as_images(images),
            labels,
            Options(**options | {"seed": shifted(options.get("seed", 0))}),
            executor,
            regression=regression,
            groups=groups,
            sample_weight=sample_weight,
        )


def parts(count, seed=0, turned=False, flawed=False):
    """Wedges on a dark ground, 96×128. A flawed one has a hole from (70, 44) to (78, 52)."""
    rng, ground, images = generator(seed), (30, 40, 30), []
    for _ in range(count):
        draw = ImageDraw.Draw(image := Image.new("RGB", (128, 96), ground))
        draw.polygon([(26, 48), (92, 28), (92, 68)], (200, 160, 90))
        if flawed:
            draw.ellipse((70, 44, 78, 52), (60, 40, 20))
        angle = rng.uniform(0, 360) if turned else rng.normal(0, 1)
        images.append(image.rotate(angle, Image.Resampling.BILINEAR, fillcolor=ground))
    return (np.array(images) + rng.normal(0, 6, (count, 96, 128, 3))).clip(0, 255).astype(np.uint8)


TAGS = ["across", "upright", "red spot"]


def tagged(count, seed=0, noise=20):
    """Images of 24×24 with any of the TAGS, and their indicator matrix."""
    rng, (rows, columns) = generator(seed), np.mgrid[:24, :24]
    tags = 1 * (rng.random((count, 3)) < [0.5, 0.4, 0.3])
    waves = np.sin(np.array([rows, columns]) + rng.uniform(0, 2 * np.pi, (count, 2, 1, 1)))
    grey = 128 + 35 * (waves * tags[:, :2, None, None]).sum(axis=1)
    images = grey[..., None] + rng.normal(0, noise, (count, 24, 24, 3))
    images[:, 4:10, 14:20] += tags[:, 2, None, None, None] * [100, -80, -80]
    return images.clip(0, 255).astype(np.uint8), tags
