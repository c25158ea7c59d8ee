"""From a plan for the dictionary, and some images, to banks of atoms."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from patchpool import progress
from patchpool.features.bank import Bank, ThresholdBank
from patchpool.features.extractor import Extractor
from patchpool.features.geometry import BLOCK_SIDES, SYMMETRIES, block_fits, image_levels
from patchpool.images import PixelFormat
from patchpool.threads import run_in_threads
from patchpool.training import presets
from patchpool.training.atoms.axes import learn_band_axes
from patchpool.training.atoms.dictionary import learn_bank, sample_patches
from patchpool.training.loading import TrainingSet

_PIXEL_VALUES = 2**24
_MOST_PATCHES = 400_000
_PATCH_VALUES = 2**25
_FEWEST_ORBITS = 32


class BankPlan(NamedTuple):
    """A bank that is yet to be learned."""

    orbits: int
    normalised: bool = True
    level: int = 0


@dataclass(frozen=True)
class DictionaryPlan:
    """Everything that decides an image's cells, but for the patches."""

    banks: tuple[BankPlan, ...]
    symmetry: str
    kinds: tuple[str, ...] = ("max", "mean")
    grid: int = 4
    code: type[Bank] = ThresholdBank
    floors: presets.Floors = presets.FLOORS
    margin: int = 2
    rounds: int = 3  # Of k-means. More make the atoms too alike in length, and cost accuracy.
    patches_per_orbit: int = 150
    fewest_patches: int = 15_000
    with_blocks: bool = True  # Which covariances need.
    reduces_bands: bool = True

    @property
    def atoms(self) -> int:
        """Filters in all the banks."""
        return sum(bank.orbits for bank in self.banks) * SYMMETRIES[self.symmetry]

    def learn(self, pixels: np.ndarray, seed: int, threads: int) -> Extractor:
        """Learn the banks from some float32 images."""
        band_axes = learn_band_axes(pixels) if self.reduces_bands else None
        levels = image_levels(pixels, band_axes, max(plan.level for plan in self.banks))

        def learn_one(index: int) -> Bank:
            plan, rng = self.banks[index], np.random.default_rng([seed, index])
            own = levels[plan.level]
            count = np.clip(
                self.patches_per_orbit * plan.orbits, self.fewest_patches, _MOST_PATCHES
            )
            count = max(min(count, _PATCH_VALUES // (25 * own.shape[3])), plan.orbits)
            bank = learn_bank(
                sample_patches(own, count, self.margin, rng),
                plan.orbits,
                rng,
                code=self.code,
                normalised=plan.normalised,
                floors=self.floors,
                symmetry=self.symmetry,
                level=plan.level,
                margin=self.margin,
                rounds=self.rounds,
                threads=threads if len(self.banks) == 1 else 1,
            )
            return replace(bank, block=self._block(own.shape[1:3]))

        banks = run_in_threads(learn_one, range(len(self.banks)), threads)
        return Extractor(tuple(banks), self.grid, self.kinds, band_axes=band_axes)

    def _block(self, sides: tuple[int, ...]) -> int:
        largest = min(sides) / presets.BLOCKS_ACROSS / (2 if min(sides) > 32 else 1)
        fitting = (
            side
            for side in BLOCK_SIDES
            if self.with_blocks
            and side <= largest
            and block_fits(sides, self.margin, self.grid, side)
        )
        return next(fitting, 1)


def level_shares(size: PixelFormat) -> np.ndarray:
    """Each level's share of the atoms. Past the usual size, finer levels each get the finest's."""
    count = max(int(np.log2(min(size.height, size.width) / presets.SMALLEST_LEVEL)) + 1, 1)
    usual = presets.LEVEL_SHARES[min(count, len(presets.LEVEL_SHARES)) - 1]
    shares = np.r_[[usual[0]] * (count - len(usual)), usual]
    return shares / shares.sum()


def mixed_banks(atoms: int, symmetry: str, size: PixelFormat) -> tuple[BankPlan, ...]:
    """Divide at most `atoms` filters among the levels, and between normalised and raw patches.

    Raw patches keep the brightness, colour and contrast that normalising discards.
    """
    orbits, shares = max(atoms // SYMMETRIES[symmetry], 1), level_shares(size).repeat(2) / 2
    counts = np.diff(np.ceil(np.cumsum([0, *shares]) * orbits - 1e-6)).astype(int).tolist()
    return tuple(BankPlan(count, at % 2 == 0, at // 2) for at, count in enumerate(counts) if count)


def affordable_atoms(preset: presets.Preset, size: PixelFormat, symmetry: str) -> int:
    """How many filters a preset's responses pay for, at this size and with these bands."""
    shares, bands = level_shares(size), np.clip(size.bands, 3, presets.MOST_BANDS)
    cost = shares @ 0.25 ** np.arange(len(shares)) * size.area * (bands + 5) / 8
    # A size that was grown for its detail must keep enough patterns to see that detail.
    fewest = max(preset.atoms // 2, _FEWEST_ORBITS * SYMMETRIES[symmetry])
    return int(min(max(preset.responses / cost, fewest), preset.atoms))


def learn_atoms(data: TrainingSet, plan: DictionaryPlan) -> Extractor:
    """Learn the banks from some of the learning images."""
    size = data.images.pixel_format
    count = np.clip(_PIXEL_VALUES // (size.area * size.bands), 16, 2000)
    with progress.task("Learning atoms", 1):
        pixels = size.to_working(data.images.fetch(data.split.pick(count)))
        return plan.learn(pixels, data.split.seed, data.images.executor.threads)
