"""Outputs and gradients, against plain NumPy, finite differences and PyTorch."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator

from patchpool.batchnorm import BatchNorm, Moments, batch_norm, pure_batch_norm

STORED = Path(__file__).with_name("pytorch_output.json")
COLUMNS_AND_PLANES = [(7, 3), (4, 3, 2, 5)]
both_layouts = pytest.mark.parametrize("shape", COLUMNS_AND_PLANES)
both_modes = pytest.mark.parametrize("training", [True, False])


def random_layer(rng, channels, **options):
    layer = BatchNorm(channels, **options)
    layer.gamma, layer.beta, layer.moving_mean = rng.normal(size=(3, channels))
    layer.moving_variance = rng.uniform(0.5, 2, channels)
    return layer


def plain_step(layer, X, dY, training):
    """Return Y, dX, dγ, dβ and the new moving statistics, by the textbook formulas in float64."""
    X, dY = (np.moveaxis(array, layer.axis, -1).astype(float) for array in (X, dY))
    others = tuple(range(X.ndim - 1))
    moving = np.array([layer.moving_mean, layer.moving_variance])
    mean, variance = used = np.array([X.mean(others), X.var(others)]) if training else moving
    deviation = np.sqrt(variance + layer.eps)
    unit = (X - mean) / deviation
    through_statistics = dY.mean(others) + unit * (dY * unit).mean(others) if training else 0
    return (
        np.moveaxis(layer.gamma * unit + layer.beta, -1, layer.axis),
        np.moveaxis(layer.gamma / deviation * (dY - through_statistics), -1, layer.axis),
        (dY * unit).sum(others),
        dY.sum(others),
        *(layer.momentum * moving + (1 - layer.momentum) * used),
    )


def step(layer, X, dY, training):
    return layer(X, training), *layer.backward(dY), layer.moving_mean, layer.moving_variance


def assert_all_close(results, expected, tolerance):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == np.shape(wanted)
        assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)


@settings(max_examples=200)
@given(st.data(), st.sampled_from([np.float32, np.float64]), st.booleans())
def test_any_shape_axis_and_memory_order_matches_plain_numpy(data, dtype, training):
    shape = data.draw(st.lists(st.integers(1, 4), min_size=1, max_size=4))
    shape = data.draw(st.permutations([*shape, data.draw(st.integers(5, 70))]))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    training = training and np.prod(shape) > 2 * shape[axis]
    rng = generator(shape)

    def scrambled():
        order = data.draw(st.permutations(range(len(shape))))
        stride = data.draw(st.sampled_from([1, -1, 2]))
        stored = [shape[k] for k in order]
        stored[0] *= abs(stride)
        return rng.normal(3, 2, stored).astype(dtype)[::stride].transpose(np.argsort(order))

    X, dY = scrambled(), scrambled()
    layer = random_layer(rng, shape[axis], axis=axis, eps=1e-3, momentum=0.7)
    expected = plain_step(layer, X, dY, training)
    results = step(layer, X, dY, training)
    assert results[0].dtype == results[1].dtype == dtype
    assert_all_close(results, expected, 1e-4 if dtype is np.float32 else 1e-10)


@both_modes
@pytest.mark.parametrize("shape", [(4099, 515), (9, 7, 183, 183)])
def test_large_input_is_right_and_the_same_on_any_number_of_threads(shape, training):
    X, dY = generator(0).standard_normal((2, *shape), dtype=np.float32)
    plain, serial, threaded = (
        random_layer(generator(1), shape[1], threads=threads) for threads in (1, 1, 3)
    )
    results = step(serial, X, dY, training)
    assert_all_close(results, plain_step(plain, X, dY, training), 2e-4)
    assert all(map(np.array_equal, results, step(threaded, X, dY, training)))


def test_planes_have_the_same_moments_on_one_thread_as_on_several():
    X = generator(0).standard_normal((9, 7, 183, 183), dtype=np.float32)
    serial, threaded = (Moments.of(X, threads=threads) for threads in (1, 3))
    assert np.array_equal([serial.mean, serial.variance], [threaded.mean, threaded.variance])


@both_modes
@both_layouts
def test_gradients_match_finite_differences(shape, training):
    rng = generator(0)
    X, dY = rng.normal(size=(2, *shape))
    layer = random_layer(rng, 3)
    layer(X, training)
    for array, gradient in zip((X, layer.gamma, layer.beta), layer.backward(dY), strict=True):
        for index in np.ndindex(array.shape):
            losses = []
            for nudge in 1e-5, -2e-5:
                array[index] += nudge
                losses.append((layer(X, training) * dY).sum())
            array[index] += 1e-5
            assert gradient[index] == pytest.approx((losses[0] - losses[1]) / 2e-5, abs=1e-7)


def pytorch_step(layer, X, dY, training):
    """Return what `step` does, from PyTorch, allowing for its momentum and unbiased variance."""
    torch = pytest.importorskip("torch")
    count = X.size // layer.channels
    bessel = count / (count - 1) if training else 1
    x, gamma, beta = (torch.tensor(a, requires_grad=True) for a in (X, layer.gamma, layer.beta))
    mean, variance = torch.tensor(layer.moving_mean), torch.tensor(layer.moving_variance * bessel)
    y = torch.nn.functional.batch_norm(
        x, mean, variance, gamma, beta, training, 1 - layer.momentum, layer.eps
    )
    y.backward(torch.tensor(dY))
    return [t.numpy() for t in (y.detach(), x.grad, gamma.grad, beta.grad, mean, variance / bessel)]


@both_modes
@pytest.mark.parametrize("shape", [(33, 17), (5, 3, 41), (6, 4, 7, 9), (2, 3, 4, 5, 6)])
def test_matches_pytorch(shape, training):
    rng = generator(0)
    X, dY = rng.normal(2, 3, (2, *shape))
    layer = random_layer(rng, shape[1])
    expected = pytorch_step(layer, X, dY, training)
    assert_all_close(step(layer, X, dY, training), expected, 1e-10)


def stored_case():
    """Inputs that no random generator's version can change."""
    X, dY = 1 + 3 * np.sin(np.arange(48.0) ** 2).reshape(2, 3, 2, 2, 2)
    layer = BatchNorm(2)
    layer.gamma[:], layer.beta[:] = (1.5, -0.5), (0.25, 2)
    return layer, X, dY, True


def test_matches_a_stored_pytorch_output():
    """The file holds `pytorch_step(*stored_case())` from PyTorch 2.13."""
    assert_all_close(step(*stored_case()), json.loads(STORED.read_text()).values(), 1e-10)


@both_layouts
@pytest.mark.parametrize("broadcast", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_match_plain_numpy_and_update_the_callers_views(shape, broadcast, dtype):
    rng = generator(0)
    X, layer = rng.normal(size=shape), random_layer(rng, 3)
    table = np.column_stack([layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance])
    table = table.astype(dtype)
    form = (1, 3, 1, 1)[: X.ndim] if broadcast else (3,)
    gamma, beta, *moving = (column.reshape(form) for column in table.T)

    inferred = plain_step(layer, X, X, False)[0]
    assert_allclose(batch_norm(X, gamma, beta, False, *moving), inferred, atol=1e-5)
    assert_allclose(batch_norm(X[:1], gamma, beta, False, *moving), inferred[:1], atol=1e-5)
    Y, *_, mean, variance = plain_step(layer, X, X, True)
    assert_allclose(pure_batch_norm(X, gamma, beta), Y, atol=1e-5)
    assert_allclose(batch_norm(X, gamma, beta, True, *moving), Y, atol=1e-5)
    assert_allclose(table.T[2:], [mean, variance], atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "output"),
    [("u1", "f8"), ("i8", "f8"), ("?", "f8"), ("f2", "f4"), (">f4", "f4"), (">f8", "f8")],
)
def test_other_input_types_are_converted(dtype, output):
    Y = pure_batch_norm(np.array([[0, 255], [200, 0]]).astype(dtype), [1, 2], [0, 1])
    assert Y.dtype == output
    assert_allclose(Y, [[-1, 3], [1, -1]], atol=1e-4)


def test_read_only_input_is_accepted():
    X = np.array([[0.0], [2.0]])
    X.flags.writeable = False
    assert_allclose(pure_batch_norm(X, [1], [0]), [[-1], [1]], atol=1e-4)


@pytest.mark.parametrize("shape", [(5000, 3), (20, 3, 30, 30)])
@pytest.mark.parametrize("mean", [1e4, 1e6])
def test_a_large_mean_costs_float32_no_accuracy(shape, mean):
    rng = generator(0)
    X, dY = np.float32([rng.normal(mean, 1, shape), rng.normal(size=shape)])
    layer = random_layer(rng, 3)
    expected = plain_step(layer, X, dY, True)
    results = step(layer, X, dY, True)
    assert_allclose(results[0], expected[0], rtol=0, atol=1e-5)
    assert_all_close(results, expected, 2e-4)


@both_layouts
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_channel_gives_beta_exactly(shape, dtype):
    rng = generator(0)
    X = rng.normal(size=shape).astype(dtype)
    X[:, 1] = 12345.678
    assert_array_equal(pure_batch_norm(X, [1, 7, 1], [0, 0.3, 0])[:, 1], dtype(0.3))
