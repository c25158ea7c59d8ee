"""Selecting single features by grafting: the paper's whole method, and how caps are met."""

from dataclasses import replace

import numpy as np

from patchpool import progress
from patchpool.features.bank import TriangleBank
from patchpool.features.extractor import NO_FEATURES, Extractor, Features
from patchpool.shards import Shards
from patchpool.training.head.fitter import Prior
from patchpool.training.loading import TrainingSet
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.candidates import Candidates
from patchpool.training.selection.choice import Choice, history_point
from patchpool.training.selection.grafting import Schedule, graft

_ORBIT_IMAGES = 4000
# The mean distance to so few is nothing like that to the dictionary, so the features that were
# chosen may now see nothing. If there is no room for others, they are all chosen again.
_FEW_ATOMS = 8


def graft_features(
    data: TrainingSet,
    extractor: Extractor,
    recipe: Recipe,
    schedule: Schedule,
    cells: Shards | None = None,
    offered: tuple[Features, np.ndarray | None] | None = None,
) -> Choice:
    """Graft from nothing up to the caps, among every region or the `offered` features.

    Those come with their prior scales. Held-out images only fill the history.
    """
    problem, watched = recipe.problem(data), data.split.held_out
    cells = cells or data.images.cells(extractor)
    features, head, history = NO_FEATURES, problem.blank_head(schedule.penalty), []
    with progress.task("Selecting features", schedule.work(schedule.features)) as advance:
        while True:
            among, prior_scales = offered or (extractor.every_region(), None)
            sizes = extractor.orbit_sizes
            for stage in graft(
                Candidates(extractor, cells, among, problem, prior_scales), schedule, features, head
            ):
                advance(schedule.work(len(stage.features)) - schedule.work(len(features)))
                features, head, accuracy = stage.features, stage.head, None
                if watched.any():
                    accuracy = data.targets.take(watched).accuracy(
                        stage.design.scores(head)[watched]
                    )
                history.append(history_point(extractor, features, accuracy))
                if schedule.atoms < min(stage.atoms + sizes.min(), sizes.sum()):
                    break
            # The triangle code depends on the whole dictionary, so what is kept is encoded again.
            if not (len(features) and isinstance(extractor.banks[0], TriangleBank)):
                break
            kept, renumbered = extractor.pruned(features)
            if len(kept.orbit_sizes) == len(sizes):
                break
            extractor, features, cells = kept, renumbered, data.images.cells(kept)
            if kept.atoms <= _FEW_ATOMS and len(features) >= schedule.features:
                features, head = NO_FEATURES, problem.blank_head(schedule.penalty)
    prior = Prior(head.prior_scales)
    return Choice(
        extractor, features, head, cells, prior=prior, history=tuple(history), grafted=True
    )


def graft_orbits(
    data: TrainingSet, extractor: Extractor, recipe: Recipe, schedule: Schedule, atoms: int
) -> Extractor:
    """Keep the orbits, of at most `atoms` filters, that grafting with decay reaches first."""
    sample, extractor = (
        data.sample(_ORBIT_IMAGES, announce=False),
        replace(extractor, covariances=()),
    )
    problem, used = recipe.problem(sample), None
    offered, cells = extractor.every_region(), sample.images.cells(extractor)
    schedule = replace(schedule, atoms=atoms, features=8 * atoms, least_batch=atoms // 8 + 1)
    for stage in graft(Candidates(extractor, cells, offered, problem), schedule):
        used = extractor.used_orbits(stage.features)
        if stage.atoms + extractor.orbit_sizes.min() > atoms:
            break
    cells.release()
    return extractor.keeping(np.cumsum(extractor.orbit_sizes) <= atoms if used is None else used)
