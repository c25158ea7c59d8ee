"""Writing the small images and data sets that the tests of `patchpool.images` read."""

import zipfile

import numpy as np
from PIL import Image
from seeds import generator

from patchpool.images import as_images, load_pixels, survey


def noise(*shape, seed=0):
    return generator(seed).integers(0, 256, shape, dtype=np.uint8)


def scene(height=24, width=32, seed=0):
    """A smooth colour image with no symmetry, which lossy formats keep well."""
    coarse = Image.fromarray(noise(3, 4, 3, seed=seed))
    return np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def read(path):
    return as_images([path]).read(0)


def write_tree(root, names):
    """Write a different PNG under each name, whatever its extension."""
    for seed, name in enumerate(names):
        save(root / name, noise(6, 6, 3, seed=seed), format="PNG")
    return root


def zip_tree(root, path, prefix=""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(root.rglob("*"), reverse=True):
            archive.write(file, prefix + file.relative_to(root).as_posix())
    return path


def format_of(X, input_range=None, **options):
    return survey(as_images(X).in_range(input_range), **options)


def loaded(X, pixel_format, input_range=None, **options):
    result = load_pixels(as_images(X).in_range(input_range), pixel_format, **options)
    assert result.failures == {}
    return result.pixels


def failures(X, pixel_format, input_range=None, **options):
    return load_pixels(as_images(X).in_range(input_range), pixel_format, **options).failures


def difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second)
