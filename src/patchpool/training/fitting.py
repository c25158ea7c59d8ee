"""The fitting stage: one head for the estimate, and one that learns from every image."""

from dataclasses import dataclass, replace

import numpy as np

from patchpool import progress
from patchpool.model.head import Head
from patchpool.training.head.design_matrix import DesignMatrix
from patchpool.training.head.fitter import FINAL_STEPS, FINE, ROUGH
from patchpool.training.head.penalty_search import scores_as_if_new
from patchpool.training.loading import TrainingSet
from patchpool.training.options import Options
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.selector import Selection
from patchpool.training.targets import Targets

_STEPS_PAST_SAMPLE = 8
_NEGLIGIBLE_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Heads:
    """The `estimating` head has not seen the held-out images, and gave them `held_out_scores`.

    `validation` is the out-of-fold scores of some learning images, with their targets.
    """

    estimating: Head
    final: Head
    held_out_scores: np.ndarray
    validation: tuple[np.ndarray, Targets] | None


def fit(
    data: TrainingSet, sample: TrainingSet, selection: Selection, recipe: Recipe, options: Options
) -> Heads:
    """Fit the heads to `data`, starting on the `sample` of it. The design matrix is used up."""
    held_out = np.flatnonzero(data.split.held_out)
    # A threshold holds only for the head that it was chosen on.
    refits, past_sample = len(held_out) > 0 and options.recall is None, data is not sample
    fitter, penalty, steps = selection.fitter, selection.head.penalty, FINAL_STEPS
    problem, choice, validation = recipe.problem(sample), selection.choice, None
    with progress.task("Fitting the head", 3) as advance:
        learning = problem.within(sample.split.learning)
        tolerance = ROUGH if refits or past_sample else FINE
        head = fitter.fit(learning, penalty, selection.head, steps, tolerance)
        if trial := selection.trial:
            validation = (
                scores_as_if_new(trial, fitter, learning),
                sample.targets.take(trial.images),
            )
        advance(1)
        if past_sample:
            fitter.design.shards.release()
            shards = data.images.features(
                *choice.extractor.pruned(choice.features), choice.prototypes
            )
            fitter = replace(fitter, design=DesignMatrix(data.images, shards))
            problem, steps = recipe.problem(data), _STEPS_PAST_SAMPLE
            head = fitter.fit(problem.within(data.split.learning), penalty, head, steps)
            # A few thousand more images barely move a head that so many have shaped.
            refits = refits and len(held_out) > _NEGLIGIBLE_SHARE * len(data.images)
        advance(1)
        scores = fitter.design.scores(head)[held_out]
        final = fitter.fit(problem, penalty, head, steps) if refits else head
    fitter.design.shards.release()
    if choice.prototypes is not None:
        head, final = map(choice.prototypes.fold_into, (head, final))
    return Heads(head, final, scores, validation)
