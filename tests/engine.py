"""Small parts of the engine, made by hand, and ways to compare what it returns."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from patchpool.features.bank import ThresholdBank, TriangleBank
from patchpool.features.extractor import Features, pool
from patchpool.features.geometry import rectangles
from patchpool.features.symmetry import permutations
from patchpool.images import as_images
from patchpool.model.head import Head
from patchpool.model.model import Model
from patchpool.model.prediction import predict
from patchpool.model.record import TrainingRecord
from patchpool.model.storage import model_arrays
from patchpool.model.task import Regression
from patchpool.shards import open_executor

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
    return Model(size, extractor, features, head, Regression(len(bias)), record)


def every_feature(extractor):
    return Features.product(np.arange(len(extractor.sources.kind)), rectangles(extractor.grid))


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
    found, expected = model_arrays(model), model_arrays(other)
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        assert_array_equal(found[name], array, name, strict=True)
