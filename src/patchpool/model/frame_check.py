"""The check of the whole frame: is it lit, focused and placed as the good images were?

A map shows what is unusual, and a dim or blurred frame has little that is. So a frame has limits of
its own, on a few plain measures that each name their fault.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from patchpool.features.geometry import image_levels
from patchpool.stored import ArrayPart, shaped
from patchpool.tasks.anomalies.findings import FAULTS, PATCHY

LEVELS, PROFILE_LEVEL = 3, 2
# Blur takes more of a fine detail than of a coarser one. These pairs, each a level and an order of
# differences, show slight, mild and heavy blur. The first varies little with a texture's grain.
DETAILS = (((0, 1), (0, 2)), ((2, 1), (0, 1)), ((3, 1), (1, 1)))
_FINEST = DETAILS[0][1]
# Grey levels that are added to a mean and to a spread, so that a black or flat frame has ratios.
LEAST_MEAN, LEAST_SPREAD = 4.0, 0.25
PROFILE_FLOOR = 0.3  # Of the image's spread. It keeps a texture's faint profile small.


def _detail(plane: np.ndarray, order: int) -> float:
    """The log of the typical difference of this order between pixels, down and across."""
    steps = (np.diff(plane, order, axis) for axis in (0, 1))
    return float(np.log(sum(np.vdot(own, own) / own.size for own in steps) + LEAST_SPREAD**2) / 2)


def appearance(frame: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """Give the plain measures of a working image (H, W, bands), and its two profiles.

    The last measure is its finest detail, which has no limit. A profile is the standardised mean
    of each row, or of each column.
    """
    grey = frame @ np.full((frame.shape[2], 1), 1 / frame.shape[2], np.float32)
    grey -= (mean := grey.mean())
    levels = [each[0, ..., 0] for each in image_levels(grey[None], None, LEVELS)]
    details = {(at, order): _detail(levels[at], order) for at, order in set(chain(*DETAILS))}
    blurs = [details[coarse] - details[fine] for coarse, fine in DETAILS]
    spread = levels[PROFILE_LEVEL].std() + LEAST_SPREAD
    light = np.log(max(mean, 0) + LEAST_MEAN)
    means = (levels[PROFILE_LEVEL].mean(axis=axis) for axis in (1, 0))
    profiles = [
        each / (np.linalg.norm(each) + PROFILE_FLOOR * spread * len(each) ** 0.5) for each in means
    ]
    return np.r_[light - np.log(spread), -light, light, blurs, details[_FINEST]], profiles


def shift_gains(profile: np.ndarray) -> np.ndarray:
    """The matrix that gives how much better a profile fits this one at each shift than at none."""
    steps = np.arange(len(profile))
    return profile[(steps[:, None] - steps) % len(profile)] - profile[:, None]


@dataclass(frozen=True, eq=False)
class FrameCheck(ArrayPart):
    """The good images' mean profiles, the limit of each measure, and their median finest detail."""

    down: np.ndarray = shaped("rows", "float32")
    across: np.ndarray = shaped("columns", "float32")
    limits: np.ndarray = shaped(str(len(FAULTS)), "float32")
    usual_detail: np.ndarray = shaped("1", "float32")

    @cached_property
    def gains(self) -> list[np.ndarray]:
        """`shift_gains` for each profile."""
        return [shift_gains(self.down), shift_gains(self.across)]

    def measures(self, plain: np.ndarray, profiles: list[np.ndarray]) -> np.ndarray:
        """Complete an `appearance` with how far the part has moved. The detail stays last."""
        gains = ((own @ gain).max() for own, gain in zip(profiles, self.gains, strict=True))
        return np.r_[plain[:-1], sum(gains), plain[-1]]

    def fault(self, measures: np.ndarray) -> str | None:
        """Say what is wrong with a frame, if anything is: the first measure past its limit."""
        if not (past := measures[:-1] > self.limits).any():
            return None
        fault = FAULTS[past.argmax()]
        return PATCHY if fault == "blurred" and measures[-1] >= self.usual_detail[0] else fault
