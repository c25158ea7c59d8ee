"""Scoring every image with a head that has not seen it, its copies or its group."""

from dataclasses import dataclass, replace

import numpy as np

from patchpool import progress
from patchpool.features.extractor import Extractor
from patchpool.threads import run_in_threads
from patchpool.training.class_balance import rare_classes
from patchpool.training.head.fitter import FINAL_STEPS, ROUGH, HeadFitter
from patchpool.training.loading import TrainingSet
from patchpool.training.options import Options
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.selector import Selection, select
from patchpool.training.splits import FOLDS
from patchpool.training.targets import ClassTargets

_ROUGH_STEPS = 24
_VERY_SMALL_SET = 400  # Images. Leaving out a fifth of so few would cost a point or two.
_REGRESSION_RUNS = 50  # A set may be sorted by its target, and a long run is then a gap in it.


@dataclass(frozen=True, eq=False)
class Scored:
    """Scores (images, outputs) of the images at `rows`, from heads that had not seen them.

    If there was a head for each of several folds, `folds` has each image's.
    """

    rows: np.ndarray
    scores: np.ndarray
    folds: np.ndarray | None = None

    @classmethod
    def of_folds(cls, folds: list[np.ndarray], scores: list[np.ndarray]) -> "Scored":
        """Join the scores of masks of the images, in the images' order."""
        numbers, rows = np.nonzero(folds)
        order = rows.argsort()
        return cls(rows[order], np.concatenate(scores)[order], numbers[order])


def _fold_scores(
    data: TrainingSet, selection: Selection, recipe: Recipe, fold: np.ndarray, steps: int
) -> np.ndarray:
    fitter, penalty, prior = selection.fitter, selection.head.penalty, selection.fitter.prior
    if selection.choice.emphasis_without is not None:
        prior = replace(prior, emphasis=selection.choice.emphasis_without(fold))
    problem = recipe.problem(data).within(data.split.learning & ~fold)
    # A fitter of its own: a rough fit leaves the scores of its landmarks near zero.
    apart = HeadFitter.on(fitter.design, problem, fitter.norm, prior)
    head = apart.fit(problem, penalty, problem.blank_head(penalty), steps, ROUGH)
    return fitter.design.scores(head)[fold]


def refit_heads(
    data: TrainingSet,
    selection: Selection,
    recipe: Recipe,
    *schemes: list[np.ndarray],
    steps: int = _ROUGH_STEPS,
) -> list[Scored]:
    """Score each scheme's folds on the features already chosen, refitting all else."""
    every = [fold for folds in schemes for fold in folds]

    def score(fold: np.ndarray) -> np.ndarray:
        scores = _fold_scores(data, selection, recipe, fold, steps)
        advance(1)
        return scores

    with progress.task("Cross-validating", len(every)) as advance:
        scores = iter(run_in_threads(score, every, data.images.executor.passes_at_once))
    return [Scored.of_folds(folds, [next(scores) for _ in folds]) for folds in schemes if folds]


def cross_validate(
    data: TrainingSet, extractor: Extractor, selection: Selection, recipe: Recipe, options: Options
) -> list[Scored]:
    """Score folds drawn at random, and then folds that are runs of neighbouring files.

    Grafting fits its features to the labels, so a run that may graft selects again in every fold.
    That is too slow to do twice. The list is empty if the split is not `crossed`, or if no image
    can be held out.
    """
    if not data.split.crossed:
        return []
    strata, rng = data.targets.strata, np.random.default_rng(options.seed)
    twice = len(strata) <= _VERY_SMALL_SET and not options.may_graft
    at_random = data.split.cross_folds(strata, FOLDS * (1 + twice), len(strata), rng)
    if not at_random:
        return []
    # A few steps settle which class wins. An offset or a threshold needs the scores' size too.
    exact = options.recall is not None or rare_classes(np.bincount(strata)).any()
    steps = FINAL_STEPS if exact else _ROUGH_STEPS
    if options.may_graft:
        scores = []
        for fold in at_random:
            own = replace(data, split=data.split.holding_out(fold))
            again = select(own, extractor, recipe, options.seed)
            scores.append(_fold_scores(own, again, recipe, fold, steps))
        return [Scored.of_folds(at_random, scores)]
    runs = FOLDS if isinstance(data.targets, ClassTargets) else _REGRESSION_RUNS
    by_runs = data.split.cross_folds(strata, FOLDS, runs, rng)
    return refit_heads(data, selection, recipe, at_random, by_runs, steps=steps)
