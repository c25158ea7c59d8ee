"""From options, and what the search found, to a full recipe."""

from dataclasses import dataclass, replace

import numpy as np

from patchpool.errors import OptionError
from patchpool.features.bank import TriangleBank
from patchpool.features.symmetry import SYMMETRIES
from patchpool.images import PixelFormat
from patchpool.training.atoms.learning import BankPlan, DictionaryPlan
from patchpool.training.head.design_matrix import Problem
from patchpool.training.loading import TrainingSet
from patchpool.training.options import MAX_FEATURES, Options
from patchpool.training.presets import BUDGETS, Budget
from patchpool.training.search.layouts import Layout, region_count
from patchpool.training.selection.grafting import Schedule

_PENALTY_PER_FEATURE = 1.5e-6  # Where the search for λ starts.


@dataclass(frozen=True)
class Settings:
    """What the search chooses."""

    pixels: PixelFormat
    symmetry: str
    layout: Layout
    grid: int = 4


@dataclass(frozen=True, eq=False)
class Recipe:
    """How to get from pixels to a head.

    The features of `layout` come first, and grafting by `schedule` adds to them. With `tuned`,
    `penalty` is only where the search for it starts. With `stops_early`, grafting goes on only
    while it helps on validation images.
    """

    dictionary: DictionaryPlan
    loss: str
    penalty: float
    tuned: bool
    layout: Layout = ()
    schedule: Schedule | None = None
    stops_early: bool = False
    boosts: np.ndarray | None = None

    def problem(self, data: TrainingSet) -> Problem:
        """What the head is to fit, with each class's weight multiplied by its boost."""
        targets = data.targets
        weights = targets.weights * (1 if self.boosts is None else self.boosts[targets.values])
        return Problem(data.images, self.loss, targets.outputs, targets.values, weights)


# The share of the atoms in each bank, with whether it is normalised and its level. Raw patches keep
# the brightness, colour and contrast that normalising discards. Each halving of the image shows
# patterns twice as large, for a quarter of the work.
Mix = tuple[tuple[float, bool, int], ...]
_ONE_LEVEL: Mix = ((0.5, True, 0), (0.5, False, 0))
_TWO_LEVELS: Mix = ((0.4, True, 0), (0.3, False, 0), (0.15, True, 1), (0.15, False, 1))
_THREE_LEVELS: Mix = (
    (0.24, True, 0),
    (0.24, False, 0),
    (0.14, True, 1),
    (0.14, False, 1),
    (0.12, True, 2),
    (0.12, False, 2),
)
_SMALLEST_LEVEL = 12  # Pixels on the shorter side.


def _mix(pixels: PixelFormat) -> Mix:
    shrinkage = min(pixels.height, pixels.width) / _SMALLEST_LEVEL
    return _THREE_LEVELS if shrinkage >= 4 else _TWO_LEVELS if shrinkage >= 2 else _ONE_LEVEL


def mixed_banks(atoms: int, symmetry: str, pixels: PixelFormat) -> tuple[BankPlan, ...]:
    """Divide at most `atoms` filters among the kinds of bank."""
    orbits, mix = max(atoms // SYMMETRIES[symmetry], 1), _mix(pixels)
    edges = np.ceil(np.cumsum([0] + [share for share, _, _ in mix]) * orbits - 1e-6).astype(int)
    plans = zip(np.diff(edges).tolist(), mix, strict=True)
    return tuple(
        BankPlan(count, normalised, level) for count, (_, normalised, level) in plans if count
    )


def affordable_atoms(budget: Budget, pixels: PixelFormat) -> int:
    """How many filters the budget's responses pay for, at this size and with these bands."""
    cost = sum(share / 4**level for share, _, level in _mix(pixels))
    cost *= pixels.height * pixels.width * (pixels.bands + 5) / 8
    return int(np.clip(budget.responses / cost, budget.atoms // 4, budget.atoms))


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


def paper_recipe(options: Options, regression: bool) -> Recipe:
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
        margin=0,
        patches_per_orbit=1500,
    )
    penalty = options.penalty or 0.01
    recipe = Recipe(plan, "squared" if regression else "one-versus-all", penalty, tuned=False)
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
        loss = "squared" if regression else "squared-hinge"
        recipe = replace(
            recipe, loss=loss, penalty=options.penalty or 0.05, tuned=options.penalty is None
        )
    return _check_fits(recipe, options)


def _start_and_extend(
    options: Options, settings: Settings, images: int, regression: bool
) -> Recipe:
    """Pool every atom as the search advised, and graft more regions on if that is affordable."""
    budget, symmetry = BUDGETS[options.preset], settings.symmetry
    layout, grid, members = settings.layout, settings.grid, SYMMETRIES[symmetry]
    if options.fixed_pooling:
        layout, grid = _given_pooling(options, ("mean",))
    per_orbit = 2 * region_count(layout, grid)
    most = options.features or min(budget.features, max(budget.features_per_image * images, 8000))
    atoms = min(affordable_atoms(budget, settings.pixels), most * members // per_orbit)
    asked = [count for count in (options.atoms, options.start_atoms) if count]
    atoms = max(min(asked, default=atoms), members)
    count = atoms // members * per_orbit
    penalty = options.penalty or count * _PENALTY_PER_FEATURE * (10 if regression else 1)
    kinds, schedule = tuple(dict.fromkeys(kind for kind, _ in layout)), None
    cell_bytes = images * 2 * (atoms + atoms // members) * grid**2 * 2
    if cell_bytes <= budget.cell_bytes and grid <= 4 and not options.fixed_pooling:
        kinds = ("max", "mean")
        schedule = Schedule(max(2 * count, most), atoms, 0, penalty, 0.1, 16, refit_steps=12)
    plan = DictionaryPlan(mixed_banks(atoms, symmetry, settings.pixels), symmetry, kinds, grid)
    return Recipe(plan, _loss(regression), penalty, options.penalty is None, layout, schedule, True)


def _select_within_caps(options: Options, settings: Settings, regression: bool) -> Recipe:
    """Graft from nothing, choosing among several times the atoms that may be kept."""
    budget, symmetry = BUDGETS[options.preset], settings.symmetry
    affordable = affordable_atoms(budget, settings.pixels)
    kept = options.atoms or options.start_atoms or affordable
    start = options.start_atoms or max(min(4 * kept, affordable), kept)
    features = options.features or min(budget.features, 30 * kept)
    decay = 0.5 if options.decay is None else options.decay
    penalty = options.penalty or (0.1 if regression else 0.01)
    plan = DictionaryPlan(
        mixed_banks(start, symmetry, settings.pixels), symmetry, ("max", "mean"), options.grid or 4
    )
    schedule = Schedule(features, kept, decay, penalty, least_batch=min(32, features // 8 + 1))
    return Recipe(plan, _loss(regression), penalty, options.penalty is None, (), schedule, True)


def _loss(regression: bool) -> str:
    return "squared" if regression else "softmax"


def searched_recipe(options: Options, settings: Settings, images: int, regression: bool) -> Recipe:
    """The recipe of every preset but the paper's, for selecting on `images` images."""
    limits = (options.atoms, options.features, options.start_atoms, options.decay, options.pooling)
    if options.fixed_pooling or all(limit is None for limit in limits):
        return _check_fits(_start_and_extend(options, settings, images, regression), options)
    return _select_within_caps(options, settings, regression)
