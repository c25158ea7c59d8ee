import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from seeds import generator
from synthetic import SMALL, fit, stripes

from patchpool.datasets.copies import joined
from patchpool.training.splits import FOLDS, Split


def make(units, strata, share=None, usable=None, seed=0):
    usable = np.ones(len(units), bool) if usable is None else usable
    return Split.make(units, strata, usable, share, False, generator(seed))


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    count=st.integers(2, 150),
    classes=st.integers(1, 8),
    distinct=st.sampled_from([3, 60, 10**6]),
    group_count=st.sampled_from([None, 1, 2, 7, 100]),
    share=st.sampled_from([None, 0, 0.3, 0.8]),
    most=st.sampled_from([None, 5]),
)
def test_copies_and_groups_never_straddle(seed, count, classes, distinct, group_count, share, most):
    rng = generator(seed)
    hashes, strata = rng.integers(distinct, size=count), rng.integers(classes, size=count)
    groups = group_count and rng.integers(group_count, size=count)
    usable = np.r_[True, rng.random(count - 1) < 0.9]
    split = make(
        joined(hashes) if groups is None else joined(hashes, groups), strata, share, usable, seed
    )
    folds = split.folds(most)
    for side in (split.held_out, *folds):
        for keys in (hashes,) if groups is None else (hashes, groups):
            assert not set(keys[side]) & set(keys[usable & ~side])
    assert_array_equal(split.held_out.astype(int) + split.learning, usable)
    assert (sum(folds, np.zeros(count)) <= split.learning).all()
    assert set(strata[split.learning]) == set(strata[usable])
    picked = split.pick(20, strata)
    assert len(set(picked)) == min(20, split.learning.sum())
    assert split.learning[picked].all()


def test_copies_chain_groups_together():
    units = joined(np.array([1, 2, 2, 3, 4]), np.array(list("aabbc")))
    assert (units[:4] == units[0]).all()
    assert units[4] != units[0]


def test_each_class_keeps_its_share_and_the_seed_decides():
    strata = np.repeat([0, 1, 2], [500, 100, 25])
    split, again, other = (make(np.arange(625), strata, 0.2, seed=seed) for seed in (0, 0, 1))
    assert np.bincount(strata[split.held_out]).tolist() == [100, 20, 5]
    assert len(split.folds()) == FOLDS
    for fold in split.folds():
        assert np.bincount(strata[fold]) == pytest.approx([80, 16, 4], abs=1)
    assert_array_equal(split.held_out, again.held_out)
    assert (split.held_out != other.held_out).any()
    assert np.count_nonzero(split.folds(40)[0]) == pytest.approx(40, abs=3)


def test_a_small_pick_has_every_class():
    strata = np.repeat([0, 1], [5000, 6])
    assert np.bincount(strata[make(np.arange(5006), strata, 0).pick(100, strata)])[1] == 6


def test_training_keeps_copies_and_groups_on_one_side():
    images, labels = stripes(30)
    images[45:], groups = images[:45], np.r_[np.arange(45) // 3, 100 + np.arange(45)]
    held = np.isin(np.arange(90), fit(images, labels, groups=groups, **SMALL).held_out.rows)
    assert held.any()
    assert_array_equal(held[:45], held[45:])
    assert not set(groups[held]) & set(groups[~held])
