"""Finding the images that belong on one side of every split, and copies whose labels disagree."""

import numpy as np

from patchpool import progress
from patchpool.datasets.copies import Known, find_copies, joined
from patchpool.datasets.image_set import ImageSet
from patchpool.messages import counted, some_of
from patchpool.training.targets import Targets

_MOST_COMPARED = 500
_SAME_PICTURE = 0.15  # The largest difference, as a share of the contrast, that saving again makes.


def find_units(
    images: ImageSet, signatures: np.ndarray, targets: Targets, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Number the sets of images that are copies or share a group, and the sets of copies alone."""
    usable, copies = np.flatnonzero(targets.weights > 0), -1 - np.arange(len(images))
    described = images.fingerprints, signatures, targets.strata
    copies[usable] = find_copies(
        Known(*(part[usable] for part in described)), images.executor.threads
    )
    if len(sizes := (sizes := np.bincount(copies[usable]))[sizes > 1]):
        progress.note(
            f"Found {sizes.sum():,} images that are copies or near copies, in "
            f"{counted(len(sizes), 'set')}. Each set stays on one side of every split."
        )
    if len(pairs := conflicting_pairs(images, targets, copies)):
        named = [" and ".join(dict.fromkeys(images.source.take(pair).names)) for pair in pairs]
        progress.warn(
            f"The same image has two labels, in {counted(len(named), 'case')}: {some_of(named)}. "
            "Remove or correct the wrong label of each, and train again."
        )
    units = joined(copies) if groups is None else joined(copies, groups.astype(str))
    return units, copies


def conflicting_pairs(images: ImageSet, targets: Targets, copies: np.ndarray) -> np.ndarray:
    """Find identical pictures with two labels: (pairs, 2). Near copies may differ."""
    values, pairs = np.atleast_2d(targets.values), np.empty((0, 2), int)
    for keys in (np.where(copies < 0, copies, (images.fingerprints >> 1).astype(np.int64)), copies):
        _, firsts, own = np.unique(keys, return_index=True, return_inverse=True)
        later = np.flatnonzero((values != values[:, firsts[own]]).any(axis=0))
        pairs = np.r_[pairs, np.c_[firsts[own][later], later][~np.isin(later, pairs[:, 1])]]
    same = np.equal(*images.fingerprints[pairs].T)
    if len(doubtful := np.flatnonzero(~same)[:_MOST_COMPARED]):
        rows, places = np.unique(pairs[doubtful], return_inverse=True)
        pixels = images.fetch(rows)
        same[doubtful] = [
            np.abs(np.subtract(*pair, dtype=float)).max()
            <= _SAME_PICTURE * np.ptp(pair.astype(float))
            for pair in (pixels[own] for own in places.reshape(-1, 2))
        ]
    return pairs[same]
