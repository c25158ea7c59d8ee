"""Every seed in the tests passes through here, so that `pytest --seed-shift N` moves them all."""

import os

import numpy as np

SHIFT_VARIABLE = "PATCHPOOL_TEST_SEED_SHIFT"


def shifted(seed=0):
    return (np.asarray(seed) + 1000 * int(os.environ.get(SHIFT_VARIABLE, 0))).tolist()


def generator(seed=0):
    return np.random.default_rng(shifted(seed))
