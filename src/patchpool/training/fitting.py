"""The fitting stage: one head for the estimate, and one that learns from every image."""

from dataclasses import dataclass, replace

import numpy as np

from patchpool import progress
from patchpool.model.head import Head
from patchpool.training.cross_validation import Scored, refit_heads
from patchpool.training.head.design_matrix import DesignMatrix
from patchpool.training.head.fitter import FINAL_STEPS, FINE, ROUGH
from patchpool.training.loading import TrainingSet
from patchpool.training.options import Options
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.selector import Selection
from patchpool.training.targets import Targets

_STEPS_PAST_SAMPLE = 8
_NEGLIGIBLE_SHARE = 0.01
_MOSTLY_LANDMARKS = 400  # In so small a set, a trial's scores are too small to calibrate.


@dataclass(frozen=True, eq=False)
class Heads:
    """The `estimating` head has not seen any `held_out` images, which it scored.

    `validation` is the out-of-fold scores of some learning images, with their targets.
    """

    estimating: Head
    final: Head
    held_out: Scored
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
        if (trial := selection.trial) and not data.split.crossed:
            scored = Scored(trial.images, trial.scores)
            if np.count_nonzero(learning.weights) <= _MOSTLY_LANDMARKS:
                (scored,) = refit_heads(sample, selection, recipe, trial.folds)
            validation = scored.scores, sample.targets.take(scored.rows)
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
    return Heads(head, final, Scored(held_out, scores), validation)
