"""Summing images' values by group, a run of images at a time."""

from typing import Self

import numpy as np

from patchpool.stats.intervals import CONFIDENCE


class GroupSums:
    """Each group's count of `images`, and the `totals` and `highest` of their values."""

    def __init__(self, groups: int, width: int) -> None:
        self.images, self.highest = np.zeros(groups, int), np.full((groups, width), -np.inf)
        # Squares are taken about one of the group's own values, since a target may be 1700000031.
        self.totals, self._origins, self._squares = np.zeros((3, groups, width))

    @classmethod
    def of(cls, groups: np.ndarray, values: np.ndarray) -> Self:
        """Sum values (images, width) by their groups' numbers."""
        sums = cls(groups.max() + 1, values.shape[1])
        sums.add(groups, values)
        return sums

    def add(self, groups: np.ndarray, values: np.ndarray) -> None:
        """Take in more images."""
        is_new = self.images[groups] == 0
        self._origins[groups[is_new]] = values[is_new]
        np.add.at(self.images, groups, 1)
        np.add.at(self.totals, groups, values)
        np.add.at(self._squares, groups, np.square(values - self._origins[groups]))
        np.maximum.at(self.highest, groups, values)

    @property
    def means(self) -> np.ndarray:
        """NaN for a group with no images."""
        return self.totals / np.where(self.images, self.images, np.nan)[:, None]

    @property
    def margins(self) -> np.ndarray:
        """How far each mean's interval reaches, or NaN for a group of fewer than two images."""
        from scipy.special import stdtrit

        freedom = np.where(self.images > 1, self.images - 1, np.nan)[:, None]
        variances = self._squares / (freedom + 1) - np.square(self.means - self._origins)
        return stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variances.clip(0) / freedom)
