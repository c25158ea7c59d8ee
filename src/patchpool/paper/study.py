"""The data and settings that every row and curve of one run share."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np

from patchpool import __version__, progress
from patchpool.datasets import Dataset
from patchpool.errors import DataError
from patchpool.images.batches import measure_all
from patchpool.images.fingerprints import fingerprints
from patchpool.paper import settings
from patchpool.paper.folder import Folder, Record
from patchpool.shards import Executor
from patchpool.tasks.classes.targets import ClassTargets
from patchpool.tasks.labels import number_labels
from patchpool.tasks.targets import one_each
from patchpool.training.head.design_matrix import Problem
from patchpool.training.loading import TrainingSet, load
from patchpool.training.options import Options
from patchpool.training.search.recipes import Recipe
from patchpool.training.search.searching import search
from patchpool.training.validation.kinds import Validation, choose_validation


def _subset(data: Dataset, count: int, seed: int) -> Dataset:
    """Take about `count` images at random, from each class in turn, leaving out no class."""
    labels = one_each(data.labels, len(data.images), "labels")
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    classes, numbers = np.unique(labels[shuffled], return_inverse=True)
    by_class = np.argsort(numbers, kind="stable")
    turns = np.arange(len(labels)) - np.searchsorted(numbers[by_class], numbers[by_class])
    kept = np.sort(shuffled[by_class[np.argsort(turns, kind="stable")[: max(count, len(classes))]]])
    return data.take(kept)


@dataclass(frozen=True, eq=False)
class Study:
    """`truth` numbers the test labels as the training classes, by name; `identity` is a digest."""

    train: Dataset
    test: Dataset
    executor: Executor
    folder: Folder
    validation: Validation
    sample: TrainingSet
    seed: int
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
        data = load(train.images, train.labels, options, executor, groups=train.groups)
        validation = choose_validation(data, options)
        data = validation.data.resized(size := search(validation.data, options)[0])
        classes = cast(ClassTargets, data.targets).classes
        truth, unseen = number_labels(classes, one_each(test.labels, len(test.images), "labels"))
        if (truth >= len(classes)).all():
            raise DataError("No class of the test set has the name of a training class")
        if unseen:
            progress.warn(f"Test classes that training lacks count as errors: {', '.join(unseen)}")

        hashes = measure_all(fingerprints, test.images, size, executor, "Reading test images")
        digest = hashlib.sha256(ascii((__version__, size, classes.tolist())).encode())
        training = data.images.fingerprints, data.targets.values, data.split.units
        for array in (*training, hashes, truth):
            digest.update(str(len(array)).encode() + array.tobytes())
        sets = replace(validation, data=data), data.sample(None)
        return cls(train, test, executor, folder, *sets, seed, truth, digest.hexdigest(), quick)

    def adjusted(self, options: Options) -> Options:
        """Give the paper's settings this run's seed and size."""
        options = replace(options, seed=self.seed)
        return settings.shrunk(options) if self.quick else options

    def problem(self, recipe: Recipe) -> Problem:
        """What a head with no estimate fits: the held-out images too."""
        return replace(recipe.problem(self.sample), weights=self.sample.targets.weights)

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
            "seed": int(self.seed),
            "quick": self.quick,
        }
