"""From a plan for the dictionary, and some images, to banks of atoms."""

from dataclasses import dataclass

import numpy as np

from patchpool import progress
from patchpool.features.bank import Bank, ThresholdBank
from patchpool.features.extractor import Extractor
from patchpool.training.atoms.dictionary import learn_bank, sample_patches
from patchpool.training.loading import TrainingSet

_PIXEL_VALUES = 2**24
_PATCH_LIMITS = (15_000, 400_000)
_PATCH_VALUES = 2**25


@dataclass(frozen=True)
class BankPlan:
    """A bank that is yet to be learned."""

    orbits: int
    normalised: bool = True
    level: int = 0


@dataclass(frozen=True)
class DictionaryPlan:
    """Everything that decides an image's cells, but for the patches."""

    banks: tuple[BankPlan, ...]
    symmetry: str
    kinds: tuple[str, ...]
    grid: int = 4
    code: type[Bank] = ThresholdBank
    margin: int = 2
    rounds: int = 3  # Of k-means. More make the atoms too alike in length, and cost accuracy.
    patches_per_orbit: int = 150

    def learn(self, pixels: np.ndarray, seed: int, threads: int) -> Extractor:
        """Learn the banks from some float32 images."""
        rng, banks = np.random.default_rng(seed), []
        for plan in self.banks:
            count = np.clip(self.patches_per_orbit * plan.orbits, *_PATCH_LIMITS)
            count = max(min(count, _PATCH_VALUES // (25 * pixels.shape[3])), plan.orbits)
            banks.append(
                learn_bank(
                    sample_patches(pixels, count, plan.level, self.margin, rng),
                    plan.orbits,
                    rng,
                    code=self.code,
                    normalised=plan.normalised,
                    symmetry=self.symmetry,
                    level=plan.level,
                    margin=self.margin,
                    rounds=self.rounds,
                    threads=threads,
                )
            )
        return Extractor(tuple(banks), self.grid, self.kinds)


def learn_atoms(data: TrainingSet, plan: DictionaryPlan, seed: int) -> Extractor:
    """Learn the banks from some of the learning images."""
    size = data.images.pixel_format
    count = np.clip(_PIXEL_VALUES // (size.area * size.bands), 16, 2000)
    with progress.task("Learning atoms", 1):
        pixels = size.to_working(data.images.fetch(data.split.pick(count, data.targets.strata)))
        return plan.learn(pixels, seed, data.images.executor.threads)
