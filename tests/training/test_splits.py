import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from seeds import generator, shifted
from synthetic import SMALL, fit, stripes

from patchpool.datasets.copies import joined
from patchpool.training.splits import FOLDS, Split


def make(units, strata, share=0, usable=None, seed=0):
    usable = np.ones(len(units), bool) if usable is None else usable
    split = Split.whole(strata, units, usable, shifted(seed))
    folds = split.folds(1, share=share) if share else []
    return split.holding_out(folds[0]) if folds else split


@settings(max_examples=150)
@given(
    seed=st.integers(0, 999),
    count=st.integers(2, 150),
    classes=st.integers(1, 8),
    distinct=st.sampled_from([3, 60, 10**6]),
    group_count=st.sampled_from([None, 1, 2, 7, 100]),
    share=st.sampled_from([0, 0.3, 0.8]),
    runs=st.sampled_from([None, 5, 50]),
)
def test_copies_and_groups_never_straddle(seed, count, classes, distinct, group_count, share, runs):
    rng = generator(seed)
    hashes, strata = rng.integers(distinct, size=count), rng.integers(classes, size=count)
    groups = group_count and rng.integers(group_count, size=count)
    usable = np.r_[True, rng.random(count - 1) < 0.9]
    split = make(
        joined(hashes) if groups is None else joined(hashes, groups), strata, share, usable, seed
    )
    folds = split.folds(runs=runs)
    mixed = split.shuffled(folds) if folds else []
    assert_array_equal(sum(mixed), sum(folds))
    for side in (split.held_out, *folds, *mixed):
        for keys in (hashes,) if groups is None else (hashes, groups):
            assert not set(keys[side]) & set(keys[usable & ~side])
    assert_array_equal(split.held_out.astype(int) + split.learning, usable)
    assert (sum(folds, np.zeros(count)) <= split.learning).all()
    assert set(strata[split.learning]) == set(strata[usable])
    picked = split.pick(20)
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
    assert np.count_nonzero(split.folds(1, share=0.08)[0]) == pytest.approx(40, abs=3)


def test_a_few_groups_that_mix_the_classes_fill_several_folds():
    groups, strata = np.arange(4).repeat(10), np.zeros(40, int)
    strata[[0, 10, 20, 30]], strata[1:3], strata[11:13] = [1, 2, 3, 4], [2, 3], [1, 4]
    strata[21:23], strata[31:33] = [1, 2], [3, 4]
    assert len(make(groups, strata).folds()) == 4


def test_a_small_pick_has_every_class():
    strata = np.repeat([0, 1], [5000, 6])
    assert np.bincount(strata[make(np.arange(5006), strata, 0).pick(100)])[1] == 6


def test_training_keeps_copies_and_groups_on_one_side():
    images, labels = stripes(30)
    images[45:], groups = images[:45], np.r_[np.arange(45) // 3, 100 + np.arange(45)]
    held = np.isin(np.arange(90), fit(images, labels, groups=groups, **SMALL).held_out.rows)
    assert held.any()
    assert_array_equal(held[:45], held[45:])
    assert not set(groups[held]) & set(groups[~held])
