"""Fitting the check of the frame, and finding the good images that would fail it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchpool.model.frame_check import FrameCheck
from patchpool.tasks.anomalies.findings import FAULTS

# How far past the usual each measure may always go: a quarter of the contrast, 12% of the light or
# of the finest detail, or a shift of a few hundredths of the frame.
_SLACK = np.array([1.4, 0.12, 0.12, 0.12, 0.12, 0.12, 0.06])
# A limit is further by `_REACH` times the way from the median to the `_USUAL` quantile.
_USUAL, _REACH = 0.9, 2.5
_PLACED = 0.5  # The length of a mean profile, below which parts have no place to be moved from.


class Frames(NamedTuple):
    """The `check`, and each good image's `measures`."""

    check: FrameCheck
    measures: np.ndarray

    def faults(self) -> list[str | None]:
        """Say what is wrong with each image's frame, if anything is."""
        return [self.check.fault(each) for each in self.measures]

    def second_kind(self, rows: np.ndarray) -> tuple[str, np.ndarray] | None:
        """If a wide gap parts some `rows` in two, name the fault of the worse side and list it."""
        for fault, own, slack in zip(FAULTS, self.measures[rows, :-1].T, _SLACK, strict=True):
            at = np.diff(ordered := np.sort(own)).argmax() + 1
            better, worse = ordered[:at], ordered[at:]
            is_wide = worse[0] - better[-1] > slack + better.std() + worse.std()
            # Where most are dark, it is the few that are bright.
            if is_wide and (fault != "dark" or len(worse) <= len(better)):
                return fault, rows[own >= worse[0]]
        return None


def _fence(measures: np.ndarray) -> np.ndarray:
    middle, high = (
        np.median(measures, axis=0),
        np.quantile(measures, _USUAL, axis=0, method="higher"),
    )
    return middle + _REACH * (high - middle) + _SLACK


def fit_frames(appearances: Sequence[tuple[np.ndarray, list[np.ndarray]]]) -> Frames:
    """Set limits that pass every good image, but for any few that lie far from the rest."""
    means = (np.mean(own, axis=0) for own in zip(*(each[1] for each in appearances), strict=True))
    down, across = (own.astype(np.float32) * (np.linalg.norm(own) > _PLACED) for own in means)
    check = FrameCheck(down, across, np.empty(0), np.empty(0))
    measures = np.array([check.measures(*each) for each in appearances])
    fence = _fence(limited := measures[:, :-1])
    highest = np.where(limited <= fence, limited, -np.inf).max(axis=0)
    limits = np.maximum(fence, highest + _SLACK / 2).astype(np.float32)
    detail = np.median(measures[:, -1:], axis=0).astype(np.float32)
    return Frames(replace(check, limits=limits, usual_detail=detail), measures)
