"""Selecting in blocks, which is the one route of `fast`, `auto` and `accurate`, with any caps."""

from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.features.extractor import Extractor
from patchpool.training import presets
from patchpool.training.head.fitter import Prior
from patchpool.training.head.losses import best_curvature
from patchpool.training.head.prototypes import PrototypeFeatures, choose_prototypes
from patchpool.training.head.steadiness import CHANGES, changed, steadied
from patchpool.training.loading import TrainingSet
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.blocks import Panel, Weighing, panel_of, weigh_blocks
from patchpool.training.selection.choice import Choice, history_point
from patchpool.training.selection.grafting import Schedule
from patchpool.training.selection.one_by_one import graft_features, graft_orbits

_FEWEST_ATOMS = 32


def select_blocks(
    data: TrainingSet, extractor: Extractor, recipe: Recipe, schedule: Schedule, seed: int
) -> Choice:
    """Weigh the blocks, drop what does not earn its cost, and graft if a cap is still passed."""
    preset = recipe.preset
    assert preset is not None
    panel, count = panel_of(data, preset.trial_images), int(data.split.learning.sum())
    # A larger set can use blocks that the panel finds faint.
    least_share = presets.LEAST_SHARE * len(panel.pixels) / count

    def weighed(extractor: Extractor, atoms: int, entries: int) -> Weighing:
        if extractor.orbit_sizes.sum() > atoms:
            extractor = graft_orbits(data, extractor, recipe, schedule, atoms)
        return _strong_blocks(weigh_blocks(panel, extractor, entries), least_share, preset.features)

    with progress.task("Selecting blocks", 3) as advance:
        steps, entries = [weighed(extractor, schedule.atoms, preset.entries)], preset.entries
        advance(1)
        while len(panel.pixels) >= presets.FEWEST_TO_JUDGE and panel.judge.folds:
            cheaper, atoms = _without_finest_level(steps[-1]), _atoms(steps[-1]) // 2
            if (
                not _as_good(cheaper, steps[0])
                and steps[-1].verdict.loss < presets.EASY_LOSS
                and atoms >= _FEWEST_ATOMS
            ):
                kept, entries = steps[-1].extractor.pruned(steps[-1].features)[0], entries // 2
                cheaper = weighed(kept, atoms, entries)
            if cheaper is None or not _as_good(cheaper, steps[0]):
                break
            steps.append(cheaper)
        advance(1)
        best = steps[-1]
        room = min(schedule.features - len(best.features), preset.prototypes)
        prototypes, prior = _prototypes_and_prior(panel, best, room, seed)

    size = len(best.features) + (len(prototypes.whitening) if prototypes else 0)
    # Emphasis gets a mean square of one, so that λ means what it does without it.
    assert prior.emphasis is not None
    gain = np.sqrt(size / np.square(prior.emphasis).sum())
    prior, problem = replace(prior, emphasis=prior.emphasis * gain), recipe.problem(data)
    penalty = best.ridge * gain**2 / count * best_curvature(problem.loss, problem.outputs)
    penalty = float(penalty) if recipe.tuned else recipe.penalty
    extractor, features = best.extractor.pruned(best.features)
    history = tuple(
        history_point(
            step.extractor, step.features, step.verdict.accuracy if panel.judge.folds else None
        )
        for step in steps
    )
    layout = tuple(dict.fromkeys((block.kind, block.regions) for block in best.blocks))
    if room >= 0:
        head = problem.within(data.split.learning).blank_head(penalty)
        # The evidence's ridge holds for a classifier on about the panel's images.
        settled = problem.loss == "softmax" and count < 2.5 * len(panel.pixels)
        return Choice(extractor, features, head, None, prior, prototypes, layout, history, settled)
    schedule = replace(schedule, penalty=penalty)
    thinned = graft_features(data, extractor, recipe, schedule, offered=(features, prior.emphasis))
    return replace(thinned, layout=layout)


def _atoms(weighing: Weighing) -> int:
    return history_point(weighing.extractor, weighing.features, None)["atoms"]


def _as_good(cheaper: Weighing | None, first: Weighing) -> bool:
    return cheaper is not None and cheaper.verdict.matches(first.verdict, presets.SAVING_TOLERANCE)


def _strong_blocks(weighing: Weighing, least_share: float, most_features: int) -> Weighing:
    """Keep the blocks with most weight for their size, as far as there is room."""
    sizes = np.array([len(block.features) for block in weighing.blocks])
    kept = np.zeros(len(sizes), bool)
    for index in np.argsort(-weighing.weights / np.sqrt(sizes), kind="stable"):
        fits = sizes[kept].sum() + sizes[index] <= most_features or not kept.any()
        kept[index] = fits and weighing.weights[index] >= least_share
    return weighing.keeping(kept)


def _without_finest_level(weighing: Weighing) -> Weighing | None:
    """Drop the banks that cost most, unless they are all that there is."""
    levels = np.array([block.level for block in weighing.blocks])
    return weighing.keeping(levels > levels.min()) if np.ptp(levels) else None


def _prototypes_and_prior(
    panel: Panel, best: Weighing, room: int, seed: int
) -> tuple[PrototypeFeatures | None, Prior]:
    """Add prototypes if they help and there is `room`, and steadiness against harmless changes."""
    judge, count = panel.judge, len(panel.pixels)
    values, emphasis, gram, prototypes = best.values(), best.emphasis, best.gram, None
    if room < 0 or not judge.folds:
        return None, Prior(emphasis)
    verdict, (scale, shift) = best.verdict, best.affine
    gains = (scale * emphasis).astype(np.float32)
    offsets = (shift * emphasis).astype(np.float32)
    if min(room, count) >= presets.FEWEST_TO_JUDGE:
        units, answers = choose_prototypes(values, emphasis, best.affine, room)
        means, spread = answers.mean(axis=1), answers.std(axis=1)
        gain = np.float32(np.sqrt(presets.PROTOTYPE_WEIGHT / (spread @ spread + 1e-6)))
        answers = (answers - means[:, None]) * gain
        tried = judge.verdict(richer := gram + answers.T @ answers, best.ridge)
        if tried.error < verdict.error:
            prototypes, gram, verdict, values = units, richer, tried, np.vstack([values, answers])
            emphasis = np.r_[emphasis, gain * np.sqrt(spread**2 + 1e-5)]
            gains, offsets = np.r_[gains, np.full(len(means), gain)], np.r_[offsets, -gain * means]

    kept = []
    for turn, change in enumerate(CHANGES):
        rows = (turn + np.arange(presets.STEADY_IMAGES) * count // presets.STEADY_IMAGES) % count
        pooled = panel.encode(
            best.extractor, best.features, changed(panel.pixels[rows], panel.size, change, seed)
        )
        pooled = np.vstack([pooled, prototypes(pooled)]) if prototypes else pooled
        differences = pooled * gains[:, None] + offsets[:, None] - values[:, rows]
        differences *= np.float32(np.sqrt(presets.STEADINESS / len(rows)))
        tried = judge.verdict(steadied(gram, values, differences, best.ridge / count), best.ridge)
        if tried.matches(verdict, presets.STEADINESS_TOLERANCE):
            kept.append(differences / gains[:, None].clip(1e-20))
    return prototypes, Prior(emphasis, np.hstack(kept) if kept else None)
