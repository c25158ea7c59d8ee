"""The selection stage: from atoms to chosen features, a penalty and a first head."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.errors import DataError
from patchpool.features.bank import TriangleBank
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import rectangles
from patchpool.model.head import Head
from patchpool.shards import Shards
from patchpool.training.calibration import calibrate
from patchpool.training.head.design_matrix import DesignMatrix, Problem
from patchpool.training.head.fitter import HeadFitter
from patchpool.training.head.penalty_search import Trial, search_penalty
from patchpool.training.loading import TrainingSet
from patchpool.training.search.layouts import lay_out
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.candidates import Candidates
from patchpool.training.selection.grafting import Schedule, graft
from patchpool.training.targets import ClassTargets

_ENOUGH_VALIDATION_IMAGES = 1500
_MOST_VALIDATION_IMAGES = 4000
_PENALTY_RANGE = 100
_PATIENCE = 4  # Rounds with no gain, when grafting starts from nothing.


@dataclass(frozen=True, eq=False)
class Selection:
    """Features, a `fitter` of heads on them, and a rough `head` to start from.

    `trial` holds out-of-fold scores, if the recipe validates. `history` has a point for each round.
    """

    extractor: Extractor
    features: Features
    fitter: HeadFitter
    head: Head
    trial: Trial | None = None
    history: tuple[dict[str, Any], ...] = ()


def selection_of(
    problem: Problem, extractor: Extractor, features: Features, head: Head, cells: Shards | None
) -> Selection:
    """Store the design matrix of `features`, from `cells` if there are any."""
    if not len(features):
        raise DataError("Nothing in the images tells the labels apart")
    images = problem.images
    if cells is None:
        design = DesignMatrix(images, images.features(extractor, features))
    else:
        design = DesignMatrix.from_cells(images, cells, extractor.plan(features))
    return Selection(extractor, features, HeadFitter.on(design, problem), head)


def select(
    data: TrainingSet, extractor: Extractor, recipe: Recipe, cells: Shards | None = None
) -> Selection:
    """Follow a recipe on the learning images. Any `cells` are the extractor's, already stored."""
    run, start = _Run(data, recipe), lay_out(recipe.layout, extractor)
    if cells is None and (recipe.schedule or recipe.dictionary.code is TriangleBank):
        cells = data.images.cells(extractor)
    head, loss, trial, history = run.problem.blank_head(recipe.penalty), np.inf, None, []
    if recipe.schedule is None or (len(start) and run.folds):
        selection = selection_of(run.problem, extractor, start, head, cells)
        if run.folds:
            trial = run.tune(selection, run.folds)
            point, loss = run.judge(extractor, start, trial.scores[: len(run.watched)])
            head, history = trial.heads[0], [point]
        if recipe.schedule is not None:
            selection.fitter.design.shards.release()
    if recipe.schedule is not None and cells is not None:
        schedule = replace(recipe.schedule, penalty=head.penalty)
        selection = run.graft(extractor, cells, start, head, schedule, loss)
        head, history = selection.head, [*history, *selection.history]
        # Only the first fold played no part in choosing the new features.
        if len(selection.features) > len(start) and run.validates:
            trial = run.tune(selection, run.folds[:1])
            head = trial.heads[0]
    return replace(selection, head=head, trial=trial, history=tuple(history))


class _Run:
    """A recipe's problem and validation folds, on one training set."""

    def __init__(self, data: TrainingSet, recipe: Recipe) -> None:
        self._recipe, self._targets, split = recipe, data.targets, data.split
        self.problem = recipe.problem(data).within(split.learning)
        self.folds = split.folds() if recipe.tuned else []
        if recipe.stops_early:
            folds = split.folds(_MOST_VALIDATION_IMAGES)
            covered = np.cumsum([0] + [np.count_nonzero(fold) for fold in folds])
            self.folds = folds[: np.searchsorted(covered, _ENOUGH_VALIDATION_IMAGES)]
        self.validates = recipe.stops_early and bool(self.folds)
        # Held-out images may be watched for the history, but never decide anything.
        self.watched = np.flatnonzero(self.folds[0] if self.folds else split.held_out)

    def tune(self, selection: Selection, folds: list[np.ndarray]) -> Trial:
        # Regression targets may be free of noise, and then want almost no penalty.
        below = _PENALTY_RANGE ** (2 if self.problem.loss == "squared" else 1)
        first = self._recipe.penalty
        limits = (first / below, first * _PENALTY_RANGE) if self._recipe.tuned else (first, first)
        parts = selection.fitter, self.problem, self._targets
        return search_penalty(*parts, folds, selection.head, limits)

    def judge(
        self, extractor: Extractor, features: Features, scores: np.ndarray
    ) -> tuple[dict[str, Any], float]:
        """Give a point of the history, and the loss on the watched images."""
        watched = self._targets.take(self.watched)
        used = np.unique(extractor.sources.orbit[features.sources])
        point: dict[str, Any] = {
            "features": len(features),
            "atoms": int(extractor.orbit_sizes[used].sum()),
        }
        if isinstance(watched, ClassTargets) and len(scores):
            point["accuracy"] = round(float((scores.argmax(axis=1) == watched.values).mean()), 4)
        return point, calibrate(scores, watched).loss if self.validates else np.inf

    def graft(
        self,
        extractor: Extractor,
        cells: Shards,
        features: Features,
        head: Head,
        schedule: Schedule,
        best_loss: float,
    ) -> Selection:
        problem = self.problem.within(~self.folds[0]) if self.validates else self.problem
        best_count, best_head, idle, history = len(features), head, 0, []
        # A small fold is noisy. It must show a clear gain before it changes a good start, and a
        # clear loss before it cuts a growing model short.
        noise = 1 / np.sqrt(len(self.watched) + 1)
        patience, slack = (1, 1 - noise / 2) if best_count else (_PATIENCE, 1 + 2 * noise)
        work = schedule.work(schedule.features) - schedule.work(best_count)
        with progress.task("Selecting features", work) as advance:
            while True:
                candidates = Candidates(extractor, cells, rectangles(extractor.grid), problem)
                settled, sizes = False, extractor.orbit_sizes
                for stage in graft(candidates, schedule, features, head):
                    advance(schedule.work(len(stage.features)) - schedule.work(len(features)))
                    features, head, idle = stage.features, stage.head, idle + 1
                    scores = stage.design.scores(head)[self.watched]
                    point, loss = self.judge(extractor, features, scores)
                    history.append(point)
                    if loss <= best_loss * slack:
                        best_count, best_head, idle = len(features), head, 0
                        best_loss = min(loss, best_loss)
                    settled = schedule.atoms < min(stage.atoms + sizes.min(), sizes.sum())
                    if settled or idle == patience:
                        break
                # The triangle code depends on the whole dictionary, and any is faster with less.
                prunes = settled or self._recipe.dictionary.code is TriangleBank
                if idle == patience or not (len(features) and prunes):
                    break
                kept, renumbered = extractor.pruned(features)
                if len(kept.orbit_sizes) == len(sizes):
                    break
                extractor, features, cells = kept, renumbered, problem.images.cells(kept)
        best = features.take(slice(best_count))
        selection = selection_of(self.problem, extractor, best, best_head, cells)
        return replace(selection, history=tuple(history))
