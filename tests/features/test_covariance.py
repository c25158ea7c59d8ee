"""Second-order pooling against its definition."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from engine import assert_close, every_feature, extract, second_order
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag, sqrtm
from seeds import generator

from patchpool.features.bank import paired
from patchpool.features.extractor import Features, pool
from patchpool.features.geometry import SYMMETRIES
from patchpool.simd import padded, unpack
from patchpool.training.atoms.axes import learn_covariance


def textures(rng, count, height, width, bands=1):
    return rng.uniform(0, 255, (count, height, width, bands)).astype(np.float32)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 999),
    symmetry=st.sampled_from(list(SYMMETRIES)),
    size=st.tuples(st.integers(8, 37), st.integers(8, 37)),
    bands=st.integers(1, 3),
    grid=st.integers(1, 5),
    block=st.sampled_from([1, 2, 4]),
    entries=st.sampled_from([1, 7, 60, 300]),
    count=st.sampled_from([1, 3, 17]),
)
def test_the_kernels_match_the_definition(seed, symmetry, size, bands, grid, block, entries, count):
    rng = generator(seed)
    images = textures(rng, count, size[0], size[symmetry != "right-angles"], bands)
    extractor = second_order(rng, images, symmetry, grid, (block, 2), entries, orbits=5)
    for index, covariance in enumerate(extractor.covariances):
        expected = oracles.covariance_features(extractor, covariance, images)
        assert 0 < len(covariance.pairs) <= entries
        assert_allclose(extract(extractor, images, extractor.entries(index)), expected, atol=2e-3)
    # Cells of whole blocks overlap more than others, and the other kinds must follow.
    first_order = oracles.features(extractor, images, boxes := extractor.covariances[0].boxes)
    sources = np.flatnonzero(extractor.sources.orbit >= 0)
    found = extract(extractor, images, Features.product(sources, boxes))
    assert_close(found, first_order, 1e-3)


@pytest.mark.parametrize("size", [(45, 7), (22, 70)])
@pytest.mark.parametrize("block", [1, 2, 4])
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 0)], ids=["pair", "apart", "three"])
def test_large_cells_and_banks_that_share_no_pass(order, block, size):
    """A pair of banks holds only a few rows of a cell's blocks at once. Others hold them all."""
    rng = generator(0)
    images = textures(rng, 18, *(padded(side, block) for side in size))
    extractor = second_order(rng, images, "mirror", 1, (block,))
    extractor = replace(extractor, banks=tuple(extractor.banks[at] for at in order))
    assert len(paired(extractor.banks)) == len(order) - (order[0] == 0)
    covariance = learn_covariance(extractor, [images], 0, 40, extractor.covariances[0].boxes)
    extractor = replace(extractor, covariances=(covariance,))
    expected = oracles.covariance_features(extractor, covariance, images)
    assert_allclose(extract(extractor, images, extractor.entries(0)), expected, atol=2e-3)


@pytest.mark.parametrize("symmetry", ["mirror", "right-angles"])
def test_flips_and_turns_change_nothing_and_the_parts_miss_nothing(symmetry):
    rng = generator(0)
    images = textures(rng, 3, 26, 26) * np.linspace(0.1, 1, 26, dtype=np.float32)[:, None]
    extractor = second_order(rng, images, symmetry, entries=150)
    plain, *others = (
        extract(extractor, form, extractor.entries(0)) for form in oracles.forms(images, symmetry)
    )
    for found in others:
        assert_allclose(found, plain, atol=1e-3)
    covariance = extractor.covariances[0]
    matrix, _ = oracles.channel_covariance(extractor, covariance, images, covariance.boxes[0])
    within = block_diag(
        *(np.ones((copy.shape[1],) * 2) for part in covariance.map_axes() for copy in part)
    )
    assert np.abs(matrix * (1 - within)).max() < 1e-6 < 1e-2 < np.abs(matrix).max()


def test_the_iteration_reaches_the_square_root():
    rng = generator(0)
    images = textures(rng, 1, 40, 40)
    extractor = second_order(rng, images, blocks=(2,), entries=10)
    covariance = extractor.covariances[0]
    (matrix,), _ = oracles.channel_covariance(extractor, covariance, images, covariance.boxes[0])
    expected = (sqrtm(matrix / np.trace(matrix)) * np.sqrt(2 - np.eye(4)))[np.tril_indices(4)]
    assert_allclose(
        extract(extractor, images, extractor.entries(0))[:10, 0] - 1, expected, atol=0.01
    )


@pytest.mark.parametrize("level", [0, 255, 16384])
def test_a_flat_image_has_no_covariance(level):
    rng = generator(0)
    extractor = second_order(rng, textures(rng, 4, 32, 32), "right-angles", entries=200)
    found = extract(extractor, np.full((1, 32, 32, 1), level), extractor.entries(0))
    assert_allclose(found, 1, atol=0.02)


def test_pruning_and_packing_keep_the_features():
    rng = generator(0)
    extractor = second_order(rng, images := textures(rng, 5, 24, 24), "mirror")
    features = every_feature(extractor).take(np.array([3])) + extractor.entries(1).take(
        np.array([-1])
    )
    kept, renumbered = extractor.pruned(features)
    assert [len(bank.atoms) for bank in kept.banks] == [1, 4, 3]
    assert [len(each.boxes) for each in kept.covariances] == [1]
    expected = extract(extractor, images, features)
    assert_array_equal(extract(kept, images, renumbered)[1], expected[1])
    packed = pool(kept.cells(images, np.uint16), kept.plan(renumbered))
    assert_allclose(unpack(packed)[:, :5], expected, rtol=1e-3)
