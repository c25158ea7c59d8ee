"""Timed runs of the peers and of patchpool, under the same conditions."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

import patchpool
from patchpool.threads import available_threads
from peers.base import Estimator, FixedFeaturePeer

Result = TypeVar("Result")

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
WARM_UP_IMAGES = 100


@dataclass(frozen=True)
class Conditions:
    """What every method gets alike."""

    threads: int
    clock: str

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--threads", type=int, default=available_threads(), help="default: every core"
        )
        parser.add_argument(
            "--clock", choices=CLOCKS, default="wall", help="on a busy machine, cpu with one thread"
        )

    @classmethod
    def from_options(cls, options: argparse.Namespace) -> Self:
        return cls(options.threads, options.clock)

    def timed(self, function: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
        """Return the function's result and the seconds that it took."""
        now = CLOCKS[self.clock]
        start = now()
        return function(*arguments), now() - start

    def __str__(self) -> str:
        return f"{self.threads} thread{'s' * (self.threads > 1)}, {self.clock} time"


@dataclass(frozen=True)
class Trial:
    """One fit, and its predictions for the test images."""

    predictions: np.ndarray
    training_seconds: float
    prediction_seconds: float
    extraction_seconds: float | None = None

    @property
    def images_per_second(self) -> float:
        return len(self.predictions) / self.prediction_seconds

    def accuracy(self, labels: np.ndarray) -> float:
        """Return the percentage of right predictions."""
        return 100 * float(np.mean(self.predictions == labels))


@dataclass
class Contender:
    """A method bound to one data set's images, to be tried on any targets for them."""

    name: str
    train_images: np.ndarray
    test_images: np.ndarray
    conditions: Conditions

    def run(self, y: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Trial:
        """Fit to `rows` of the training images and of `y`. Floats in `y` ask for regression."""
        raise NotImplementedError


@dataclass
class EstimatorContender(Contender):
    """Fits a whole estimator for each trial. `new_estimator` is told whether to regress."""

    new_estimator: Callable[[bool], Estimator]

    def run(self, y: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Trial:
        model = self.new_estimator(is_numeric(y))
        _, training = self.conditions.timed(model.fit, self.train_images[rows], y[rows])
        model.predict(self.test_images[:1])
        predictions, prediction = self.conditions.timed(model.predict, self.test_images)
        return Trial(predictions, training, prediction)

    def warm_up(self, y: np.ndarray) -> None:
        """Fit to a few images, so that no trial is timed on compilation."""
        rows = np.linspace(0, len(y) - 1, min(len(y), WARM_UP_IMAGES), dtype=int)
        self.new_estimator(is_numeric(y)).fit(self.train_images[rows], y[rows])


@dataclass
class FixedFeatureContender(Contender):
    """Extracts features once, and fits only a head for each trial.

    Each trial's times include that whole extraction, so they are true of trials on all rows.
    """

    peer: FixedFeaturePeer

    def run(self, y: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Trial:
        train_features, train_extraction = self._train_features
        test_features, test_extraction = self._test_features
        head = self.peer.new_head(is_numeric(y))
        _, training = self.conditions.timed(head.fit, train_features[rows], y[rows])
        predictions, prediction = self.conditions.timed(head.predict, test_features)
        return Trial(
            predictions, train_extraction + training, test_extraction + prediction, train_extraction
        )

    @cached_property
    def _train_features(self) -> tuple[np.ndarray, float]:
        _, preparation = self.conditions.timed(self.peer.prepare, self.train_images)
        self.peer.extract(self.train_images[:16])  # PyTorch builds its kernels on first use.
        features, extraction = self.conditions.timed(self.peer.extract, self.train_images)
        return features, preparation + extraction

    @cached_property
    def _test_features(self) -> tuple[np.ndarray, float]:
        return self.conditions.timed(self.peer.extract, self.test_images)


def is_numeric(y: np.ndarray) -> bool:
    return y.dtype.kind == "f"


def patchpool_contender(
    preset: str, train_images: np.ndarray, test_images: np.ndarray, conditions: Conditions
) -> EstimatorContender:
    def new_estimator(regression: bool) -> Estimator:
        kind = patchpool.PatchPoolRegressor if regression else patchpool.PatchPoolClassifier
        return kind(preset=preset, random_state=0, n_jobs=conditions.threads)

    name = f"patchpool, `{preset}`"
    return EstimatorContender(name, train_images, test_images, conditions, new_estimator)
