import json
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import oracles
import pytest
from engine import assert_close, every_feature, extract, random_bank
from features import fixed_case
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from seeds import generator

from patchpool.features.bank import paired
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import SYMMETRIES, rectangles

STORED = np.array(json.loads(Path(__file__).with_name("stored_output.json").read_text()))
BOTH = ("max", "mean")


def assert_matches_oracle(extractor, images):
    boxes = rectangles(extractor.grid)
    boxes = np.r_[boxes[: extractor.grid**2], boxes[::-17]]  # Every cell, and some larger regions.
    features = Features.product(np.arange(len(extractor.sources.kind)), boxes)
    expected = oracles.features(extractor, images, boxes)
    assert_close(extract(extractor, images, features), expected, 1e-3)


@pytest.mark.parametrize("symmetry", SYMMETRIES)
@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.parametrize("triangle", [True, False])
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**32),
    orbits=st.sampled_from([2, 1, 6, 7]),
    bands=st.sampled_from([3, 1, 2, 4]),
    level=st.integers(0, 2),
    margin=st.integers(0, 2),
    grid=st.integers(1, 8),
    count=st.sampled_from([2, 1, 3, 17]),
    extra=st.tuples(st.integers(0, 13), st.integers(0, 13)),
    floor=st.sampled_from([10.0, 640.0]),
)
def test_features_match_float64(
    triangle, normalised, symmetry, seed, orbits, bands, level, margin, grid, count, extra, floor
):
    rng = generator(seed)
    height, width = (((5 - 2 * margin) << level) + each for each in extra)
    width = height if symmetry == "right-angles" else width
    # A line of pixels is its own mirror image, so the triangle codes of a lone orbit are all zero,
    # and leave nothing for an error to be relative to.
    assume(not (triangle and orbits == 1 and min(height, width) >> level == 1))
    kind = {"triangle": triangle, "normalised": normalised, "symmetry": symmetry}
    bank = random_bank(rng, orbits, bands, level=level, margin=margin, variance_floor=floor, **kind)
    images = rng.integers(0, 256, (count, height, width, bands))
    assert_matches_oracle(Extractor((bank,), grid, BOTH), images)


@pytest.mark.parametrize("triangle", [True, False])
@pytest.mark.parametrize("shape", [(32, 32, 3), (61, 9, 1), (12, 14, 9)])
def test_usual_long_and_many_banded_images(triangle, shape):
    rng = generator(0)
    bank = random_bank(rng, 13, shape[2], triangle=triangle)
    assert_matches_oracle(Extractor((bank,), 4, BOTH), rng.integers(0, 256, (3, *shape)))


@pytest.mark.parametrize("triangle", [True, False])
def test_faint_texture_on_a_bright_ground_and_flat_images_stay_precise(triangle):
    rng = generator(0)
    images = 250 + rng.integers(0, 3, (4, 24, 24, 3))
    images[0], images[1], images[2, :, :11] = 0, 255, 0
    bank = random_bank(rng, 8, 3, triangle=triangle)
    assert_matches_oracle(Extractor((bank,), 4, BOTH), images)


@pytest.mark.parametrize("triangle", [True, False])
@settings(max_examples=10)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(5, 30), st.integers(5, 70), st.integers(1, 4)),
    margin=st.integers(0, 2),
)
def test_unpooled_maps_match_float64(triangle, shape, margin):
    rng = generator(shape)
    bank = random_bank(rng, 4, shape[3], triangle=triangle, margin=margin)
    images = rng.integers(0, 256, shape)
    expected = oracles.codes(bank, images)
    expected = expected.reshape(*expected.shape[:3], -1).transpose(3, 1, 2, 0)
    assert_close(bank.maps(images), expected, 1e-3)


@pytest.mark.parametrize("kinds", [("max",), ("mean",), ("mean", "max")])
def test_banks_of_several_levels_and_any_kinds(kinds):
    rng = generator(1)
    banks = tuple(
        random_bank(rng, 2 + level, 1, triangle=False, symmetry="mirror", level=level, margin=2)
        for level in (1, 0, 2)
    )
    assert_matches_oracle(Extractor(banks, 3, kinds), rng.integers(0, 256, (5, 21, 18, 1)))


@settings(max_examples=10)
@given(
    order=st.lists(st.tuples(st.booleans(), st.integers(0, 1)), min_size=2, max_size=4),
    bands=st.integers(1, 3),
)
@example(order=[(True, 0), (False, 0), (False, 0), (True, 1), (False, 1)], bands=3)
def test_banks_that_share_a_pass_keep_their_own_codes(order, bands):
    rng, kind = generator(bands), {"triangle": False, "symmetry": "mirror", "margin": 2}
    banks = tuple(
        random_bank(rng, 1 + index, bands, normalised=normalised, level=level, **kind)
        for index, (normalised, level) in enumerate(order)
    )
    pairs = sum(each in {((True, at), (False, at)) for at in (0, 1)} for each in pairwise(order))
    assert len(paired(banks)) == len(banks) - pairs
    assert_matches_oracle(Extractor(banks, 3, BOTH), rng.integers(0, 256, (3, 21, 18, bands)))


@settings(max_examples=15)
@given(count=st.integers(1, 50), place=st.integers(0, 49))
def test_an_images_features_do_not_depend_on_its_batch(count, place):
    images = generator(count).integers(0, 256, (count, 13, 11, 3))
    together = extract(fixed_case.EXTRACTOR, images)
    assert_array_equal(
        extract(fixed_case.EXTRACTOR, images[[place % count]]), together[:, [place % count]]
    )


def test_the_stored_output():
    assert_close(
        oracles.features(fixed_case.EXTRACTOR, fixed_case.IMAGES, fixed_case.BOXES), STORED, 1e-5
    )
    plain, packed = fixed_case.compute()
    assert_close(plain, STORED, 1e-4)
    assert_close(packed, STORED, 1e-3)


def test_a_cpu_with_no_wide_vectors_gives_the_same_output():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    output = subprocess.check_output([sys.executable, fixed_case.__file__], env=environment)
    plain, packed = np.array(json.loads(output))
    assert_close(plain, STORED, 1e-4)
    assert_close(packed, STORED, 1e-3)


def test_the_wrong_number_of_bands_never_reaches_the_kernel():
    with pytest.raises(ValueError, match="3 bands, the images 1"):
        fixed_case.EXTRACTOR.cells(np.zeros((1, 20, 20, 1), np.float32))


@given(st.data())
def test_pruning_threshold_codes_keeps_the_features(data):
    extractor = Extractor(fixed_case.EXTRACTOR.banks[1:], 2, BOTH)
    everything = every_feature(extractor)
    chosen = data.draw(st.lists(st.integers(0, len(everything) - 1), min_size=1, max_size=5))
    features = everything.take(np.array(chosen))
    pruned, renumbered = extractor.pruned(features)
    assert len(pruned.orbit_sizes) == len(set(extractor.sources.orbit[features.sources]))
    expected = extract(extractor, fixed_case.IMAGES, features)
    assert_close(extract(pruned, fixed_case.IMAGES, renumbered), expected, 1e-5)
