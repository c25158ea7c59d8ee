"""The data and settings that every row and curve of one run share."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from patchpool import __version__, progress
from patchpool.datasets import Dataset
from patchpool.datasets.image_set import fingerprints
from patchpool.errors import DataError
from patchpool.images import Images, PixelFormat, load_pixels
from patchpool.model.labels import number_labels
from patchpool.model.prediction import map_images, refuse_unreadable
from patchpool.paper import settings
from patchpool.paper.folder import Folder, Record
from patchpool.shards import Executor
from patchpool.training.loading import Prepared, prepare
from patchpool.training.options import Options
from patchpool.training.targets import one_each


def _subset(data: Dataset, count: int, seed: int) -> Dataset:
    """Take about `count` images at random, from each class in turn, leaving out no class."""
    labels = one_each(data.labels, len(data.images), "labels")
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    classes, numbers = np.unique(labels[shuffled], return_inverse=True)
    by_class = np.argsort(numbers, kind="stable")
    turns = np.arange(len(labels)) - np.searchsorted(numbers[by_class], numbers[by_class])
    kept = np.sort(shuffled[by_class[np.argsort(turns, kind="stable")[: max(count, len(classes))]]])
    groups = None if data.groups is None else data.groups[kept]
    return Dataset(data.images.take(kept), labels[kept], groups)


def _inspect(images: Images, pixel_format: PixelFormat) -> tuple[np.ndarray, list[str]]:
    loaded = load_pixels(images, pixel_format)
    return fingerprints(loaded.pixels), list(loaded.failures.values())


@dataclass(frozen=True, eq=False)
class Study:
    """`truth` numbers the test labels as the training classes, by name; `identity` is a digest."""

    train: Dataset
    test: Dataset
    executor: Executor
    folder: Folder
    prepared: Prepared
    truth: np.ndarray
    identity: str
    quick: bool

    @classmethod
    def open(
        cls,
        train: Dataset,
        test: Dataset,
        folder: Folder,
        executor: Executor,
        quick: bool,
        seed: int,
    ) -> "Study":
        """Read and check both sets, before any long work."""
        options = replace(settings.PAPER, seed=seed)
        if quick:
            train = _subset(train, settings.QUICK_TRAINING_IMAGES, seed)
            test = _subset(test, settings.QUICK_TEST_IMAGES, seed)
        if len(test.images) == 0:
            raise DataError("The test set has no images")
        prepared = prepare(train.images, train.labels, options, executor, groups=train.groups)
        classes, pixel_format = prepared.targets.classes, prepared.whole.pixel_format
        assert classes is not None
        truth, unseen = number_labels(classes, one_each(test.labels, len(test.images), "labels"))
        if (truth >= len(classes)).all():
            raise DataError("No class of the test set has the name of a training class")
        if unseen:
            progress.note(f"Test classes that training lacks count as errors: {', '.join(unseen)}")

        parts = list(
            map_images(
                executor, _inspect, test.images, "Reading test images", pixel_format=pixel_format
            )
        )
        refuse_unreadable(dict(enumerate(line for _, failures in parts for line in failures)))
        digest = hashlib.sha256(ascii((__version__, pixel_format, classes.tolist())).encode())
        training = prepared.whole.fingerprints, prepared.targets.values, prepared.split.units
        for array in (*training, np.concatenate([hashes for hashes, _ in parts]), truth):
            digest.update(str(len(array)).encode() + array.tobytes())
        return cls(train, test, executor, folder, prepared, truth, digest.hexdigest(), quick)

    def adjusted(self, options: Options) -> Options:
        """Give the paper's settings this run's seed and size."""
        options = replace(options, seed=self.prepared.options.seed)
        return settings.shrunk(options) if self.quick else options

    def step(self, name: str, options: Options, work: Callable[[Path], Record]) -> Record:
        """Do `work`, unless the folder holds its result for these data and options."""
        return self.folder.step(name, f"{self.identity} {options}", work)

    def accuracy(self, decisions: np.ndarray) -> float:
        """Score a class number for each test image."""
        return float((decisions == self.truth).mean())

    @property
    def description(self) -> Record:
        """What the results were measured on."""
        return {
            "training_images": len(self.train.images),
            "test_images": len(self.test.images),
            "seed": int(self.prepared.options.seed),
            "quick": self.quick,
        }
