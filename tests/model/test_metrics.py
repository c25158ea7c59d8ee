import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from seeds import generator
from sklearn import metrics as reference

from patchpool.stats.intervals import proportion
from patchpool.tasks import Regression
from patchpool.tasks.classes.metrics import classification_metrics
from patchpool.tasks.labels import number_labels


def regression_metrics(truth, predicted, units=None):
    return Regression(truth.shape[1]).metrics(truth, predicted, units)


@given(seed=st.integers(0, 999), classes=st.integers(2, 6), count=st.integers(6, 80))
def test_classification_matches_scikit_learn(seed, classes, count):
    rng = generator(seed)
    truth, probabilities = np.arange(count) % classes, rng.dirichlet(np.ones(classes), count)
    decisions = probabilities.argmax(axis=1)
    found = json.loads(json.dumps(classification_metrics(truth, decisions, probabilities, 1)))
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(truth, decisions))
    balanced = reference.balanced_accuracy_score(truth, decisions)
    assert found["balanced_accuracy"] == pytest.approx(balanced)
    assert found["recalls"] == pytest.approx(reference.recall_score(truth, decisions, average=None))
    assert found["confusion"] == reference.confusion_matrix(truth, decisions).tolist()
    exact = stats.binomtest(int((truth == decisions).sum()), count).proportion_ci()
    assert found["interval"] == pytest.approx(list(exact))
    (_, alarms), (misses, _) = reference.confusion_matrix(truth == 1, decisions == 1)
    assert (found["misses"]["count"], found["false_alarms"]["count"]) == (misses, alarms)


def test_calibration_error_weighs_each_bins_gap():
    probabilities = np.array([[0.9, 0.1]] * 6 + [[0.45, 0.55]] * 2)
    truth = np.array([0, 0, 0, 1, 1, 1, 1, 1])
    found = classification_metrics(truth, probabilities.argmax(axis=1), probabilities)
    assert found["calibration_error"] == pytest.approx(0.75 * 0.4 + 0.25 * 0.45)


def test_absent_and_unseen_classes():
    found = classification_metrics(
        np.array([0, 0, 3]), np.array([0, 0, 1]), np.eye(3)[[0, 0, 1]], 2
    )
    assert found["recalls"] == [1, None, None, 0]
    assert found["balanced_accuracy"] == 0.5
    assert found["misses"] == {"count": 0, "of": 0, "rate": None, "interval": [0, 1]}


def test_copies_do_not_narrow_an_interval():
    outcomes, units = np.arange(40) % 4 > 0, np.arange(40).repeat(10)
    copied = proportion(outcomes.repeat(10), units)["interval"]
    assert copied == pytest.approx(proportion(outcomes)["interval"], abs=0.01)
    values = generator(0).normal(size=(2, 40, 1))
    copied = regression_metrics(*values.repeat(10, axis=1), units)["interval"]
    assert copied == pytest.approx(regression_metrics(*values)["interval"])


@pytest.mark.parametrize("count", [5, 200])
def test_regression_matches_scikit_learn(count):
    truth, noise = generator(0).normal(size=(2, count, 2))
    predicted = truth + noise / 10 + 1
    found = regression_metrics(truth, predicted)
    r2 = reference.r2_score(truth, predicted, multioutput="variance_weighted")
    assert found["r2"] == pytest.approx(r2)
    assert found["mae"] == pytest.approx(reference.mean_absolute_error(truth, predicted))
    assert found["rmse"] ** 2 == pytest.approx(reference.mean_squared_error(truth, predicted))
    errors = np.abs(predicted - truth).mean(axis=1)
    assert found["interval"] == pytest.approx(stats.ttest_1samp(errors, 0).confidence_interval())
    assert regression_metrics(np.ones((count, 2)), predicted)["r2"] is None


def test_labels_match_by_name():
    classes = np.array(["caf\u00e9", "tea", "7"])
    numbers, unseen = number_labels(classes, np.array(["7", "milk", "cafe\u0301", "7"]))
    assert (numbers.tolist(), unseen) == ([2, 3, 0, 2], ["milk"])


@pytest.mark.parametrize("labels", [[7, 3], [7.0, 3.0], ["7", "3"]], ids=str)
@pytest.mark.parametrize("classes", [[3, 7], [3.0, 7.0], ["3", "7"]], ids=str)
def test_whole_numbers_match_whatever_their_type(classes, labels):
    numbers, unseen = number_labels(np.array(classes), np.array(labels))
    assert (numbers.tolist(), unseen) == ([1, 0], [])
