"""Data sets as decoded arrays, so that no method is timed on reading files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import train_test_split

import patchpool


class Split(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def load_split(path: Path) -> Split:
    """Decode a data set of 8-bit RGB images of one size."""
    dataset = patchpool.read_dataset(path)
    images = list(dataset.images)
    shape = (*images[0].shape[:2], 3)
    if any(image.shape != shape or image.dtype != np.uint8 for image in images):
        raise SystemExit(f"{path}: the peers need 8-bit RGB images of one size")
    return Split(np.stack(images), np.asarray(dataset.labels))


def rows_per_class(labels: np.ndarray, count: int) -> np.ndarray:
    """Draw `count` rows of each class. A smaller draw is part of a larger one."""
    order = np.random.default_rng(0).permutation(len(labels))
    drawn = [order[labels[order] == label][:count] for label in np.unique(labels)]
    return np.sort(np.concatenate(drawn))


def hold_out(split: Split) -> tuple[Split, Split]:
    """Divide `split` into nine tenths for training and one tenth for validation."""
    kept_images, held_images, kept_labels, held_labels = train_test_split(
        *split, test_size=0.1, stratify=split.labels, random_state=0
    )
    return Split(kept_images, kept_labels), Split(held_images, held_labels)
