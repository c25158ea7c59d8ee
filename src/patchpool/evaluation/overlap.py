"""Scoring a segmenter on images with masks."""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.copies import Known
from patchpool.datasets.legend import Legend
from patchpool.images import PixelFormat
from patchpool.images.fingerprints import fingerprints, signatures
from patchpool.jit import kernel
from patchpool.model.outlining import Segmenter, map_images, outline
from patchpool.network.layers import Maps
from patchpool.shards import Executor
from patchpool.tasks.regions import Segmentation
from patchpool.tasks.regions.metrics import tallies_of


@dataclass(frozen=True, eq=False)
class ClassMask:
    """A mask that holds class numbers already, and so needs no legend."""

    classes: np.ndarray


def read_mask(legend: Legend, mask: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Give the class numbers of the mask of an image of this `shape`."""
    return mask.classes if isinstance(mask, ClassMask) else legend.read(mask, (shape[0], shape[1]))


def recognised(pixels: np.ndarray, pixel_format: PixelFormat) -> Known:
    """Describe one loaded image, so that its copies can be found."""
    return Known(
        fingerprints(pixels[None]), signatures(pixels[None], pixel_format), np.zeros(1, int)
    )


def together(images: list[Known]) -> Known:
    """Join the descriptions of some images."""
    return Known(*map(np.concatenate, zip(*images, strict=True)))


class Overlaps(NamedTuple):
    """The flattened `tallies` of the images that are `kept`, and all their pixels' `confusion`."""

    tallies: np.ndarray
    confusion: np.ndarray
    known: list[Known]
    kept: np.ndarray
    failures: dict[int, str]


@kernel
def _count_pairs(true: np.ndarray, found: np.ndarray, confusion: np.ndarray) -> None:
    for at in range(len(true)):
        if true[at] < len(confusion):
            confusion[true[at], found[at]] += 1


def confusion_of(true: np.ndarray, found: np.ndarray, classes: int) -> np.ndarray:
    """Count labelled pixels by true class and then by predicted class."""
    confusion = np.zeros((classes, classes), np.int64)
    _count_pairs(true.ravel(), found.ravel(), confusion)
    return confusion


def _compare(
    model: Segmenter, pixels: np.ndarray, maps: Maps, mask: Any
) -> tuple[np.ndarray, Known]:
    task = cast(Segmentation, model.task)
    true = np.ascontiguousarray(read_mask(task.legend, mask, pixels.shape))
    found = outline(model, pixels, maps).classes
    return confusion_of(true, found, len(task.names)), recognised(pixels, model.pixel_format)


def measure_overlaps(model: Segmenter, data: Dataset, executor: Executor) -> Overlaps:
    """Predict each image, and compare it with its mask."""
    tallies, known, failures = list[np.ndarray](), list[Known](), dict[int, str]()
    confusion = np.zeros((model.head.outputs,) * 2, np.int64)
    for _, results, failed in map_images(_compare, model, data.images, executor, data.labels):
        failures |= {len(known) + len(failures) + at: why for at, why in failed.items()}
        for own, described in filter(None, results):
            confusion += own
            tallies.append(tallies_of(own).ravel())
            known.append(described)
    kept = np.delete(np.arange(len(data.images)), list(failures))
    return Overlaps(np.array(tallies), confusion, known, kept, failures)
