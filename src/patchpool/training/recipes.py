"""From options, and what the search found, to a full recipe."""

import math
from dataclasses import dataclass, replace

import numpy as np

from patchpool.errors import OptionError
from patchpool.features.dictionary import learn_bank, sample_patches
from patchpool.features.extractor import Extractor
from patchpool.features.symmetry import SYMMETRIES
from patchpool.images import PixelFormat
from patchpool.training.grafting import Schedule
from patchpool.training.layouts import Layout, region_count
from patchpool.training.options import MAX_FEATURES, MIN_SIZE, Options

BASE_SIDE = 64
_SMALLEST_SIDE = 24  # Smaller images are enlarged, so that a cell spans more than a patch.
_PATCHES_PER_ATOM = 100
_PATCH_LIMITS = (15_000, 200_000)
_PATCH_VALUES = 2**25


@dataclass(frozen=True)
class Budget:
    """What a preset may spend."""

    responses: float  # For each image. This sets the speed of prediction.
    atoms: int
    features: int
    largest_side: int
    search_images: int
    grafts: bool


BUDGETS = {
    "fast": Budget(0.4e6, 224, 6000, 64, 800, grafts=False),
    "auto": Budget(2.4e6, 640, 16_000, 128, 1200, grafts=True),
    "accurate": Budget(8e6, 2048, 48_000, 128, 2000, grafts=True),
}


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
    rounds: int = 4

    def learn(self, pixels: np.ndarray, seed: int, threads: int) -> Extractor:
        """Learn the banks from some float32 images."""
        rng, banks = np.random.default_rng(seed), []
        for plan in self.banks:
            count = np.clip(_PATCHES_PER_ATOM * plan.orbits, *_PATCH_LIMITS)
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


# The share of the atoms in each bank. Raw patches keep the brightness, colour and contrast that
# normalising discards; a halved image shows patterns twice as large.
_MIX = ((0.4, True, 0), (0.3, False, 0), (0.15, True, 1), (0.15, False, 1))
_MIX_COST = sum(share / 4**level for share, _, level in _MIX)


def mixed_banks(atoms: int, symmetry: str) -> tuple[BankPlan, ...]:
    """Divide at most `atoms` filters among the kinds of bank."""
    orbits = max(atoms // SYMMETRIES[symmetry], 1)
    edges = np.round(np.cumsum([0] + [share for share, _, _ in _MIX]) * orbits).astype(int)
    plans = zip(np.diff(edges).tolist(), _MIX, strict=True)
    return tuple(BankPlan(count, *kind) for count, (_, *kind) in plans if count)


def affordable_atoms(budget: Budget, pixels: PixelFormat) -> int:
    """How many filters the budget's responses pay for, at this size and with these bands."""
    cost = pixels.height * pixels.width * _MIX_COST * (pixels.bands + 5) / 8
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
    """List the sizes to choose among, the likeliest first."""
    side = math.sqrt(native.height * native.width)
    if options.size is not None:
        sides = [side * options.size / max(native.height, native.width)]
    elif options.preset == "paper":
        sides = [min(max(side, _SMALLEST_SIDE), BASE_SIDE)]
    else:
        sides = [min(max(side, _SMALLEST_SIDE), BASE_SIDE)]
        if side >= 0.75 * BASE_SIDE:
            sides.append(BASE_SIDE / 2)
        if (largest := min(side, BUDGETS[options.preset].largest_side)) >= 1.4 * BASE_SIDE:
            sides.append(largest)
    sizes = [with_side(native, each) for each in sides]
    return [squared_up(size) for size in sizes] if options.symmetry == "right-angles" else sizes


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
            "allowed. Ask for fewer atoms, or for learned pooling"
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
        rounds=10,
    )
    penalty = options.penalty or 0.01
    recipe = Recipe(plan, "squared" if regression else "one-versus-all", penalty, tuned=False)
    if not options.fixed_pooling:
        decay = 0.8 if options.decay is None else options.decay
        return replace(recipe, schedule=Schedule(options.features or 5370, atoms, decay, penalty))
    layout, grid = _given_pooling(options, plan.kinds)
    recipe = replace(recipe, dictionary=replace(plan, grid=grid), layout=layout)
    if options.pooling != "overcomplete":
        loss = "squared" if regression else "squared-hinge"
        recipe = replace(recipe, loss=loss, tuned=options.penalty is None)
    return _check_fits(recipe, options)


def searched_recipe(
    options: Options,
    pixels: PixelFormat,
    symmetry: str,
    layout: Layout,
    images: int,
    regression: bool,
) -> Recipe:
    """The recipe of every preset but the paper's, for `images` training images."""
    budget, grid, members = BUDGETS[options.preset], options.grid or 4, SYMMETRIES[symmetry]
    most_features = options.features or budget.features
    atoms = affordable_atoms(budget, pixels)
    loss = "squared" if regression else "softmax"
    penalty = options.penalty or (0.1 if regression else 0.01)
    kinds: tuple[str, ...] = ("max", "mean")
    capped = options.atoms or options.features or options.start_atoms or options.decay
    schedule = None
    if options.fixed_pooling:
        layout, grid = _given_pooling(options, ("mean",))
    if options.fixed_pooling or not (capped or options.pooling == "learned"):
        atoms = min(atoms, most_features * members // (2 * region_count(layout, grid)))
        atoms = options.atoms or options.start_atoms or atoms
        if budget.grafts and not options.fixed_pooling:
            start = 2 * (atoms // members) * region_count(layout, grid)
            goal = max(start + start // 2, min(images // 2, most_features))
            schedule = Schedule(goal, atoms, 0, penalty, 0.2, 32, refit_steps=12)
        else:
            kinds = tuple(dict.fromkeys(kind for kind, _ in layout))
    else:
        most_atoms = options.atoms or options.start_atoms or atoms
        atoms = options.start_atoms or max(min(4 * most_atoms, 2 * atoms), most_atoms)
        decay = 0.5 if options.decay is None else options.decay
        layout, schedule = (), Schedule(most_features, most_atoms, decay, penalty, 0.3, 32, 6)
    plan = DictionaryPlan(mixed_banks(atoms, symmetry), symmetry, kinds, grid)
    tuned = options.penalty is None
    return _check_fits(Recipe(plan, loss, penalty, tuned, layout, schedule, True), options)
