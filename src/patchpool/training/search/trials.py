"""Choosing the symmetry, the working size and a starting layout, from training images alone.

Each trial is a small dictionary and a ridge head on a thousand or so images. Their Gram matrix
is a sum over sets of regions, and one inverse of it gives every fold's errors.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack

from patchpool import progress
from patchpool.batchnorm import BatchNorm, Moments
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import NO_FEATURES
from patchpool.features.symmetry import SYMMETRIES, transform
from patchpool.images import PixelFormat, resize_pixels
from patchpool.threads import run_in_threads
from patchpool.training import presets
from patchpool.training.atoms.learning import DictionaryPlan
from patchpool.training.calibration import calibrate
from patchpool.training.head.fitter import normalise_rows
from patchpool.training.options import Options
from patchpool.training.presets import BUDGETS
from patchpool.training.search.layouts import (
    FINE_GRID,
    SAFE_LAYOUT,
    STARTING_LAYOUTS,
    Layout,
    lay_out,
)
from patchpool.training.search.recipes import Settings, affordable_atoms, mixed_banks
from patchpool.training.targets import ClassTargets, RegressionTargets, Targets

_TRIAL_ATOMS = (64, 128)
_RIDGES = (0.002, 0.02, 0.2)  # Times the Gram matrix's mean diagonal.
_DICTIONARY_IMAGES = 200
_BATCH = 32
_LARGEST_HANDICAP = 0.04
_LOGIT = 8  # The target for the right class, so that scores are about the size of logits.
# The self-undoing members of an orbit that each symmetry adds to the one before.
_FLIPS = {"mirror": (1,), "right-angles": (2, 3, 4, 7)}


@dataclass(frozen=True, eq=False)
class Choice:
    """Settings, with each image's out-of-fold loss under them, and the handicapped mean."""

    settings: Settings
    losses: np.ndarray
    loss: float


@dataclass(frozen=True, eq=False)
class _Trials:
    pixels_for: Callable[[PixelFormat], np.ndarray]
    targets: Targets
    folds: list[np.ndarray]
    options: Options
    threads: int

    def _grams(
        self, settings: Settings, layouts: tuple[Layout, ...]
    ) -> dict[tuple[str, str], np.ndarray]:
        """The Gram matrix of the standardised features of each part of the layouts."""
        size, symmetry = settings.pixels, settings.symmetry
        # An orbit gives one feature for several filters, which costs a small dictionary far more
        # accuracy than it will the real one. So trials with a symmetry get more filters.
        affordable = affordable_atoms(BUDGETS[self.options.preset], size)
        atoms = int(np.clip(affordable // 6, *_TRIAL_ATOMS) * SYMMETRIES[symmetry] ** 0.6)
        banks = mixed_banks(min(atoms, affordable), symmetry, size)
        plan = DictionaryPlan(banks, symmetry, ("max", "mean"), settings.grid, rounds=1)

        pixels = self.pixels_for(size)

        def resized(some: np.ndarray) -> np.ndarray:
            return resize_pixels(some, size.height, size.width)

        step = -(-len(pixels) // _DICTIONARY_IMAGES)
        extractor = plan.learn(size.to_working(resized(pixels[::step])), self.options.seed, 1)
        parts = list(dict.fromkeys(part for layout in layouts for part in layout))
        features = [lay_out((part,), extractor) for part in parts]
        encoder = Encoder(size, extractor, sum(features, NO_FEATURES))
        ends = np.cumsum(list(map(len, features)))

        def encode(start: int) -> list[np.ndarray]:
            return np.split(encoder(resized(pixels[start : start + _BATCH])).T, ends[:-1])

        def gram(index: int) -> np.ndarray:
            rows = np.hstack([batch[index] for batch in batches])
            normalise_rows(rows, BatchNorm.from_moments(Moments.of(rows, axis=0, threads=1)))
            return rows.T @ rows

        batches = run_in_threads(encode, range(0, len(pixels), _BATCH), self.threads)
        return dict(zip(parts, run_in_threads(gram, range(len(parts)), self.threads), strict=True))

    def _out_of_fold(self, gram: np.ndarray, ridge: float) -> np.ndarray:
        """Score each fold's images with a ridge head fitted to the others."""
        targets = self.targets
        truth = targets.values.T
        if isinstance(targets, ClassTargets):
            truth = np.eye(targets.outputs, dtype=np.float32)[targets.values] * _LOGIT
        system = _scaled_with_bias(gram)
        system[np.diag_indices_from(system)] += ridge
        inverse, _ = lapack.spotri(lapack.spotrf(system.T, overwrite_a=True)[0], overwrite_c=True)
        inverse += np.triu(inverse, 1).T
        duals, scores = inverse @ truth, np.zeros(truth.shape)
        for fold in self.folds:
            scores[fold] = truth[fold] - np.linalg.solve(inverse[np.ix_(fold, fold)], duals[fold])
        return scores

    def swaps_classes(self, plain: Settings, symmetry: str) -> bool:
        """Whether, to a head with no symmetry, a flip turns two small classes into each other."""
        values = self.targets.values
        if isinstance(self.targets, RegressionTargets):
            return False
        small = np.flatnonzero(np.bincount(values)[values] <= presets.FEW_OF_A_CLASS)
        if len(np.unique(values[small])) < 2:
            return False
        pixels = resize_pixels(
            self.pixels_for(plain.pixels), plain.pixels.height, plain.pixels.width
        )
        numbers = np.arange(self.targets.outputs)
        for member in _FLIPS[symmetry]:
            both = np.concatenate([pixels, transform(pixels[small], member)])
            upright, flipped = self._taken_for(plain, both, small)
            known = upright == numbers
            if (
                known & known[flipped] & (flipped != numbers) & (flipped[flipped] == numbers)
            ).any():
                return True
        return False

    def _taken_for(self, plain: Settings, both: np.ndarray, small: np.ndarray) -> np.ndarray:
        """What each class is taken for, out of fold: upright, then flipped.

        `both` holds every image, then flipped copies of the images `small`.
        """
        values, outputs = self.targets.values, self.targets.outputs
        grams = replace(self, pixels_for=lambda _: both)._grams(plain, (plain.layout,))
        gram = _scaled_with_bias(np.sum(list(grams.values()), axis=0))
        truth, totals = np.eye(outputs, dtype=np.float32)[values], np.zeros((2, outputs, outputs))
        for fold in self.folds:
            others, tried = np.flatnonzero(~fold), np.flatnonzero(fold[small])
            system = gram[np.ix_(others, others)]
            system[np.diag_indices_from(system)] += _RIDGES[1]
            duals = np.linalg.solve(system, truth[others])
            for total, rows in zip(totals, (small[tried], len(values) + tried), strict=True):
                total += truth[small[tried]].T @ (gram[np.ix_(rows, others)] @ duals)
        return np.where(totals.any(axis=2), totals.argmax(axis=2), np.arange(outputs))

    def _handicap(self, settings: Settings) -> float:
        """On easy classes every trial is nearly perfect, and the safest should win the tie."""
        if isinstance(self.targets, RegressionTargets):
            return 0
        step = min(presets.EVIDENCE / len(self.targets.weights), _LARGEST_HANDICAP)
        if any(regions != "whole" for _, regions in settings.layout):
            return 1.5 * step
        unsafe = settings.layout != SAFE_LAYOUT
        return step * (unsafe + (1 - np.log2(SYMMETRIES[settings.symmetry]) / 3))

    def run(self, settings: Settings, layouts: tuple[Layout, ...]) -> list[Choice]:
        """Try each layout with its best ridge, and rank them."""
        grams = self._grams(settings, layouts)

        def attempt(layout: Layout) -> Choice:
            gram = np.sum([grams[part] for part in layout], axis=0)
            trials = [calibrate(self._out_of_fold(gram, ridge), self.targets) for ridge in _RIDGES]
            best = min(trials, key=lambda trial: trial.loss)
            tried = replace(settings, layout=layout)
            return Choice(tried, best.losses, best.loss + self._handicap(tried))

        return sorted(run_in_threads(attempt, layouts, self.threads), key=lambda each: each.loss)


def _scaled_with_bias(gram: np.ndarray) -> np.ndarray:
    """Scale a Gram matrix to a mean diagonal of 1, and add a constant, which fits the bias."""
    return gram / (np.trace(gram) / len(gram) + np.float32(1e-6)) + np.float32(1)


def _clearly_better(choice: Choice, other: Choice) -> bool:
    """Whether the gain exceeds its standard error: a change made on noise is a loss on average."""
    gains = other.losses - choice.losses
    noise = max(
        gains.std() / np.sqrt(len(gains)), min(presets.EVIDENCE / len(gains), other.loss) / 2
    )
    return bool(other.loss - choice.loss > noise)


def _confuses_a_class(choice: Choice, plain: Choice, targets: Targets) -> bool:
    """Whether a symmetry makes some class much harder, as a mirror does a left arrow."""
    if isinstance(targets, RegressionTargets):
        return False
    for number in np.unique(targets.values):
        harm = (choice.losses - plain.losses)[targets.values == number]
        error = harm.std() / np.sqrt(max(len(harm) - 1, 1))
        if harm.mean() > max(presets.HARM, presets.HARM_EVIDENCE * error):
            return True
    return False


def search_settings(
    pixels_for: Callable[[PixelFormat], np.ndarray],
    sizes: list[PixelFormat],
    targets: Targets,
    folds: list[np.ndarray],
    options: Options,
    threads: int,
) -> Settings:
    """Choose on the images that `pixels_for` gives, at the size asked for or a larger one."""
    trials = _Trials(pixels_for, targets, folds, options, threads)
    fewest_atoms = min(options.atoms or 8, options.start_atoms or 8)
    symmetries = [name for name, members in SYMMETRIES.items() if members <= fewest_atoms]
    if sizes[0].height != sizes[0].width:
        symmetries = symmetries[:2]
    if options.symmetry is not None:
        symmetries = [options.symmetry]
    with progress.task("Choosing settings", len(symmetries) + len(sizes)) as advance:
        ranked = trials.run(
            Settings(sizes[0], symmetries[0], (), options.grid or 4), STARTING_LAYOUTS
        )
        plain = best = ranked[0]
        layouts = tuple(choice.settings.layout for choice in ranked[:3])
        advance(1)
        for symmetry in symmetries[1:]:
            choice = trials.run(replace(plain.settings, symmetry=symmetry), layouts)[0]
            advance(1)
            if _confuses_a_class(choice, plain, targets) or trials.swaps_classes(
                plain.settings, symmetry
            ):
                break
            # Symmetry does the work of more images, so it wins a near tie.
            if choice.loss < min(best.loss, plain.loss) * presets.NEAR_TIE:
                best = choice
        leader = sizes[0]
        for smaller, size in pairwise(sizes):
            # Go on up only while that helps, and down only if going up never did.
            if leader == (smaller if size.height >= smaller.height else sizes[0]):
                choice = trials.run(replace(best.settings, pixels=size), layouts)[0]
                if _clearly_better(choice, best):
                    best, leader = choice, size
            advance(1)
        if options.grid is None and ("mean", "cells") in best.settings.layout:
            choice = trials.run(replace(best.settings, grid=FINE_GRID), layouts)[0]
            best = choice if _clearly_better(choice, best) else best
    return best.settings
