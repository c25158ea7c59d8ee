"""Bad input is refused with a reason, and leaves the moving statistics as they were."""

import numpy as np
import pytest

from patchpool.batchnorm import BatchNorm, Moments, batch_norm
from patchpool.errors import DataError, OptionError


def assert_refused(message, error=DataError, **changes):
    arguments = {
        "X": np.arange(12.0).reshape(4, 3),
        "gamma": np.ones(3),
        "beta": np.zeros(3),
        "is_training": True,
        "moving_mean": np.zeros(3),
        "moving_variance": np.ones(3),
    } | changes
    before = {name: np.copy(arguments[name]) for name in ("moving_mean", "moving_variance")}
    with pytest.raises(error, match=message):
        batch_norm(**arguments)
    for name, values in before.items():
        np.testing.assert_array_equal(arguments[name], values)


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": np.ones((0, 3))}, "empty"),
        ({"X": np.ones((2, 3, 0, 4))}, "empty"),
        ({"X": np.ones(3)}, "sample axis"),
        ({"X": np.ones((4, 3), complex)}, "real numbers"),
        ({"X": [[1, 2, 3], [4]]}, "rectangular"),
        ({"gamma": np.ones(4)}, r"gamma must have shape \(3,\) or \(1, 3\)"),
        ({"beta": np.ones((3, 1))}, "beta must have shape"),
        ({"moving_mean": np.ones(1)}, "moving_mean must have shape"),
        ({"moving_variance": np.ones(4)}, "moving_variance must have shape"),
        ({"gamma": [1, np.inf, 1]}, r"gamma\[1\] is inf"),
        ({"beta": [1, 1, np.nan]}, r"beta\[2\] is nan"),
        ({"gamma": np.full(3, 1.7e308)}, "overflows"),
    ],
)
def test_bad_arrays(changes, message, is_training):
    assert_refused(message, is_training=is_training, **changes)


@pytest.mark.parametrize("is_training", [True, False])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(5, 37), (2, 37, 37)])
def test_one_non_finite_value_is_found_wherever_it_is(shape, value, is_training):
    layer = BatchNorm(37)
    layer.gamma[:] = 0  # Even where the output does not depend on it.
    for position in range(0, np.prod(shape), 23):
        X = np.ones(shape, np.float32)
        X.flat[position] = value
        index = ", ".join(map(str, np.unravel_index(position, shape)))
        with pytest.raises(DataError, match=rf"X\[{index}\] is {value}"):
            layer(X, is_training)
    assert (layer.moving_mean == 0).all() and (layer.moving_variance == 1).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(4096, 512), (4, 8, 256, 256)])
def test_non_finite_values_are_found_in_threaded_parts(shape):
    X = np.ones(shape, np.float32)
    X[-1, -1], X[1, -1] = np.inf, -np.inf
    layer = BatchNorm(shape[1], threads=2)
    for call in layer, lambda X: layer(X, False), Moments.of:
        with pytest.raises(DataError, match="X must be finite"):
            call(X)


@pytest.mark.parametrize("shape", [(1, 3), (1, 3, 1, 1)])
def test_training_on_one_value_per_channel(shape):
    assert_refused("more than one value per channel", X=np.ones(shape))


@pytest.mark.parametrize("name", ["moving_mean", "moving_variance"])
@pytest.mark.parametrize(
    ("moving", "message"),
    [([1.0] * 3, "a list"), (np.ones(3, int), "int"), (np.broadcast_to(1.0, 3), "read-only")],
)
def test_moving_arrays_that_would_lose_the_update(name, moving, message):
    assert_refused(f"{name} is updated in place.*{message}", **{name: moving})


def test_one_array_for_both_statistics():
    both = np.ones(3)
    assert_refused("share memory", moving_mean=both, moving_variance=both)


def test_statistics_that_overflow():
    X = np.outer([0, 1, -1], np.ones(3))
    assert_refused("overflows", X=X * 1e200)
    assert_refused("too large for moving_variance", X=X * 1e30, moving_variance=np.ones(3, "f4"))
    with pytest.raises(DataError, match="overflows"):
        Moments.of(X * 1e200)


@pytest.mark.parametrize(("value", "message"), [(-1, "negative"), (np.inf, "finite")])
def test_inference_with_an_impossible_variance(value, message):
    assert_refused(message, is_training=False, moving_variance=np.array([1, value, 1]))


def test_impossible_options():
    assert_refused("eps", OptionError, eps=0)
    assert_refused("eps", OptionError, eps=np.nan, is_training=False)
    assert_refused("momentum", OptionError, moving_momentum=1.5)
    for name in "channels", "eps", "momentum", "threads":
        with pytest.raises(OptionError, match=name):
            BatchNorm(**{"channels": 3, name: -1})
    with pytest.raises(DataError, match="no channel axis 2"):
        BatchNorm(3, axis=2)(np.ones((3, 3)))


@pytest.mark.parametrize("shape", [(3, 3), (1, 3, 4)])
def test_backward_needs_a_matching_forward_pass(shape):
    layer, X = BatchNorm(3), np.ones(shape)
    with pytest.raises(OptionError, match="forward"):
        layer.backward(X)
    layer(X)
    with pytest.raises(DataError, match="output's shape"):
        layer.backward(X[:, :2])
    with pytest.raises(DataError, match="dY must be finite"):
        layer.backward(X * np.nan)
    with pytest.raises(DataError):
        layer(X[:0])
    with pytest.raises(OptionError, match="forward"):
        layer.backward(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: layer.gather([]), "no values"),
        (lambda layer: layer.gather([np.eye(3), np.eye(4)]), "3 and 4 channels"),
        (lambda layer: layer.gather([np.eye(3), np.eye(3) * np.nan]), "finite"),
        (lambda layer: layer.move(Moments(5, [1], [1])), "3 channels"),
        (lambda layer: layer.fold(np.ones((2, 3)), np.ones(2)), r"\(3, K\)"),
        (lambda layer: layer.move(Moments(5, [1, 2], [1])), "shape"),
        (lambda layer: layer.move(Moments(5, [1], [-1])), "negative"),
        (lambda layer: layer.move(Moments(5, [np.nan], [1])), "finite"),
    ],
)
def test_bad_statistics_leave_the_layer_alone(call, message):
    layer = BatchNorm(3)
    with pytest.raises(DataError, match=message):
        call(layer)
    assert (layer.moving_mean == 0).all() and (layer.moving_variance == 1).all()
