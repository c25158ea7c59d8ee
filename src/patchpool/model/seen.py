"""A model's memory of which images it learned from, so that a score on them can be called out."""

import numpy as np

_MOST_REMEMBERED = 4096


def remember(remembered: np.ndarray | None, fingerprints: np.ndarray) -> np.ndarray:
    """Keep the least fingerprints: a fair sample, with none missing below its last."""
    return np.union1d(fingerprints[:0] if remembered is None else remembered, fingerprints)[
        :_MOST_REMEMBERED
    ]


def seen_share(remembered: np.ndarray | None, fingerprints: np.ndarray) -> float:
    """Estimate the share of some images that were training images."""
    if remembered is None:
        return 0
    if len(remembered) == _MOST_REMEMBERED:
        fingerprints = fingerprints[fingerprints <= remembered[-1]]
    return float(np.isin(fingerprints, remembered).sum() / max(len(fingerprints), 1))
