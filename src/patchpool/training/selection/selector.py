"""The selection stage: from atoms to chosen features, a penalty and a first head."""

from dataclasses import dataclass

import numpy as np

from patchpool.errors import DataError
from patchpool.features.extractor import Extractor
from patchpool.model.head import Head
from patchpool.shards import Shards
from patchpool.training.head.design_matrix import DesignMatrix
from patchpool.training.head.fitter import HeadFitter
from patchpool.training.head.penalty_search import Trial, search_penalty
from patchpool.training.loading import TrainingSet
from patchpool.training.search.layouts import lay_out
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.choice import Choice
from patchpool.training.selection.in_blocks import select_blocks
from patchpool.training.selection.one_by_one import graft_features

_ENOUGH_VALIDATION_IMAGES = 1500
_MOST_VALIDATION_IMAGES = 4000
_PENALTY_RANGE = 100


@dataclass(frozen=True, eq=False)
class Selection:
    """A choice of features, a `fitter` of heads on them, and a rough `head` to start from.

    `trial` holds out-of-fold scores, if the recipe validates.
    """

    choice: Choice
    fitter: HeadFitter
    head: Head
    trial: Trial | None


def select(
    data: TrainingSet, extractor: Extractor, recipe: Recipe, seed: int, cells: Shards | None = None
) -> Selection:
    """Follow a recipe on the learning images. Any `cells` are the extractor's, already stored."""
    if recipe.schedule is None:
        head = recipe.problem(data).within(data.split.learning).blank_head(recipe.penalty)
        choice = Choice(
            extractor, lay_out(recipe.layout, extractor), head, cells, layout=recipe.layout
        )
    elif recipe.preset is None:
        choice = graft_features(data, extractor, recipe, recipe.schedule, cells)
    else:
        choice = select_blocks(data, extractor, recipe, recipe.schedule, seed)
    return validate(data, choice, recipe)


def validate(data: TrainingSet, choice: Choice, recipe: Recipe) -> Selection:
    """Store the design matrix and, if the recipe asks, score heads on validation folds."""
    if not len(choice.features):
        raise DataError("Nothing in the images tells the labels apart")
    images, extractor = data.images, choice.extractor
    if choice.cells is None:
        design = DesignMatrix(
            images, images.features(extractor, choice.features, choice.prototypes)
        )
    else:
        design = DesignMatrix.from_cells(images, choice.cells, extractor.plan(choice.features))
    problem = recipe.problem(data).within(data.split.learning)
    fitter = HeadFitter.on(design, problem, prior=choice.prior)
    searched = recipe.tuned and not choice.settled
    if data.split.crossed and not searched:  # Cross-validation will give the scores to calibrate.
        return Selection(choice, fitter, choice.head, None)
    folds = data.split.folds() if recipe.tuned else []
    if recipe.preset is not None:
        folds = data.split.folds(_MOST_VALIDATION_IMAGES)
        covered = np.cumsum([0] + [np.count_nonzero(fold) for fold in folds])
        folds = folds[: np.searchsorted(covered, _ENOUGH_VALIDATION_IMAGES)]
    if not folds:
        return Selection(choice, fitter, choice.head, None)
    # Regression targets may be free of noise, and then want almost no penalty.
    first, below = choice.head.penalty, _PENALTY_RANGE ** (2 if recipe.loss == "squared" else 1)
    limits = (first / below, first * _PENALTY_RANGE) if searched else (first, first)
    trial = search_penalty(fitter, problem, data.targets, folds, choice.head, limits)
    return Selection(choice, fitter, trial.heads[0], trial)
