"""A small network's maps and gradient, against the plain network and its finite differences."""

import numpy as np
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seeds import generator

from patchpool.network.layers import (
    Convolution,
    Doubling,
    Extent,
    Halving,
    Maps,
    extents,
    forward,
    parameter_shapes,
    unbordered,
)
from patchpool.training.network.gradients import backward, reversed_filters

INPUTS = {"pixels": Extent(1), "codes": Extent(3, 1)}
# Every kind of layer passes slopes to a map that has some already, and to one that has none.
LAYERS = (
    Convolution("fine", "pixels", 16, 5),
    Halving("halved", "fine"),
    Convolution("coded", "codes", 48, 3, rectified=False),
    Convolution("coarse", "halved", 48, 3, "coded"),
    Convolution("context", "coarse", 16, rectified=False),
    Doubling("doubled", "context"),
    Convolution("joined", "fine", 16, 3, "doubled"),
    Doubling("again", "context"),
    Convolution("mixed", "joined", 16, 1, "again"),
    Halving("small", "mixed"),
    Convolution("last", "small", 16, rectified=False),
    Halving("skipped", "mixed"),
    Convolution("scores", "skipped", 16, 3, "last", rectified=False),
)


@settings(max_examples=4)
@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([1, 2, 3, 7]))
def test_the_gradient_is_the_finite_difference(seed, rows, columns):
    rng, maps, step = generator(seed), Maps(), 1e-7
    shapes = {"pixels": (2, 2 * rows, 2 * columns, 1), "codes": (2, rows, columns, 3)}
    inputs = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    parameters = {
        name: rng.normal(0, np.prod(shape[:3]) ** -0.5, shape).astype(np.float32)
        for name, shape in parameter_shapes(LAYERS, INPUTS).items()
    }
    for name, values in inputs.items():
        maps.enter(name, values, np.float32([[1], [0]]).repeat(values.shape[3], axis=1))
    scores = unbordered(forward(LAYERS, parameters, maps))
    np.testing.assert_allclose(scores, oracles.last_map(LAYERS, parameters, inputs), atol=1e-4)

    weights, slopes = rng.normal(size=scores.shape), maps.make("slopes", *scores.shape)
    unbordered(slopes)[:] = weights
    gradient = {name: np.zeros_like(own) for name, own in parameters.items()}
    backward(LAYERS, reversed_filters(LAYERS, parameters), maps, slopes, gradient)
    for name, own in parameters.items():
        direction = rng.normal(size=own.shape)
        rise, fall = (
            oracles.last_map(LAYERS, parameters | {name: own + way * direction}, inputs)
            for way in (step, -step)
        )
        expected = np.vdot(rise - fall, weights) / (2 * step)
        assert np.vdot(gradient[name], direction) == pytest.approx(expected, 1e-3, 1e-3), name


@pytest.mark.parametrize("addend", [Halving("sum", "fine"), Convolution("sum", "codes", 16)])
def test_a_sum_may_not_overwrite_values_that_the_gradient_needs(addend):
    with pytest.raises(ValueError, match="sums"):
        extents([LAYERS[0], addend, Convolution("scores", "codes", 16, 1, "sum")], INPUTS)
