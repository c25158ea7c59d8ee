"""The interval of a difference between two models."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from seeds import generator

from patchpool.stats.paired import paired_difference


def interval(old, new, units=None, is_rate=True):
    values, ones = np.array([old, new], float), np.ones(len(old))
    units = np.arange(len(old)) if units is None else np.asarray(units)
    return paired_difference(
        lambda rows: values[:, rows].mean(axis=1), ones, units, is_rate=is_rate
    ).interval


def changed(fixed, broken, count):
    at = np.arange(count)
    return at >= fixed, (at < fixed) | (at >= fixed + broken)


@pytest.mark.parametrize("count", [100, 1000])
@pytest.mark.parametrize(("fixed", "broken"), [(4, 0), (7, 0), (6, 2), (12, 2), (20, 14), (30, 10)])
def test_independent_images_get_the_verdict_of_mcnemars_exact_test(fixed, broken, count):
    is_shown = interval(*changed(fixed, broken, count))[0] > 0
    assert is_shown == (binomtest(fixed, fixed + broken).pvalue < 0.05)


def test_no_change_in_a_rate_still_leaves_doubt():
    assert interval(*changed(0, 0, 100)) == pytest.approx([-0.028, 0.028], abs=1e-3)
    assert interval([1, 5, 2], [1, 5, 2], is_rate=False) == [0, 0]


def test_one_unit_gives_no_interval():
    assert interval([0, 0, 0], [1, 1, 1], [7, 7, 7]) is None


def test_a_gain_in_one_group_is_not_shown_and_one_in_every_group_is():
    old, new = changed(30, 0, 240)
    assert (
        interval(old, new, np.arange(240) // 30)[0] < 0 < interval(old, new, np.arange(240) % 8)[0]
    )


PAIRS = st.lists(st.tuples(st.booleans(), st.booleans()), min_size=2, max_size=30)


@given(PAIRS, st.integers(2, 5))
def test_copies_add_nothing_and_swapping_turns_the_sign(pairs, copies):
    old, new = np.array(pairs).T
    low, high = interval(old, new)
    units = np.arange(len(old)).repeat(copies)
    assert interval(new.repeat(copies), old.repeat(copies), units) == pytest.approx([-high, -low])


@pytest.mark.parametrize("groups", [4, 20])
def test_equal_models_are_seldom_shown_to_differ(groups):
    rng, units = generator(0), np.arange(groups).repeat(15)
    luck = rng.normal(size=(200, 2, groups))[..., units] + rng.normal(size=(200, 2, len(units)))
    assert np.mean([np.prod(interval(*(each < 1), units)) > 0 for each in luck]) < 0.1
