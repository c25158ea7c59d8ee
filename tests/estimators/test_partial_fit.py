import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seeds import generator
from sklearn.datasets import load_digits

from patchpool import ModelFileError, PatchPoolClassifier, PatchPoolRegressor, load
from patchpool.images import as_images, load_pixels
from patchpool.model.storage import load_model, save_model, stored

pytestmark = pytest.mark.filterwarnings("ignore:After partial_fit")

_digits = load_digits()
_order = generator(0).permutation(len(_digits.target))
X, Y = (_digits.images[_order] * 15).astype(np.uint8), _digits.target[_order]
FIRST, REST, TEST = np.split(np.arange(len(Y)), [100, 1200])
SETTINGS = {"atoms": 12, "features": 150, "symmetry": "none", "penalty": 0.01, "size": 16}


@pytest.fixture(scope="module", params=[("fast", None), ("paper", None), ("paper", "grid")])
def start(request):
    preset, pooling = request.param
    options = SETTINGS | {"features": None} if pooling else SETTINGS
    return PatchPoolClassifier(preset=preset, pooling=pooling, **options).fit(X[FIRST], Y[FIRST])


def fed(estimator, rows, size, targets=Y):
    estimator = copy.copy(estimator)
    for at in range(0, len(rows), size):
        estimator.partial_fit(X[rows[at : at + size]], targets[rows[at : at + size]])
    return estimator


def accuracy(estimator):
    return estimator.score(X[TEST], Y[TEST])


@pytest.mark.parametrize("size", [16, 2000])
@pytest.mark.parametrize("by_class", [False, True])
def test_a_stream_removes_many_errors(start, size, by_class):
    rows = REST[np.argsort(Y[REST], kind="stable")] if by_class else REST
    assert 1 - accuracy(fed(start, rows, size)) < 0.75 * (1 - accuracy(start))


@pytest.mark.parametrize("size", [1, 200])
def test_one_class_does_not_wreck_the_model(start, size):
    assert accuracy(fed(start, REST[Y[REST] == 8], size)) > accuracy(start) - 0.03


def test_a_new_look_is_learned_from_one_class_alone(start):
    upturned = X[Y == 7][:, ::-1]
    taught = copy.copy(start)
    for part in np.split(upturned[:100], 10):
        taught.partial_fit(part, [7] * 10)
    before, after = (np.mean(each.predict(upturned[100:]) == 7) for each in (start, taught))
    assert after > max(before + 0.3, 0.5)


def test_statistics_move_and_the_layer_learns(start):
    old, new = start.model_, fed(start, REST, 100).model_
    pooled = old.encoder(load_pixels(as_images(X[REST]), old.pixel_format).pixels)
    merged = (100 * old.head.norm.moving_mean + pooled.sum(axis=0, dtype=float)) / (100 + len(REST))
    np.testing.assert_allclose(new.head.norm.moving_mean, merged, rtol=1e-4, atol=1e-5)
    assert not np.allclose(new.head.affine[0], old.head.affine[0], rtol=1e-5)
    assert new.encoder is old.encoder and (old.head.norm.gamma == 1).all()


def test_saving_midway_changes_nothing(start, tmp_path):
    halfway = fed(start, REST[:50], 7)
    halfway.save(tmp_path / "model")
    direct, resumed = (fed(e, REST[50:100], 7).model_ for e in (halfway, load(tmp_path / "model")))
    np.testing.assert_equal(stored(resumed).arrays, stored(direct).arrays)
    damaged = replace(direct.stream, covariance=direct.stream.covariance[1:])
    save_model(replace(direct, stream=damaged), tmp_path / "model")
    with pytest.raises(ModelFileError, match=r"stream\.covariance"):
        load_model(tmp_path / "model")


def test_weights_count_across_batches(start):
    def counts(estimator, **weights):
        return estimator.partial_fit(X[:2], [0, 1], **weights).model_.task.counts[:2]

    before = start.model_.task.counts[:2]
    np.testing.assert_allclose(counts(copy.copy(start), sample_weight=[0.1, 0]) - before, [0.1, 0])
    weighted = copy.copy(start).set_params(class_weight={1: 5})
    np.testing.assert_allclose(counts(weighted) - before, [1, 5])


@settings(max_examples=10)
@given(st.integers(0, 255), st.integers(0, 9), st.integers(1, 3))
def test_a_mislabelled_blank_frame_does_little_harm(start, level, label, count):
    blank = np.full((count, 8, 8), level, np.uint8)
    assert accuracy(copy.copy(start).partial_fit(blank, [label] * count)) > accuracy(start) - 0.05


@pytest.mark.parametrize("by_target", [False, True])
def test_regressor(by_target):
    targets = 1000 + 50.0 * Y
    start = PatchPoolRegressor(**SETTINGS).fit(X[FIRST], targets[FIRST])
    rows = REST[np.argsort(Y[REST], kind="stable")] if by_target else REST
    before, after = (
        e.score(X[TEST], targets[TEST]) for e in (start, fed(start, rows, 20, targets))
    )
    assert after > before + 0.05
