"""From options, and what the search found, to a full recipe."""

import math
from dataclasses import dataclass, replace

import numpy as np

from patchpool.errors import OptionError
from patchpool.features.dictionary import learn_bank, sample_patches
from patchpool.features.extractor import Extractor
from patchpool.features.symmetry import SYMMETRIES
from patchpool.images import PixelFormat
from patchpool.training.options import MAX_FEATURES, MIN_SIZE, Options
from patchpool.training.search.layouts import Layout, region_count
from patchpool.training.selection.grafting import Schedule

BASE_SIDE = 64
_SMALLEST_PAPER_SIDE = 16  # The paper's patches stay inside the image, so a tiny one is enlarged.
_NEARLY_SQUARE = 1.08
_PATCH_LIMITS = (15_000, 400_000)
_PATCH_VALUES = 2**25
_PENALTY_PER_FEATURE = 1.5e-6  # Where the search for λ starts.


@dataclass(frozen=True)
class Budget:
    """What a preset may spend."""

    responses: float  # For each image. This sets the speed of prediction.
    atoms: int
    features: int
    features_per_image: int
    cell_bytes: float  # For grafting. If the cells need more, the starting layout stands.
    largest_side: int
    search_images: int


BUDGETS = {
    "fast": Budget(0.5e6, 256, 4400, 8, 0, 64, 800),
    "auto": Budget(2.6e6, 1024, 16_000, 8, 2.5e9, 224, 1200),
    "accurate": Budget(10e6, 4096, 72_000, 24, 2.5e9, 256, 2000),
}


@dataclass(frozen=True)
class Settings:
    """What the search chooses."""

    pixels: PixelFormat
    symmetry: str
    layout: Layout
    grid: int = 4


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
    triangle: bool = False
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
                    triangle=self.triangle,
                    normalised=plan.normalised,
                    symmetry=self.symmetry,
                    level=plan.level,
                    margin=self.margin,
                    rounds=self.rounds,
                    threads=threads,
                )
            )
        return Extractor(tuple(banks), self.grid, self.kinds)


@dataclass(frozen=True)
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


def with_side(native: PixelFormat, side: float) -> PixelFormat:
    """Resize to the area of a square of `side`, keeping the aspect."""
    factor = side / math.sqrt(native.height * native.width)
    height, width = (max(round(n * factor), MIN_SIZE) for n in (native.height, native.width))
    return native.resized(height, width)


def squared_up(pixels: PixelFormat) -> PixelFormat:
    """The square of about the same area: only a square is unchanged by a quarter turn."""
    side = round(math.sqrt(pixels.height * pixels.width))
    return pixels.resized(side, side)


def working_sizes(native: PixelFormat, options: Options) -> list[PixelFormat]:
    """List the sizes to choose among: the likeliest, larger ones in order, then a smaller."""
    side = math.sqrt(native.height * native.width)
    smallest = _SMALLEST_PAPER_SIDE if options.preset == "paper" else MIN_SIZE
    longest, sides = max(native.height, native.width), [min(max(side, smallest), BASE_SIDE)]
    square = options.symmetry == "right-angles"
    if options.size is not None:
        sides = [options.size * (1 if square else side / longest)]
    elif options.preset != "paper":
        square |= longest < _NEARLY_SQUARE * side
        while (
            larger := min(2 * sides[-1], side, BUDGETS[options.preset].largest_side)
        ) > 1.3 * sides[-1]:
            sides.append(larger)
        if side >= 0.75 * BASE_SIDE:
            sides.append(BASE_SIDE / 2)
    sizes = [with_side(native, each) for each in sides]
    return [squared_up(size) for size in sizes] if square else sizes


def _given_pooling(options: Options, kinds: tuple[str, ...]) -> tuple[Layout, int]:
    """The layout for a fixed pooling, and its grid."""
    name, grid = options.pooling or "", options.grid or 4
    if (name, grid) == ("grid", 2):  # Sixteen cells fill the encoder's lanes.
        name, grid = "2×2", 4
    return tuple((kind, name) for kind in kinds), grid


def _check_fits(recipe: Recipe, options: Options) -> Recipe:
    plan = recipe.dictionary
    maps = sum(bank.orbits for bank in plan.banks) * (1 if plan.triangle else 2)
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
        triangle=True,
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
