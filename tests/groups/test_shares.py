"""Corrected shares and figures over groups, against simulations and plain references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from seeds import generator
from sklearn.metrics import roc_auc_score

from patchpool.evaluation.groups import group_figures
from patchpool.stats.groups import GroupSums
from patchpool.stats.shares import Confusion, corrected_shares
from patchpool.stats.thresholds import Threshold
from patchpool.tasks import Classification, Detection, Tagging

TWO = np.array([[0.97, 0.03], [0.08, 0.92]])
THREE = np.array([[0.7, 0.29, 0.01], [0.25, 0.74, 0.01], [0.01, 0.01, 0.98]])


def simulate(rates, shares, images, held_groups=10, correlation=0, trainings=100):
    """Give (shares, lows, highs) for five new groups under each of many sets of held-out images."""
    rng, count, found = generator(0), len(rates), []

    def own(row):
        return rng.dirichlet(row * (1 / correlation - 1)) if correlation else row

    units = np.arange(count * held_groups).repeat(20)
    for _ in range(trainings):
        said = np.hstack(
            [rng.choice(count, 20, p=own(row)) for row in rates.repeat(held_groups, 0)]
        )
        confusion = Confusion.of(units // held_groups, said, units, count, bool(correlation))
        counts = [rng.multinomial(images, np.dot(shares, [*map(own, rates)])) for _ in range(5)]
        found.append(corrected_shares(np.array(counts), confusion))
    return np.concatenate(found, axis=1)


@pytest.mark.parametrize(
    ("rates", "shares", "images", "more"),
    [
        (TWO, [0.7, 0.3], 12, {}),
        (TWO, [0.9, 0.1], 20_000, {}),  # Only the held-out images leave any doubt.
        (TWO, [0.9, 0.1], 1000, {"correlation": 0.03, "held_groups": 40}),
        (THREE, [0.1, 0.3, 0.6], 3000, {}),
        (THREE, [0, 0.5, 0.5], 100, {}),
    ],
)
def test_intervals_cover_the_true_shares(rates, shares, images, more):
    found, low, high = simulate(rates, shares, images, **more)
    assert ((low <= shares) & (shares <= high)).mean(axis=0).min() > 0.88
    assert_allclose(found.mean(axis=0), shares, atol=0.05)
    assert (high - low).mean() < (0.7 if images < 100 else 0.3)


def test_healthy_groups_come_out_near_zero():
    found, low, _ = simulate(TWO, [1, 0], 1000, held_groups=40)[..., 1]
    assert found.mean() < TWO[0, 1] / 4 and (low == 0).mean() > 0.93


@given(st.integers(0, 1000), st.integers(2, 5), st.integers(1, 30), st.booleans())
def test_any_counts_give_shares_within_their_bounds(seed, classes, tested, grouped):
    rng = generator(seed)
    truth, said, units = rng.integers(classes, size=(3, tested))
    counts = rng.integers(4, size=(6, classes))
    found, low, high = corrected_shares(counts, Confusion.of(truth, said, units, classes, grouped))
    assert ((low >= 0) & (low <= found + 1e-9) & (found <= high + 1e-9) & (high <= 1)).all()


def test_a_weak_or_untested_class_tells_nothing():
    truth, said = np.repeat([[0, 0, 1, 1, 2], [0, 1, 0, 1, 2]], [5, 50, 5, 50, 30], axis=1)
    found = Confusion.of(truth, said, np.arange(len(truth)), 4, grouped=False)
    assert found.telling.tolist() == [False, True, True, False]


@given(st.integers(0, 1000), st.integers(0, 30))
def test_sums_do_not_depend_on_the_runs_or_on_a_large_offset(seed, cut):
    groups, values = np.arange(30) % 3, generator(seed).normal(1.7e9, 1, (30, 1))
    sums = GroupSums(4, 1)
    sums.add(groups[:cut], values[:cut])
    sums.add(groups[cut:], values[cut:])
    own = values[groups == 1, 0]
    assert sums.margins[1, 0] == pytest.approx(stats.sem(own) * stats.t.ppf(0.975, 9), rel=1e-4)
    assert sums.highest[1, 0] == own.max() and np.isnan(sums.means[3, 0])


def test_a_classifiers_calls_are_votes_and_its_ranks_are_mean_probabilities():
    task, groups = Classification(np.array(["a", "b"]), np.ones(2)), np.arange(200) // 5
    truth = groups % 2
    scores = np.c_[0 * truth, generator(0).normal(truth - 0.5, 2)]
    chances = task.probabilities(scores)[:, 1].reshape(40, 5)
    found = group_figures(task, truth, scores, groups)["over_groups"]
    assert found["accuracy"] == np.mean(((chances > 0.5).sum(axis=1) > 2) == truth[::5])
    assert found["auroc"] == pytest.approx(roc_auc_score(truth[::5], chances.mean(axis=1)))
    tagger = Tagging(np.array(["b"]))
    assert group_figures(tagger, truth[:, None], scores[:, 1:], groups)["over_groups"] == found

    truth[0] = 1
    found = group_figures(task, truth, scores, groups)["over_groups"]
    assert (found["groups"], found["mixed"]) == (39, 1)
    assert group_figures(task, np.arange(200) % 2, scores, groups)["over_groups"] is None


def test_a_part_fails_if_any_view_does():
    task, scores = Detection(Threshold(1, 1.0, None)), np.c_[[0, 2, 0, 0, 0, 3, 0, 0.5]]
    truth = np.array([0, 1, 0, 0, 0, 0, 1, 1])
    found = group_figures(task, truth, scores, np.arange(8) // 2)["over_groups"]
    assert (found["accuracy"], found["auroc"]) == (0.5, 0.5)
