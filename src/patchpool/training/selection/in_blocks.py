"""Selecting in blocks, which is the one route of `fast`, `auto` and `accurate`, with any caps."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.features.extractor import Extractor
from patchpool.training import presets
from patchpool.training.head.losses import best_curvature
from patchpool.training.loading import TrainingSet
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.blocks import Weighing, first_weights, weigh_blocks
from patchpool.training.selection.choice import Choice, history_point
from patchpool.training.selection.grafting import Schedule
from patchpool.training.selection.head_plan import HeadPlan
from patchpool.training.selection.one_by_one import graft_features, graft_orbits
from patchpool.training.selection.ridge import among
from patchpool.training.selection.trial import Trial

_FEWEST_ATOMS = 32


def select_blocks(
    data: TrainingSet, extractor: Extractor, recipe: Recipe, schedule: Schedule
) -> Choice:
    """Weigh the blocks, drop what does not earn its cost, and graft if a cap is still passed."""
    preset, problem = recipe.preset, recipe.problem(data)
    assert preset is not None
    trial, count = Trial.on(data, preset.panel_images), int(data.split.learning.sum())
    panel = trial.panel()
    judges = len(trial.rows) >= presets.FEWEST_TO_JUDGE and bool(trial.folds)
    # A larger set can use blocks that the panel finds faint.
    least_share, start = presets.LEAST_SHARE * len(trial.rows) / count, extractor.atoms

    def weighed(extractor: Extractor, atoms: int) -> Weighing:
        if extractor.atoms > atoms:
            extractor = graft_orbits(data, extractor, recipe, schedule, atoms)
        entries = preset.entries * atoms // min(start, schedule.atoms)
        weighing = weigh_blocks(trial, panel, extractor, min(entries, preset.entries))
        weighing = weighing.keeping(_strong_blocks(weighing, least_share, preset.features))
        within_cap = _strong_blocks(weighing, 0, schedule.features)
        enough = weighing.weights[within_cap].sum() >= presets.WHOLE_BLOCKS_SHARE
        capped = weighing.keeping(within_cap)
        return capped if enough and len(capped.features) <= schedule.features else weighing

    with progress.task("Selecting blocks", 3) as advance:
        steps = [weighed(extractor, schedule.atoms)]
        advance(1)
        steps += _cheaper_models(steps[0], weighed) if judges else []
        advance(1)
        plan, room = HeadPlan.of(steps[-1]), schedule.features - len(steps[-1].features)
        if judges and room >= presets.FEWEST_TO_JUDGE:
            plan = plan.with_prototypes(min(room, preset.prototypes), preset.prototype_axes)
        prior = plan.prior(plan.steadying(panel) if room >= 0 and trial.folds else ())

    penalty = recipe.penalty
    if recipe.tuned:
        penalty = plan.ridge / count * best_curvature(problem.loss, problem.outputs)
    extractor, features = steps[-1].extractor.pruned(steps[-1].features)
    layout = tuple(dict.fromkeys((block.kind, block.regions) for block in steps[-1].blocks))
    if room < 0:
        schedule, offered = replace(schedule, penalty=penalty), (features, prior.prior_scales)
        return replace(
            graft_features(data, extractor, recipe, schedule, None, offered), layout=layout
        )
    history = tuple(
        history_point(step.extractor, step.features, step.verdict.accuracy if judges else None)
        for step in steps
    )
    # The evidence's ridge holds for a classifier on not many more images than the panel's.
    smoothed = problem.loss in ("softmax", "logistic")
    settled = smoothed and count < presets.SETTLED_RATIO * len(trial.rows)
    return Choice(
        extractor,
        features,
        problem.blank_head(penalty),
        pooled=plan.pooled() if len(trial.rows) == len(data.images) else None,
        prior=prior,
        prototypes=plan.prototypes,
        layout=layout,
        history=history,
        settled=settled,
        grafted=start > schedule.atoms,
        factors_without=_reweighing(steps[-1], recipe),
    )


def _reweighing(weighing: Weighing, recipe: Recipe) -> Callable[[np.ndarray], np.ndarray]:
    """Make a function that weighs the blocks again, without a fold, and gives their changes."""
    grams, prior = [block.gram for block in weighing.blocks], first_weights(weighing.blocks)
    trial, before, ridge = weighing.trial, weighing.weights, weighing.ridge

    def factors_without(fold: np.ndarray) -> np.ndarray:
        kept = np.flatnonzero(~fold[trial.rows])
        weights, own_ridge = Trial(trial.data, trial.rows[kept]).weigh(among(grams, kept), prior)
        # A larger prior scale for every feature is the same as a smaller penalty.
        penalty_ratio = ridge / own_ridge * len(kept) / len(trial.rows) if recipe.tuned else 1
        changes = np.r_[weights / before.clip(1e-20), 1]  # The prototypes' weight is fixed.
        return np.sqrt(changes * penalty_ratio).clip(1e-4, 1e4)

    return factors_without


def _strong_blocks(weighing: Weighing, least_share: float, most_features: int) -> np.ndarray:
    """Mark the blocks with most weight for their size, as far as there is room."""
    sizes = np.array([len(block.features) for block in weighing.blocks])
    kept = np.zeros(len(sizes), bool)
    for index in np.argsort(-weighing.weights / np.sqrt(sizes), kind="stable"):
        fits = sizes[kept].sum() + sizes[index] <= most_features or not kept.any()
        kept[index] = fits and weighing.weights[index] >= least_share
    return kept


def _cheaper_models(
    first: Weighing, weighed: Callable[[Extractor, int], Weighing]
) -> list[Weighing]:
    """Drop the finest level, or else half the atoms, for as long as `first` is still matched."""

    def savings(last: Weighing) -> Iterator[Weighing]:
        levels = np.array([block.level for block in last.blocks])
        if np.ptp(levels):
            yield last.keeping(levels > levels.min())
        used = last.extractor.pruned(last.features)[0]
        # This takes another encoding, and only an easy set passes.
        if last.verdict.loss < presets.EASY_LOSS and used.atoms >= 2 * _FEWEST_ATOMS:
            yield weighed(used, used.atoms // 2)

    steps = [first]
    while True:
        for cheaper in savings(steps[-1]):
            if not first.trial.excess(cheaper.verdict, first.verdict, presets.SAVING_TOLERANCE):
                steps.append(cheaper)
                break
        else:
            return steps[1:]
