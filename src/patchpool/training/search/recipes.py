"""From options, and what the search found, to a full recipe."""

from dataclasses import dataclass, replace

import numpy as np

from patchpool.errors import OptionError
from patchpool.features.bank import TriangleBank
from patchpool.features.extractor import KINDS, NO_FEATURES, Extractor, Features
from patchpool.features.geometry import SYMMETRIES, pyramid, rectangles, squares
from patchpool.images import PixelFormat
from patchpool.tasks.classes.targets import ClassTargets
from patchpool.tasks.targets import Targets
from patchpool.training import presets
from patchpool.training.atoms.learning import (
    BankPlan,
    DictionaryPlan,
    affordable_atoms,
    mixed_banks,
)
from patchpool.training.head.design_matrix import Problem
from patchpool.training.loading import TrainingSet
from patchpool.training.options import MAX_FEATURES, Options
from patchpool.training.selection.grafting import Schedule

# Kinds of pooling, each with the names of its sets of regions.
Layout = tuple[tuple[str, str], ...]
_PENALTY_PER_FEATURE = 1.5e-6  # Where the search for λ starts, for a fixed pooling.


def regions(name: str, grid: int) -> np.ndarray:
    """List a named set of boxes on a grid of cells."""
    half = max(grid // 2, 1)
    match name:
        case "whole":
            return squares(grid, grid)
        case "centre":
            edge = (grid + 1) // 4
            return np.array([[edge, edge, grid - edge, grid - edge]])
        case "halves":
            return squares(grid, half, 1)
        case "quarters" | "2×2":
            return squares(grid, half, max(grid - half, 1))
        case "cells" | "grid":
            return squares(grid, 1)
        case "pyramid":
            return pyramid(grid)
    return rectangles(grid)


def region_count(layout: Layout, grid: int) -> int:
    """How many features each map gives."""
    return sum(len(regions(name, grid)) for _, name in layout)


def lay_out(layout: Layout, extractor: Extractor) -> Features:
    """Pool every map of `extractor` as `layout` says."""
    features = NO_FEATURES
    for kind in dict.fromkeys(kind for kind, _ in layout):
        sets = [regions(name, extractor.grid) for own, name in layout if own == kind]
        sources = np.flatnonzero(extractor.sources.kind == KINDS[kind])
        features += Features.product(sources, np.unique(np.concatenate(sets), axis=0))
    return features


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to get from pixels to a head.

    The features are those of a fixed `layout`, or else are selected within the `schedule`'s caps:
    in blocks if there is a `preset`, and otherwise one by one as in the paper. With `tuned`, the
    penalty is searched for on validation folds.
    """

    dictionary: DictionaryPlan
    loss: str
    penalty: float
    tuned: bool
    layout: Layout = ()
    schedule: Schedule | None = None
    preset: presets.Preset | None = None

    def problem(self, data: TrainingSet) -> Problem:
        """What the head is to fit, on the learning images."""
        targets, weights = data.targets, data.targets.weights * data.split.learning
        return Problem(data.images, self.loss, targets.outputs, targets.values, weights)


def _given_pooling(options: Options, kinds: tuple[str, ...]) -> tuple[Layout, int]:
    """The layout for a fixed pooling, and its grid."""
    name, grid = options.pooling or "", options.grid or 4
    if (name, grid) == ("grid", 2):  # Sixteen cells fill the encoder's lanes.
        name, grid = "2×2", 4
    return tuple((kind, name) for kind in kinds), grid


def _check_fits(recipe: Recipe, options: Options) -> Recipe:
    plan = recipe.dictionary
    maps = sum(bank.orbits for bank in plan.banks) * plan.code.signs
    count, limit = maps * region_count(recipe.layout, plan.grid), options.features or MAX_FEATURES
    if count > limit:
        raise OptionError(
            f"{options.pooling} pooling gives {count:,} features, and at most {limit:,} are "
            "allowed. Ask for fewer atoms, or for another pooling"
        )
    return recipe


def paper_recipe(options: Options, losses: tuple[str, ...] = ClassTargets.losses) -> Recipe:
    """Steps 1 to 8 of Zhao et al., by default with the settings of their best result."""
    symmetry = options.symmetry or "none"
    atoms = options.atoms or min(options.start_atoms or 200, 200)
    start = options.start_atoms or (atoms if options.fixed_pooling else 4 * atoms)
    start = min(start, atoms) if options.fixed_pooling else start
    plan = DictionaryPlan(
        (BankPlan(start // SYMMETRIES[symmetry]),),
        symmetry,
        ("max",),
        options.grid or 4,
        code=TriangleBank,
        floors=presets.PAPER_FLOORS,
        margin=0,
        patches_per_orbit=1500,
        with_blocks=False,
    )
    penalty = options.penalty or 0.01
    recipe = Recipe(plan, losses[1], penalty, tuned=False)
    if not options.fixed_pooling:
        decay = 0.8 if options.decay is None else options.decay
        features = options.features or 5370
        least_batch = min(features // 200 + 1, 32)
        return replace(
            recipe, schedule=Schedule(features, atoms, decay, penalty, least_batch=least_batch)
        )
    layout, grid = _given_pooling(options, plan.kinds)
    recipe = replace(recipe, dictionary=replace(plan, grid=grid), layout=layout)
    if options.pooling != "overcomplete":
        recipe = replace(
            recipe, loss=losses[2], penalty=options.penalty or 0.05, tuned=options.penalty is None
        )
    return _check_fits(recipe, options)


def preset_recipe(
    options: Options, size: PixelFormat, symmetry: str, grid: int, targets: Targets
) -> Recipe:
    """The recipe of every preset but the paper's. Caps change its numbers, and nothing else."""
    preset, members = presets.PRESETS[options.preset], SYMMETRIES[symmetry]
    if not options.fixed_pooling:
        images, turned = int(np.count_nonzero(targets.weights)), symmetry == "right-angles"
        preset = preset.suited(images, size.area * size.bands, targets.outputs, turned)
    preset = replace(preset, features=max(preset.features, options.features or 0))
    affordable, loss = affordable_atoms(preset, size, symmetry), targets.losses[0]
    kept = options.atoms or options.start_atoms or affordable
    start, features = options.start_atoms or kept, options.features or preset.features
    plan = DictionaryPlan(mixed_banks(start, symmetry, size), symmetry, grid=grid)
    decay = presets.DECAY if options.decay is None else options.decay
    penalty = options.penalty or 0.01
    cap = options.features or MAX_FEATURES
    schedule = Schedule(cap, kept, decay, penalty, least_batch=min(32, cap // 8 + 1))
    recipe = Recipe(plan, loss, penalty, options.penalty is None, (), schedule, preset)
    if not options.fixed_pooling:
        return recipe
    layout, grid = _given_pooling(options, ("mean",))
    per_orbit = 2 * region_count(layout, grid)
    asked = [count for count in (options.atoms, options.start_atoms) if count]
    atoms = max(min(asked, default=min(affordable, features * members // per_orbit)), members)
    plan = DictionaryPlan(
        mixed_banks(atoms, symmetry, size), symmetry, ("mean",), grid, with_blocks=False
    )
    penalty = options.penalty or atoms // members * per_orbit * _PENALTY_PER_FEATURE
    return _check_fits(
        replace(recipe, dictionary=plan, penalty=penalty, layout=layout, schedule=None), options
    )
