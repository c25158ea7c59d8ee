"""Scores of images that a model had not seen, kept so that its threshold can be chosen again."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`scores` (images, outputs) float32, with int32 class numbers and `units` (images,).

    Images with one number in `units` are copies, or share a group.
    """

    scores: np.ndarray
    truth: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, truth: np.ndarray, units: np.ndarray) -> "HeldOut":
        """Convert to the types that are stored."""
        return cls(scores.astype(np.float32), truth.astype(np.int32), units.astype(np.int32))
