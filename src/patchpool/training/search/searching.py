"""The search stage: choosing the symmetry, the working size and the grid, by small trials."""

from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.features.geometry import SYMMETRIES, transform
from patchpool.images import PixelFormat
from patchpool.images.surveying import common_frame
from patchpool.tasks.targets import Targets
from patchpool.training import presets
from patchpool.training.atoms.learning import DictionaryPlan, mixed_banks
from patchpool.training.loading import TrainingSet
from patchpool.training.options import MAX_SIZE, Options
from patchpool.training.search.recipes import Recipe, paper_recipe, preset_recipe
from patchpool.training.selection.blocks import Weighing, weigh_blocks
from patchpool.training.selection.panel import Sample
from patchpool.training.selection.trial import Trial
from patchpool.training.sizes import at_most, first_size, side_of

# An orbit is one pattern for several filters, which costs a small dictionary more than a large one.
_TRIAL_ATOMS = {"none": 48, "mirror": 72, "right-angles": 128}
_TRIAL_ENTRIES, _TRIAL_PATCHES, _TRIAL_SIDE = 300, 4000, 64
_TRIAL_IMAGES = 800
# The self-undoing members of an orbit that each symmetry adds to the one before.
_FLIPS = {"mirror": (1,), "right-angles": (2, 3, 4, 7)}
_FINE_GRID = 6
_LONGEST_TURNED = 2.0  # The aspect up to which images are stretched to a square, to try turns.
_LEAST_GROWTH = 1.3


def _try(
    trial: Trial, panel: Sample, symmetry: str, grid: int, *, values: bool = False
) -> Weighing:
    """Learn a small dictionary on the trial's panel, and weigh its blocks."""
    banks = mixed_banks(_TRIAL_ATOMS[symmetry], symmetry, panel.size)
    plan = DictionaryPlan(banks, symmetry, grid=grid, rounds=1, fewest_patches=_TRIAL_PATCHES)
    extractor = plan.learn(panel.some(), trial.split.seed, panel.threads)
    return weigh_blocks(trial, panel, extractor, _TRIAL_ENTRIES).merged(values=values)


def _swaps_classes(panel: Sample, plain: Weighing, symmetry: str) -> bool:
    """Whether a flip makes two classes most like each other. Too few images show no harm."""
    classes = plain.trial.targets.strata
    small = np.flatnonzero(np.bincount(classes)[classes] <= presets.FEW_OF_A_CLASS)
    members, (scale, shift) = np.eye(classes.max() + 1)[classes], plain.affine
    numbers, known = np.arange(members.shape[1]), plain.values()

    def most_like(member: int) -> np.ndarray:
        flipped = transform(panel.pixels[small], member)
        found = panel.encode(plain.extractor, plain.features, flipped).T * scale + shift
        likeness = (found * plain.prior_scales).astype(np.float32) @ known
        likeness[np.arange(len(small)), small] = 0
        means = members[small].T @ likeness @ members / members.sum(axis=0).clip(1)
        return np.where(means.any(axis=1), means.argmax(axis=1), numbers)

    flips = map(most_like, _FLIPS[symmetry] if len(small) else ())
    return any(((each != numbers) & (each[each] == numbers)).any() for each in flips)


def _best_symmetry(trial: Trial, panel: Sample, symmetries: list[str], grid: int) -> Weighing:
    """Try `symmetries` from the smallest up, and take the largest that costs nothing."""
    plain = best = _try(trial, panel, symmetries[0], grid, values=True)
    for symmetry in symmetries[1:]:
        tried = _try(trial, panel, symmetry, grid)
        if trial.harms_a_class(tried.verdict, plain.verdict) or _swaps_classes(
            panel, plain, symmetry
        ):
            break
        # Symmetry does the work of more images, so it wins unless it is clearly worse.
        rivals = plain.verdict, best.verdict
        errors = 2 if len(trial.rows) <= presets.FEW_IMAGES else 1  # Standard errors.
        if not any(trial.beats(other, tried.verdict, presets.NEAR_TIE, errors) for other in rivals):
            best = tried
    return best.merged()


def _grown(
    usual: PixelFormat, tried: PixelFormat, last: Weighing, gain: float
) -> tuple[PixelFormat, Weighing]:
    """Double the size for as long as that clearly pays, or no size has shown anything at all.

    `last` is from the size `tried`, which is at most the `usual` one. A flaw of a few pixels may
    be lost in every smaller size, so trials at chance are no reason to stop.
    """
    trial, symmetry, grid = last.trial, last.extractor.banks[0].symmetry, last.extractor.grid
    native = usual.resized(*(usual.frame or trial.data.images.native_size))
    largest, best, pays = min(side_of(native), MAX_SIZE), usual, gain < 1
    while largest > _LEAST_GROWTH * max(side_of(tried), side_of(usual)):
        blind = not trial.shows_signal(last.verdict)
        if not (blind or (pays and last.verdict.loss > presets.EASY_LOSS)):
            break
        tried = at_most(native, min(2 * side_of(tried), MAX_SIZE), symmetry == "right-angles")
        larger = _try(trial, trial.panel(tried), symmetry, grid)
        better = trial.beats(larger.verdict, last.verdict, 0 if blind else gain)
        if pays := better and trial.shows_signal(larger.verdict):
            best, last = max(best, tried, key=side_of), larger
    return best, last


def _settings(
    trial: Trial, native: PixelFormat, options: Options
) -> tuple[PixelFormat, str, int, Weighing]:
    """Choose the size, the symmetry and the grid, and give the weighing that did best."""
    size, grid, data = first_size(native, options), options.grid or 4, trial.data
    if options.preset == "paper" or len(trial.folds) < 2:
        best = _try(trial, trial.panel(at_most(size, _TRIAL_SIDE)), "none", 4)
        return size, options.symmetry or "none", grid, best
    fewest_atoms = min(options.atoms or 8, options.start_atoms or 8)
    symmetries = [name for name, members in SYMMETRIES.items() if members <= fewest_atoms]
    aspect = max(size.height, size.width) / min(size.height, size.width)
    square = aspect <= (_LONGEST_TURNED if options.size is None else 1)
    symmetries = [options.symmetry] if options.symmetry else symmetries[: 2 + square]
    with progress.task("Choosing settings", 3) as advance:
        small = trial.panel(at_most(size, _TRIAL_SIDE, "right-angles" in symmetries))
        best = _best_symmetry(trial, small, symmetries, grid)
        square = (symmetry := best.extractor.banks[0].symmetry) == "right-angles"
        size = first_size(native, options, square)
        advance(1)
        if not size.crop and (frame := common_frame(data.images.source)):
            framed = first_size(replace(native.resized(*frame), frame=frame), options, square)
            panel = trial.panel(at_most(framed, _TRIAL_SIDE, square))
            tried = _try(trial, panel, symmetry, grid)
            if trial.beats(tried.verdict, best.verdict, presets.OWN_SIZE_GAIN):
                size, small, best = framed, panel, tried
        advance(1)
        if options.grid is None and best.share("cells") > presets.FINE_GRID_SHARE:
            finer, coarser = _try(trial, small, symmetry, _FINE_GRID).verdict, best.verdict
            # A set much larger than the panel has the images to fill more cells, and so wins a tie.
            large = data.split.learning.sum() > presets.SETTLED_RATIO * len(trial.rows)
            if trial.beats(finer, coarser) or (large and not trial.beats(coarser, finer)):
                grid = _FINE_GRID
        if options.size is None:
            size, best = _grown(size, small.size, best, presets.PRESETS[options.preset].growth_gain)
    return size, symmetry, grid, best


def focused(data: TrainingSet) -> TrainingSet:
    """Let the targets find, by one small trial if they wish, which outputs can be learned."""

    def probe() -> tuple[np.ndarray, Targets]:
        trial = Trial.on(data, _TRIAL_IMAGES)
        found = _try(trial, trial.panel(at_most(data.images.pixel_format, _TRIAL_SIDE)), "none", 4)
        return trial.scores(found.gram, found.ridge), trial.targets

    return replace(data, targets=data.targets.focused(probe))


def search(data: TrainingSet, options: Options) -> tuple[PixelFormat, Recipe, Weighing]:
    """Settle every choice that the options leave open, and give the best of the trials."""
    native = data.images.pixel_format.resized(*data.images.native_size)
    native = native.as_grey() if data.images.all_grey else native
    size, symmetry, grid, best = _settings(Trial.on(data, _TRIAL_IMAGES), native, options)
    if options.preset == "paper":
        recipe = paper_recipe(options, data.targets.losses)
    else:
        recipe = preset_recipe(options, size, symmetry, grid, data.targets)
    progress.note(f"Working at {size}, with symmetry: {recipe.dictionary.symmetry}.")
    if size.frame:
        progress.warn(
            "The images' own shape or size tells the labels apart, so this model uses it. "
            "Give it images at their own size, never resized or cropped."
        )
    return size, recipe, best
