"""The layer's modes, whole-set statistics and folding, and its use from threads and processes."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from seeds import generator

from patchpool.batchnorm import BatchNorm, Moments


@pytest.fixture
def X():
    return generator(0).normal(5, 2, (40, 3))


def test_modes(X):
    layer = BatchNorm(3)
    assert_allclose(layer.eval()(X), X, rtol=1e-5)
    assert_allclose(layer(X, training=True).mean(0), 0, atol=1e-12)
    assert not layer.training
    layer.train()(X)
    assert_allclose(layer.moving_mean, 0.19 * X.mean(0))


@pytest.mark.parametrize("training", [True, False])
def test_backward_ignores_changes_made_after_the_forward_pass(X, training):
    layer = BatchNorm(3)
    layer(X, training)
    expected = layer.backward(X**2)
    layer.training = not training
    for array in layer.gamma, layer.moving_mean, layer.moving_variance:
        array += 1
    assert all(map(np.array_equal, layer.backward(X**2), expected))


@given(st.sets(st.integers(1, 49)), st.sampled_from([(50, 3), (50, 3, 4)]))
def test_gathered_statistics_are_those_of_the_whole_set(cuts, shape):
    X = np.sort(generator(0).normal(1e8, 1, shape), axis=0)
    layer = BatchNorm(3)
    moments = layer.gather(iter(np.split(X, sorted(cuts))))
    values = np.moveaxis(X, 1, 0).reshape(3, -1)
    assert moments.count == values.shape[1]
    assert_allclose(layer.moving_mean, values.mean(1), rtol=1e-14)
    assert_allclose(layer.moving_variance, values.var(1), rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 1), (5, 333), (1001, 2100)])
def test_moments_of_float32_rows_are_exact_in_float64(shape):
    X = generator(0).normal(100, 1, shape).astype(np.float32)
    moments = Moments.of(X, axis=0)
    assert moments.count == shape[1]
    assert_allclose(moments.mean, X.mean(1, dtype=float), rtol=1e-13)
    assert_allclose(moments.variance, X.var(1, dtype=float), rtol=1e-12)


def test_from_moments_standardises_and_move_takes_one_step(X):
    moments = Moments.of(X)
    layer = BatchNorm.from_moments(moments, eps=0.5, momentum=0.75)
    assert_allclose(layer(X[:1]), (X[:1] - X.mean(0)) / np.sqrt(X.var(0) + 0.5))
    layer.move(Moments.of(3 * X))
    assert_allclose(layer.moving_mean, 1.5 * X.mean(0))
    assert_allclose(layer.moving_variance, 3 * X.var(0))
    assert_allclose(moments.mean, X.mean(0))


def test_affine_and_fold_reproduce_inference(X):
    rng = generator(1)
    layer = BatchNorm.from_moments(Moments.of(X), eps=0.1)
    layer.gamma, layer.beta = rng.normal(size=(2, 3))
    scale, shift = layer.affine()
    assert_allclose(X * scale + shift, layer(X))
    weights, bias = rng.normal(size=(3, 2)), rng.normal(size=2)
    folded_weights, folded_bias = layer.fold(weights, bias)
    assert_allclose(X @ folded_weights + folded_bias, layer(X) @ weights + bias)


def test_pickles_keep_the_statistics_but_not_the_last_batch(X):
    layer = BatchNorm(3)
    layer(X)
    saved = pickle.dumps((layer, Moments.of(X)))
    assert X.tobytes() not in saved
    restored, moments = pickle.loads(saved)
    assert_array_equal(restored(X, False), layer(X, False))
    assert_allclose(moments.variance, X.var(0))


def threaded_output(seed):
    X = generator(seed).random((4, 8, 256, 256), dtype=np.float32)
    return BatchNorm(8, threads=2)(X)[..., 0, 0]


def test_concurrent_callers():
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(threaded_output, range(8)))
    assert_array_equal(outputs, [threaded_output(seed) for seed in range(8)])


def test_helpers_that_are_still_awake_take_up_passes_of_any_kind():
    rng = generator(0)
    shapes = [(16, 384, 7, 7), (64, 512, 4, 4), (3, 700, 11, 13), (9, 2000, 3, 5)]
    batches = [rng.random(shape, kind) for shape in shapes for kind in (np.float32, np.float64)]

    def passes(X, threads):
        layer = BatchNorm(X.shape[1], threads=threads)
        return layer(X), *layer.backward(X), layer(X, training=False)

    expected = [passes(X, 1) for X in batches]
    for index in rng.integers(len(batches), size=40):
        assert all(map(np.array_equal, passes(batches[index], 3), expected[index]))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_threads():
    expected = threaded_output(0)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(threaded_output(0), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_folding_compiles_nothing_and_needs_no_scikit_learn():
    script = """
import sys
from patchpool.batchnorm import BatchNorm, Moments, kernels
BatchNorm.from_moments(Moments(2, [0], [1]) + Moments(2, [1], [1])).fold([[1]], [0])
assert not any(getattr(value, "signatures", None) for value in vars(kernels).values())
assert not {"sklearn", "scipy.linalg"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
