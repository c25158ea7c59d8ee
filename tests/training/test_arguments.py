"""Options, labels and weights, good and bad."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from synthetic import fit, stripes

from patchpool.errors import DataError, OptionError
from patchpool.tasks.classes.targets import ClassTargets
from patchpool.training.options import Options

IMAGES, LABELS = stripes(2, 2)


def class_targets(labels, weights, class_weight):
    return ClassTargets.of(labels, weights, Options(class_weight=class_weight))


@pytest.mark.parametrize(
    "options",
    [
        {"preset": "best"},
        {"preset": None},
        {"atoms": 1},
        {"atoms": 8.5},
        {"features": 0},
        {"features": True},
        {"decay": 1},
        {"decay": "0.5"},
        {"penalty": 0},
        {"penalty": float("nan")},
        {"size": 2},
        {"seed": -1},
        {"seed": None},
        {"holdout": 1},
        {"recall": 0.9},
        {"recall": 0.9, "positive": "a", "holdout": 0},
        {"class_weight": "even"},
        {"class_weight": {"a": "heavy"}},
        {"class_weight": {"a": 0}},
        {"symmetry": "right-angles", "atoms": 4},
    ],
    ids=str,
)
def test_impossible_options_are_named(options):
    with pytest.raises(OptionError, match=next(iter(options))):
        Options(**options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": LABELS[:3]}, "4 images, but labels"),
        ({"labels": ["a"] * 4}, "all of one class, 'a'"),
        ({"labels": np.array(list("abab"), object), "sample_weight": [0, 1, 0, 1]}, "class, 'b'"),
        ({"labels": np.eye(2)[[0, 1, 0, 1]]}, "one label"),
        ({"labels": [0, 1, np.nan, 1]}, "no label"),
        ({"labels": ["a", "b", None, "b"]}, "no label"),
        ({"labels": np.array(["a", "b", np.nan, "b"], object)}, "no label"),
        ({"labels": np.array(["a", 1, "a", 1], object)}, "all text or all numbers"),
        ({"sample_weight": [1, 1, -1, 1]}, "not negative"),
        ({"sample_weight": list("abcd")}, "must be numbers"),
        ({"groups": [1, 2]}, "the groups"),
        ({"regression": True}, "numeric targets"),
        ({"regression": True, "labels": [1, 2, np.inf, 3]}, "infinity"),
    ],
)
def test_unusable_labels_and_weights(arguments, message):
    with pytest.raises(DataError, match=message):
        fit(IMAGES, **{"labels": LABELS} | arguments)


def test_a_fixed_pooling_cannot_pass_the_cap_on_features():
    with pytest.raises(OptionError, match="20,000 features"):
        fit(IMAGES, LABELS, preset="paper", pooling="overcomplete", features=100)


def test_balanced_weights_give_each_class_the_same_total():
    targets = class_targets(np.array(list("aaab")), np.array([1.0, 2, 3, 2]), "balanced")
    assert_allclose(targets.counts, [4, 4])


def test_a_column_of_labels_is_a_list_of_them():
    assert class_targets(np.array([[3], [5], [3]]), np.ones(3), None).values.tolist() == [0, 1, 0]


def test_two_spellings_of_an_accent_are_one_class():
    targets = class_targets(np.array(["caf\u00e9", "cafe\u0301", "caff", "caff"]), np.ones(4), None)
    assert len(targets.classes) == 2
    assert targets.values[0] == targets.values[1] != targets.values[2]


@pytest.mark.parametrize("labels", [[0.0, 1.0], [False, True], ["0", "1"]], ids=str)
def test_class_weights_find_classes_of_any_type(labels):
    assert class_targets(np.array(labels), np.ones(2), {1: 3}).weights.tolist() == [1, 3]
