"""Telling the user what training found among the good images, and what it assumed."""

import numpy as np

from patchpool import progress
from patchpool.anomaly.frames import Frames
from patchpool.anomaly.screening import FLAWED
from patchpool.messages import counted, some_of
from patchpool.stats.thresholds import few_strays, strays
from patchpool.tasks.anomalies.findings import familiar


def _listed(names: np.ndarray) -> str:
    return f"{counted(len(names), 'good image')} ({some_of(names.tolist())})"


def of_frames(names: np.ndarray, frames: Frames) -> None:
    """Warn of the images that fail the check of the frame, or that would but for their number."""
    faults = np.array(frames.faults(), object)
    for fault in dict.fromkeys(filter(None, faults)):
        progress.warn(
            f"Left out {_listed(names[faults == fault])} as {fault}. Such images will be flagged."
        )
    if found := frames.second_kind(np.flatnonzero(~faults.astype(bool))):
        progress.warn(
            f"Beside the others, {_listed(names[found[1]])} are {found[0]}. Such frames will pass. "
            "If that is a fault, remove them and train again."
        )


def of_variants(names: np.ndarray, variants: np.ndarray) -> None:
    """Name the variants, and the images that were taken for flawed."""
    for number in range(1, variants.max() + 1):
        progress.note(
            f"Taking {_listed(names[variants == number])} for a good variant, so their like "
            "will pass. If they are flawed, remove them."
        )
    if len(flawed := names[variants == FLAWED]):
        progress.note(
            f"Taking {_listed(flawed)} for flawed, and not learning from them. If they are "
            "good, add more like them."
        )


def of_strays(names: np.ndarray, scores: np.ndarray) -> None:
    """Say what the threshold makes of good images that score far above the rest."""
    names, scores = (each[familiar(scores)] for each in (names, scores))
    if (far := strays(scores)).any() and not few_strays(scores).any():
        progress.warn(
            f"{_listed(names[far][np.argsort(-scores[far])])} score far above the rest. They are "
            "too many to be taken for flawed, so they raise the threshold. Remove any that are."
        )
    elif far.any():
        progress.note(
            f"The threshold flags {_listed(names[far])} with far higher scores than the rest."
        )
