"""Dealing the good images into folds, each of which is scored as new images will be."""

from collections.abc import Sequence

import numpy as np

from patchpool.anomaly import settings
from patchpool.training.splits import Split

_STRETCHES = 5  # Each is cut into one run of neighbouring files for every fold.
_LARGEST_UNIT = 0.4  # Of a variant. Without a larger one, too little of it is left to learn from.


def _usable_units(choices: Sequence[np.ndarray]) -> np.ndarray:
    """Number the units of the first choice that has none too large to hold out, in file order."""
    for units in choices:
        _, firsts, own, sizes = np.unique(units, True, True, True)
        if sizes.max() <= _LARGEST_UNIT * len(units):
            return np.argsort(np.argsort(firsts))[own]
    return np.arange(len(choices[0]))


def deal(variants: np.ndarray, choices: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Give each image's fold. `choices` number the images that go together, the coarsest first.

    Every fold has a share of each variant, or its parts would score as flaws and raise the
    threshold. Runs go to the folds in turn, so that no longer run is held out at once.
    """
    folds = np.zeros(len(variants), int)
    for rows in (np.flatnonzero(variants == each) for each in np.unique(variants)):
        units = _usable_units([each[rows] for each in choices])
        count = units.max() + 1
        stretches = units * np.clip(count // settings.FOLDS, 1, _STRETCHES) // count
        split = Split.whole(stretches, units, np.ones(len(rows), bool), seed)
        for number, fold in enumerate(split.folds(settings.FOLDS, runs=1)):
            folds[rows[fold]] = number
    return folds
