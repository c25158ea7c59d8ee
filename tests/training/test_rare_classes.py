"""A class with few images: caught by default, and learned from a stream."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from seeds import generator
from sklearn.metrics import balanced_accuracy_score
from synthetic import stripes

from patchpool import ModelFileError, PatchPoolClassifier, load
from patchpool.model.storage import load_model, save_model, stored
from patchpool.training.rehearsal import Rows, packed, unpacked

pytestmark = pytest.mark.filterwarnings("ignore:After partial_fit", "ignore:Too few images")
QUICK = {"preset": "fast", "atoms": 32, "symmetry": "none"}


def parts(good, bad, seed):
    images, _ = stripes(max(good, bad), 2, (16, 16), seed, noise=150)
    return np.r_[images[::2][:good], images[1::2][:bad]], np.repeat([0, 1], [good, bad])


FIRST, MORE, TEST = parts(200, 8, 0), parts(0, 100, 1), parts(300, 300, 2)


def balanced_accuracy(classifier):
    return balanced_accuracy_score(TEST[1], classifier.predict(TEST[0]))


@pytest.fixture(scope="module")
def default():
    return PatchPoolClassifier(**QUICK).fit(*FIRST)


def test_the_default_is_near_the_best_threshold(default):
    scores = default.decision_function(TEST[0])
    best = max(balanced_accuracy_score(TEST[1], scores > cut) for cut in scores[::5])
    assert balanced_accuracy(default) > best - 0.04 > 0.7
    assert default.model_.describe()["assumed_shares"] == pytest.approx([0.5, 0.5])


def test_class_weight_none_follows_the_training_images(default):
    plain = PatchPoolClassifier(**QUICK, class_weight="none").fit(*FIRST)
    assert plain.model_.describe()["assumed_shares"] == pytest.approx([200 / 208, 8 / 208])
    assert plain.predict(TEST[0]).mean() < default.predict(TEST[0]).mean() - 0.05


@pytest.mark.parametrize("cap", [None, 200])
def test_a_recall_target_uses_every_positive(cap):
    guarded = PatchPoolClassifier(**QUICK, features=cap, positive=1, recall=0.95).fit(*FIRST)
    assert guarded.expected_["misses"]["of"] == 8
    assert guarded.predict(TEST[0][300:]).mean() > 0.85


@pytest.mark.parametrize("size", [10, 100])
def test_more_of_the_rare_class_is_learned_as_by_training_again(default, size):
    streamed = copy.copy(default)
    for start in range(0, 100, size):
        streamed.partial_fit(*(each[start : start + size] for each in MORE))
    again = PatchPoolClassifier(**QUICK).fit(*map(np.concatenate, zip(FIRST, MORE, strict=True)))
    assert balanced_accuracy(streamed) > balanced_accuracy(again) - 0.03
    assert balanced_accuracy(streamed) > balanced_accuracy(default) + 0.01


def test_what_is_remembered_is_saved_and_checked(default, tmp_path):
    default.save(path := tmp_path / "model")
    direct, resumed = (each.partial_fit(*MORE).model_ for each in (copy.copy(default), load(path)))
    np.testing.assert_equal(stored(resumed).arrays, stored(direct).arrays)
    damaged = replace(direct.rehearsal, classes=direct.rehearsal.classes + 1)
    save_model(replace(direct, rehearsal=damaged), path)
    with pytest.raises(ModelFileError, match="partial_fit"):
        load_model(path)


@given(st.integers(0, 99), st.integers(4, 40), st.integers(200, 203))
def test_packing_keeps_each_classes_weight_and_loses_nothing_twice(seed, most, features):
    rng = generator(seed)
    points, classes = rng.normal(size=(30, features)).astype(np.float32), np.arange(30) % 3
    rows = Rows(points, classes, rng.uniform(1, 2, 30), rng.normal(size=(30, 3)))
    once = unpacked(packed(rows, most, 0), features)
    assert len(once.classes) <= most + 3
    assert np.bincount(once.classes, once.weights) == pytest.approx(
        np.bincount(classes, rows.weights)
    )
    assert np.corrcoef(once.weights @ once.points, rows.weights @ points)[0, 1] > 0.85
    twice = unpacked(packed(once, 99, 0), features)
    assert twice.weights @ twice.points == pytest.approx(once.weights @ once.points, abs=1e-3)
