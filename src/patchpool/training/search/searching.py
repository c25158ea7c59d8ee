"""The search stage: choosing the symmetry, the working size and the grid, by small trials."""

from dataclasses import dataclass, replace

from patchpool import progress
from patchpool.features.symmetry import SYMMETRIES
from patchpool.images import PixelFormat, resize_pixels
from patchpool.images.surveying import common_frame
from patchpool.training import presets
from patchpool.training.atoms.learning import DictionaryPlan, mixed_banks
from patchpool.training.loading import TrainingSet
from patchpool.training.options import MAX_SIZE, Options
from patchpool.training.search.recipes import Recipe, paper_recipe, preset_recipe
from patchpool.training.search.symmetry import choose_symmetry
from patchpool.training.selection.blocks import Weighing, weigh_blocks
from patchpool.training.selection.panel import Panel, panel_of
from patchpool.training.selection.ridge import Verdict
from patchpool.training.sizes import at_most, first_size, side_of
from patchpool.training.targets import RegressionTargets

# An orbit is one pattern for several filters, which costs a small dictionary more than a large one.
_TRIAL_ATOMS = {"none": 48, "mirror": 72, "right-angles": 128}
_TRIAL_ENTRIES, _TRIAL_PATCHES, _TRIAL_SIDE = 300, 4000, 64
_TRIAL_IMAGES = 800
_FINE_GRID = 6
_LONGEST_TURNED = 1.6  # The aspect up to which images are stretched to a square, to try turns.
_LEAST_GROWTH = 1.3


@dataclass(frozen=True, eq=False)
class _Trials:
    """Runs small dictionaries on one choice of learning images, at any size."""

    data: TrainingSet
    options: Options
    first: Panel

    def panel(self, size: PixelFormat) -> Panel:
        at_hand = self.first.size
        if size.area > 1.1 * at_hand.area or size.frame != at_hand.frame:
            return panel_of(self.data, len(self.first.pixels), size)
        return replace(
            self.first, size=size, pixels=resize_pixels(self.first.pixels, size.height, size.width)
        )

    def run(self, panel: Panel, symmetry: str, grid: int | None = None) -> Weighing:
        banks = mixed_banks(_TRIAL_ATOMS[symmetry], symmetry, panel.size)
        plan = DictionaryPlan(banks, symmetry, grid=grid or self.options.grid or 4, rounds=1)
        plan = replace(plan, fewest_patches=_TRIAL_PATCHES)
        extractor = plan.learn(panel.some(), self.options.seed, panel.threads)
        return weigh_blocks(panel, extractor, _TRIAL_ENTRIES)

    def grown(
        self, usual: PixelFormat, symmetry: str, tried: PixelFormat, last: Verdict
    ) -> PixelFormat:
        """Double the size for as long as that clearly pays, or no size has shown anything at all.

        `last` is the verdict on the size `tried`, which is at most the `usual` one. A flaw of a few
        pixels may be lost in every smaller size, so trials at chance are no reason to stop.
        """
        native = usual.resized(*(usual.frame or self.data.images.native_size))
        largest, gain = (
            min(side_of(native), MAX_SIZE),
            presets.PRESETS[self.options.preset].growth_gain,
        )
        guessing, best, pays = self.first.judge.guessing, usual, gain < 1
        while largest > _LEAST_GROWTH * max(side_of(tried), side_of(usual)):
            blind = not last.shows_more_than(guessing)
            if not (blind or (pays and last.loss > presets.EASY_LOSS)):
                break
            tried = at_most(native, min(2 * side_of(tried), MAX_SIZE), symmetry == "right-angles")
            verdict = self.run(self.panel(tried), symmetry).verdict
            if pays := verdict.shows_more_than(guessing) and verdict.beats(
                last, 0 if blind else gain
            ):
                best, last = max(best, tried, key=side_of), verdict
        return best


def _settings(
    data: TrainingSet, native: PixelFormat, options: Options
) -> tuple[PixelFormat, str, int]:
    """Choose the size, the symmetry and the grid."""
    size, grid = first_size(native, options), options.grid or 4
    trials = _Trials(data, options, panel_of(data, _TRIAL_IMAGES, size))
    if len(trials.first.judge.folds) < 2:
        return size, options.symmetry or "none", grid
    fewest_atoms = min(options.atoms or 8, options.start_atoms or 8)
    symmetries = [name for name, members in SYMMETRIES.items() if members <= fewest_atoms]
    aspect = max(size.height, size.width) / min(size.height, size.width)
    square = aspect <= (_LONGEST_TURNED if options.size is None else 1)
    symmetries = [options.symmetry] if options.symmetry else symmetries[: 2 + square]
    with progress.task("Choosing settings", 3) as advance:
        small = trials.panel(at_most(size, _TRIAL_SIDE, "right-angles" in symmetries))
        symmetry, best = choose_symmetry(small, symmetries, trials.run)
        square = symmetry == "right-angles"
        size = first_size(native, options, square)
        advance(1)
        if not size.crop and (frame := common_frame(data.images.source)):
            framed = first_size(replace(native.resized(*frame), frame=frame), options, square)
            panel = trials.panel(at_most(framed, _TRIAL_SIDE, square))
            tried = trials.run(panel, symmetry)
            if tried.verdict.beats(best.verdict, presets.OWN_SIZE_GAIN):
                size, small, best = framed, panel, tried
        advance(1)
        if options.grid is None and best.share("cells") > presets.FINE_GRID_SHARE:
            finer = trials.run(small, symmetry, _FINE_GRID)
            # A set much larger than the panel has the images to fill more cells, and so wins a tie.
            large = data.split.learning.sum() > presets.SETTLED_RATIO * len(small.pixels)
            if finer.verdict.beats(best.verdict) or (
                large and not best.verdict.beats(finer.verdict)
            ):
                grid = _FINE_GRID
        if options.size is None:
            size = trials.grown(size, symmetry, small.size, best.verdict)
    return size, symmetry, grid


def search(data: TrainingSet, options: Options) -> tuple[PixelFormat, Recipe]:
    """Settle every choice that the options leave open, from the learning images."""
    native = data.images.pixel_format.resized(*data.images.native_size)
    native = native.as_grey() if data.images.all_grey else native
    if options.preset == "paper":
        regression = isinstance(data.targets, RegressionTargets)
        size, recipe = first_size(native, options), paper_recipe(options, regression)
    else:
        size, symmetry, grid = _settings(data, native, options)
        recipe = preset_recipe(options, size, symmetry, grid, data.targets)
    progress.note(f"Working at {size}, with symmetry: {recipe.dictionary.symmetry}.")
    if size.frame:
        progress.warn(
            "The images' own shape or size tells the labels apart, so this model uses it. "
            "Give it images at their own size, never resized or cropped."
        )
    return size, recipe
