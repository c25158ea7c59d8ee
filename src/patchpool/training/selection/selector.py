"""The selection stage: from atoms to chosen features, a penalty and a first head."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from patchpool.errors import DataError
from patchpool.features.extractor import Extractor
from patchpool.model.head import Head
from patchpool.shards import Shards
from patchpool.threads import run_in_threads
from patchpool.training.head.design_matrix import DesignMatrix, Problem
from patchpool.training.head.dual import MOST_IMAGES, DualFitter
from patchpool.training.head.fitter import FINAL_STEPS, ROUGH, HeadFitter
from patchpool.training.head.penalty_search import search_penalty
from patchpool.training.head.primal import PrimalFitter
from patchpool.training.loading import TrainingSet
from patchpool.training.search.recipes import Recipe, lay_out
from patchpool.training.selection.choice import Choice
from patchpool.training.selection.in_blocks import select_blocks
from patchpool.training.selection.one_by_one import graft_features
from patchpool.training.splits import FOLDS

_ENOUGH_TUNING_IMAGES, _LARGEST_TUNING_FOLD = 1500, 4000
_PENALTY_RANGE = 100
_STEPS_PAST_SAMPLE = 8


@dataclass(frozen=True, eq=False)
class Selection:
    """Features chosen from a `dictionary` on the learning images of `data`, by a `recipe`.

    The `fitter` holds their values, and `head` is where a fit of at most `steps` steps starts.
    """

    data: TrainingSet
    dictionary: Extractor
    recipe: Recipe
    choice: Choice
    fitter: HeadFitter
    head: Head
    steps: int = FINAL_STEPS

    @cached_property
    def problem(self) -> Problem:
        """What the head is to fit, on the learning images."""
        return self.recipe.problem(self.data)

    def fit(self, problem: Problem, tolerance: float) -> Head:
        """Fit a head on the stored features."""
        return self.fitter.fit(problem, self.head.penalty, self.head, self.steps, tolerance)

    def finished(self, head: Head) -> Head:
        """Turn a head on the stored features into one that a model can hold."""
        return self.choice.prototypes.fold_into(head) if self.choice.prototypes else head

    def release(self) -> None:
        """Let the stored features go."""
        self.fitter.design.shards.release()

    def _without(self, fold: np.ndarray) -> TrainingSet:
        return replace(self.data, split=self.data.split.holding_out(fold))

    def regrafted(self, fold: np.ndarray) -> "Selection":
        """Select again without a fold. Grafting fits the features themselves to the labels."""
        return select(self._without(fold), self.dictionary, self.recipe)

    def reweighed(self, folds: list[np.ndarray]) -> list["Selection"]:
        """Keep the features, and take back what each fold's labels did for their weights."""
        each, factors = [replace(self, data=self._without(fold)) for fold in folds], None
        if folds and self.choice.factors_without is not None:
            threads = self.data.images.executor.threads
            factors = np.array(run_in_threads(self.choice.factors_without, folds, threads))
        fitters = self.fitter.reweighed([own.problem for own in each], factors)
        return [
            replace(own, fitter=fitter, head=own.problem.blank_head(self.head.penalty))
            for own, fitter in zip(each, fitters, strict=True)
        ]

    def without_reweighing(self) -> "Selection":
        """Let go of the blocks' Gram matrices, which only `reweighed` needs."""
        return replace(self, choice=replace(self.choice, factors_without=None))

    def extended(self, data: TrainingSet) -> "Selection":
        """Go on from a sample to the whole set, which then needs only a few steps."""
        if data is self.data:
            return self
        head, choice = self.fit(self.problem, ROUGH), self.choice
        self.release()
        shards = data.images.features(*choice.extractor.pruned(choice.features), choice.prototypes)
        design, problem = DesignMatrix(data.images, shards), self.recipe.problem(data)
        fitter = PrimalFitter.on(design, problem, self.fitter.norm, self.fitter.prior)
        return replace(self, data=data, fitter=fitter, head=head, steps=_STEPS_PAST_SAMPLE)


def select(
    data: TrainingSet, extractor: Extractor, recipe: Recipe, cells: Shards | None = None
) -> Selection:
    """Follow a recipe on the learning images. Any `cells` are the extractor's, already stored."""
    if recipe.schedule is None:
        head = recipe.problem(data).blank_head(recipe.penalty)
        features = lay_out(recipe.layout, extractor)
        choice = Choice(extractor, features, head, cells, layout=recipe.layout)
    elif recipe.preset is None:
        choice = graft_features(data, extractor, recipe, recipe.schedule, cells)
    else:
        choice = select_blocks(data, extractor, recipe, recipe.schedule)
    return replace(prepare(data, choice, recipe), dictionary=extractor)


def tuning_folds(data: TrainingSet) -> list[np.ndarray]:
    """Draw folds of the learning images: all five, or in a large set as few as will do."""
    count = np.count_nonzero(data.split.learning)
    share = min(1 / FOLDS, _LARGEST_TUNING_FOLD / count)
    return data.split.folds(
        min(-int(-_ENOUGH_TUNING_IMAGES // (share * count)), FOLDS), share=share
    )


def prepare(data: TrainingSet, choice: Choice, recipe: Recipe) -> Selection:
    """Store the design matrix and, if the recipe asks, search for the penalty."""
    if not len(choice.features):
        raise DataError("Nothing in the images tells the labels apart")
    images, extractor, head = data.images, choice.extractor, choice.head
    if choice.pooled is not None:
        design = DesignMatrix.from_pooled(images, choice.pooled)
        choice = replace(choice, pooled=None)  # To free its memory.
    elif choice.cells is None:
        shards = images.features(extractor, choice.features, choice.prototypes)
        design = DesignMatrix(images, shards)
    else:
        design = DesignMatrix.from_cells(images, choice.cells, extractor.plan(choice.features))
    problem = recipe.problem(data)
    small = recipe.preset and len(images) <= min(MOST_IMAGES, len(choice.features))
    fitter = (DualFitter if small else PrimalFitter).on(design, problem, prior=choice.prior)
    folds = tuning_folds(data) if recipe.preset else data.split.folds()
    if recipe.tuned and not choice.settled and folds:
        # Regression targets may be free of noise, and then want almost no penalty.
        below = _PENALTY_RANGE ** (2 if recipe.loss == "squared" else 1)
        limits = head.penalty / below, head.penalty * _PENALTY_RANGE
        head = search_penalty(fitter, problem, data.targets, folds, head, limits)
    return Selection(data, extractor, recipe, choice, fitter, head)
