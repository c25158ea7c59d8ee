"""Small parts of the engine, made by hand, and ways to compare what it returns."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from patchpool.batchnorm import BatchNorm, Moments
from patchpool.features.bank import ThresholdBank, TriangleBank
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import Extractor, Features, pool
from patchpool.features.geometry import block_fits, permutations, rectangles, shrunk_length
from patchpool.images import as_images
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.prediction import predict
from patchpool.model.record import TrainingRecord
from patchpool.model.storage import stored
from patchpool.shards import open_executor
from patchpool.tasks import Regression
from patchpool.training.atoms.axes import learn_covariance
from patchpool.training.head.prototypes import choose_prototypes

CODES = [TriangleBank, ThresholdBank]


def random_bank(rng, orbits, bands, *, triangle, symmetry="none", normalised=True, **geometry):
    settings = {"symmetry": symmetry, "normalised": normalised, **geometry}
    size, scale = 25 * bands, 1 if normalised else 0.01
    atoms = rng.normal(size=(orbits, 5, 5, bands)).astype(np.float32)
    if not triangle:
        atoms *= scale / size**0.5
        limits = (rng.uniform(0, 0.5, (orbits, 2)) * [1, -1]).astype(np.float32)
        return ThresholdBank(atoms=atoms, limits=limits, **settings)
    noise = rng.normal(size=(size, size)) / size**0.5
    matrix = scale * (np.eye(size) + 0.2 * (noise + noise.T))
    # Whitening must not tell a patch from its flips and turns.
    copies = [matrix[np.ix_(order, order)] for order in permutations((5, 5, bands), symmetry)]
    whitening = np.mean(copies, axis=0).astype(np.float32)
    return TriangleBank(atoms=atoms, whitening=whitening, **settings)


def regressor_of(size, extractor, features, norm, weights, bias):
    record = TrainingRecord("auto", 0, 1, 0, [size.height, size.width], "none", 1)
    head = Head(norm, weights, bias, "squared", 0.01)
    return Model(Encoder(size, extractor, features), head, Regression(len(bias)), record)


def second_order(rng, images, symmetry="none", grid=4, blocks=(2, 1), entries=40, orbits=3):
    """An extractor with two banks and a covariance at each level, for float32 images."""
    settings = {"triangle": False, "symmetry": symmetry, "margin": 2}
    banks = []
    for level, wanted in enumerate(blocks):
        sides = tuple(shrunk_length(side, level) for side in images.shape[1:3])
        block = next(
            each for each in (4, 2, 1) if each <= wanted and block_fits(sides, 2, grid, each)
        )
        for normalised in (True, False):
            own = {"normalised": normalised, "level": level, "block": block}
            banks.append(random_bank(rng, orbits + normalised, images.shape[3], **settings, **own))
    extractor = Extractor(tuple(banks), grid, ("max", "mean"))
    boxes = np.unique([(0, 0, grid, grid), rng.choice(rectangles(grid))], axis=0)
    levels = extractor.levels(images)
    covariances = (
        learn_covariance(extractor, levels, at, entries, boxes) for at in range(len(blocks))
    )
    return replace(extractor, covariances=tuple(covariances))


def with_prototypes(model, pixels, rng):
    """Standardise a model's features on some images, and make those its prototypes."""
    pooled, outputs = model.encoder(pixels), model.head.outputs
    norm = BatchNorm.from_moments(Moments.of(pooled))
    prior_scales = np.full(norm.channels, norm.channels**-0.5, np.float32)
    values = (norm(pooled) * prior_scales).T
    units = choose_prototypes(values, prior_scales, norm.affine(), 9, 3)[0].units
    units = replace(units, weights=rng.normal(0, 9, (9, outputs)).astype(np.float32))
    return replace(model, head=replace(model.head, norm=norm, prototypes=units))


def every_feature(extractor):
    first = Features.product(
        np.flatnonzero(extractor.sources.orbit >= 0), rectangles(extractor.grid)
    )
    return sum(map(extractor.entries, range(len(extractor.covariances))), first)


def extract(extractor, images, features=None):
    """The kernels' features, (features, n)."""
    plan = extractor.plan(every_feature(extractor) if features is None else features)
    return pool(extractor.cells(images.astype(np.float32)), plan)[:, : len(images)]


def answers(model, images, **options):
    with open_executor(threads=1) as executor:
        return predict(model, as_images(images), executor, **options)


def accuracy(model, images, labels):
    return (model.task.classes[answers(model, images).decisions] == labels).mean()


def assert_close(found, expected, tolerance):
    """Compare relative to the largest expected value."""
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1e-3))


def assert_same_arrays(model, other):
    found, expected = stored(model).arrays, stored(other).arrays
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_array_equal(found[name], array, name, strict=True)


def with_encoder(model, **changes):
    return replace(model, encoder=replace(model.encoder, **changes))
