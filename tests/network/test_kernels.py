"""The kernels on maps agree with their plain twins, and keep to the inside of a map."""

import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator

from patchpool.network import kernels
from patchpool.network.layers import NO_FLOOR, NO_MAP, Maps, unbordered
from patchpool.segmentation.kernels import cross_entropy_slopes

seeds, sides, flags = st.integers(0, 999), st.sampled_from([1, 3, 5]), st.booleans()
# Rows both shorter and longer than a tile, and than a block of the weights' gradient.
shapes = st.tuples(st.integers(1, 2), st.integers(1, 7), st.sampled_from([1, 2, 5, 6, 7, 13, 131]))
widths, bands = st.sampled_from([16, 32, 48]), st.sampled_from([1, 2, 3, 7, 16, 48])


def normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)


def as_map(values):
    maps = Maps().make("any", *values.shape)
    unbordered(maps)[:] = values
    return maps


def assert_holds(maps, expected, tolerance=1e-5):
    """Its border must still be zero, too."""
    assert_allclose(maps, as_map(expected), atol=tolerance, rtol=1e-5)


@given(seeds, shapes, bands, widths, sides, st.sampled_from(["none", "other", "own"]), flags)
def test_convolve(seed, shape, channels, width, side, adding, rectified):
    rng = generator(seed)
    source, weights = normal(rng, *shape, channels), normal(rng, side, side, channels, width)
    bias, before = normal(rng, width), normal(rng, *shape, width)
    out = as_map(before if adding == "own" else before * np.nan)
    addend = {"none": NO_MAP, "other": as_map(before), "own": out}[adding]
    kernels.convolve(as_map(source), weights, bias, addend, 0.0 if rectified else NO_FLOOR, out)
    expected = oracles.convolved(source, weights) + bias + before * (adding != "none")
    assert_holds(out, expected.clip(0) if rectified else expected, 1e-3)


@given(seeds, shapes, bands, widths, sides)
def test_add_weight_gradient(seed, shape, channels, width, side):
    rng = generator(seed)
    source, slopes = normal(rng, *shape, channels), normal(rng, *shape, width)
    before = normal(rng, side, side, channels, width)
    kernels.add_weight_gradient(as_map(source), as_map(slopes), out := before.copy())
    assert_allclose(out, before + oracles.weight_gradient(source, slopes, side), atol=1e-3)


@given(seeds, shapes, widths, flags)
def test_gate(seed, shape, width, rectified):
    rng = generator(seed)
    (slopes, values), before = normal(rng, 2, *shape, width), normal(rng, width)
    gated, total = as_map(slopes), before.copy()
    kernels.gate(gated, as_map(values.clip(0)) if rectified else NO_MAP, total)
    expected = slopes * (values > 0) if rectified else slopes
    assert_holds(gated, expected)
    assert_allclose(total, before + expected.sum(axis=(0, 1, 2), dtype=float), atol=1e-3)


@given(seeds, shapes, widths, flags)
def test_halving_and_doubling_and_their_slopes(seed, shape, width, adds):
    rng, (images, rows, columns) = generator(seed), shape
    coarse = normal(rng, *shape, width)
    fine, before = normal(rng, 2, images, 2 * rows, 2 * columns, width).round(1)  # With some ties.

    kernels.halve(as_map(fine), peaks := as_map(coarse * np.nan))
    assert_holds(peaks, oracles.largest_of_four(fine))
    kernels.halve_back(as_map(coarse), peaks, as_map(fine), adds, out := as_map(before))
    assert_holds(out, oracles.slopes_of_largest(fine, coarse) + adds * before)

    kernels.double(as_map(coarse), out := as_map(fine * np.nan))
    assert_holds(out, oracles.doubled(coarse))
    kernels.double_back(as_map(fine), adds, out := as_map(coarse))
    assert_holds(out, oracles.slopes_of_doubled(fine) + adds * coarse)


@given(seeds, shapes, bands)
def test_an_input_is_scaled_and_repeats_its_edges(seed, shape, channels):
    rng, maps = generator(seed), Maps()
    values, affine = normal(rng, *shape, channels), normal(rng, 2, channels)
    maps.enter("input", values, affine)
    border = [(0, 0), *[(kernels.BORDER,) * 2] * 2, (0, 0)]
    assert_allclose(
        maps["input"], np.pad(values * affine[0] + affine[1], border, "edge"), atol=1e-5
    )


@given(seeds, shapes, st.sampled_from([2, 3, 17, 255]), st.sampled_from([0.1, 3, 1000]))
def test_decide(seed, shape, count, spread):
    """Rounding costs half a level, and the classes that it leaves out a quarter."""
    scores = spread * normal(generator(seed), *shape[1:], count).round(1)
    kernels.decide(scores, *(found := np.empty((2, *shape[1:]), np.uint8)))
    classes, confidence = oracles.decided(scores)
    assert_array_equal(found[0], classes)
    assert_allclose(found[1], confidence, atol=0.76)


@pytest.mark.parametrize("count", [2, 40, 255])
def test_many_unlikely_classes_still_lower_the_confidence(count):
    scores = np.zeros((1, 30, count), np.float32)
    scores[0, :, 1] = np.linspace(5, 15, 30)
    kernels.decide(scores, *(found := np.empty((2, 1, 30), np.uint8)))
    assert_allclose(found[1], oracles.decided(scores)[1], atol=0.76)


@given(seeds, shapes, st.sampled_from([2, 3, 16, 17, 48]), st.sampled_from([1, 100]))
def test_the_slopes_of_the_loss_are_its_finite_differences(seed, shape, count, spread):
    rng, width, step = generator(seed), -(-count // 16) * 16, 1e-4
    scores, weights = spread * normal(rng, *shape, width), rng.random(count, np.float32)
    labels = rng.choice([*range(count), count, 255], shape).astype(np.uint8)
    total = cross_entropy_slopes(as_map(scores), labels, weights, out := as_map(scores * np.nan))
    assert total == pytest.approx(weights[labels[labels < count]].sum(dtype=float))
    # A pixel's loss depends on its own scores alone, so all the pixels can move at once.
    for direction in rng.normal(size=(3, width)):
        rise, fall = (
            oracles.pixel_losses(scores + way * direction, labels, weights) for way in (step, -step)
        )
        assert_allclose(unbordered(out) @ direction, (rise - fall) / (2 * step), atol=1e-4)
    assert_holds(out, unbordered(out))
