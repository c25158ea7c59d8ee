"""Following a recipe from images to chosen features, a penalty and a head."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.batchnorm import BatchNorm
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import rectangles
from patchpool.shards import Shards
from patchpool.training.calibration import calibrate
from patchpool.training.head.design_matrix import DesignMatrix, Problem
from patchpool.training.head.fitter import Head, HeadFitter
from patchpool.training.head.penalty_search import Trial, search_penalty
from patchpool.training.search.layouts import lay_out
from patchpool.training.search.recipes import Recipe
from patchpool.training.selection.candidates import Candidates
from patchpool.training.selection.grafting import Schedule, graft
from patchpool.training.splits import Split
from patchpool.training.targets import Targets

_ENOUGH_VALIDATION_IMAGES = 1500
_MOST_VALIDATION_IMAGES = 4000
_PENALTY_RANGE = 100
_PATIENCE = 4  # Rounds with no gain, when grafting starts from nothing.


@dataclass(eq=False)
class Selection:
    """The state of selection.

    `cells` may be None if no feature is to be added. `trial` holds out-of-fold scores, if the
    recipe uses validation. `history` has a point for each round.
    """

    extractor: Extractor
    cells: Shards | None
    features: Features
    head: Head
    penalty: float
    trial: Trial | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    _fitter: HeadFitter | None = None

    def fitter(self, problem: Problem) -> HeadFitter:
        """The design of the current features, standardised over the images of `problem`."""
        if self._fitter is None:
            if self.cells is None:
                design = DesignMatrix(
                    problem.images, problem.images.encode(self.extractor, self.features)
                )
            else:
                plan = self.extractor.plan(self.features)
                design = DesignMatrix.from_cells(problem.images, self.cells, plan)
            self._fitter = HeadFitter(
                design, BatchNorm.from_moments(design.moments(problem)), problem
            )
        return self._fitter

    def release_design(self) -> None:
        """Free the design, which `fitter` can make again."""
        if self._fitter is not None:
            self._fitter.design.shards.release()
        self._fitter = None


class Selector:
    """Runs one recipe on the learning images of a split."""

    def __init__(self, recipe: Recipe, problem: Problem, targets: Targets, split: Split) -> None:
        self._recipe, self._targets = recipe, targets
        self._problem = problem.within(split.learning)
        self._folds: list[np.ndarray] = []
        if recipe.stops_early:
            folds = split.folds(_MOST_VALIDATION_IMAGES)
            covered = np.cumsum([0] + [np.count_nonzero(fold) for fold in folds])
            self._folds = folds[: np.searchsorted(covered, _ENOUGH_VALIDATION_IMAGES)]
        elif recipe.tuned:
            self._folds = split.folds()
        self._validates = recipe.stops_early and bool(self._folds)
        # Held-out images may be watched for the history, but never decide anything.
        self._watched = np.flatnonzero(self._folds[0] if self._folds else split.held_out)

    def run(self, extractor: Extractor, cells: Shards | None) -> Selection:
        """Select features. `cells` are needed for grafting, and are left as they are."""
        recipe = self._recipe
        start = lay_out(recipe.layout, extractor)
        state = Selection(extractor, cells, start, Head.blank(self._problem), recipe.penalty)
        loss = np.inf
        if len(start) and self._folds:
            trial = self._tune(state, self._folds)
            loss = self._record(state, trial.scores[: len(self._watched)])
        if recipe.schedule is not None:
            state.release_design()
            self._graft(state, replace(recipe.schedule, penalty=state.penalty), loss)
            # Only the first fold played no part in choosing the new features.
            if len(state.features) > len(start) and self._validates:
                self._tune(state, self._folds[:1])
        return state

    def _tune(self, state: Selection, folds: list[np.ndarray]) -> Trial:
        # Regression targets may be free of noise, and then want almost no penalty.
        below = _PENALTY_RANGE ** (2 if self._targets.classes is None else 1)
        first = self._recipe.penalty
        limits = (first / below, first * _PENALTY_RANGE) if self._recipe.tuned else (first, first)
        state.trial = search_penalty(
            state.fitter(self._problem),
            self._problem,
            self._targets,
            folds,
            state.head,
            state.penalty,
            limits,
        )
        state.head, state.penalty = state.trial.heads[0], state.trial.penalty
        return state.trial

    def _record(self, state: Selection, scores: np.ndarray) -> float:
        """Add a point to the history, and return the loss on the watched images."""
        extractor, watched = state.extractor, self._targets.take(self._watched)
        used = np.unique(extractor.sources.orbit[state.features.sources])
        atoms = int(extractor.orbit_sizes[used].sum())
        state.history.append({"features": len(state.features), "atoms": atoms})
        if watched.classes is not None and len(scores):
            accuracy = (scores.argmax(axis=1) == watched.values).mean()
            state.history[-1]["accuracy"] = round(float(accuracy), 4)
        return calibrate(scores, watched).loss if self._validates else np.inf

    def _graft(self, state: Selection, schedule: Schedule, best_loss: float) -> None:
        problem = self._problem.within(~self._folds[0]) if self._validates else self._problem
        best_count, best_head, idle = len(state.features), state.head, 0
        # A small fold is noisy. It must show a clear gain before it changes a good start, and a
        # clear loss before it cuts a growing model short.
        noise = 1 / np.sqrt(len(self._watched) + 1)
        patience, slack = (1, 1 - noise / 2) if best_count else (_PATIENCE, 1 + 2 * noise)
        with progress.task(
            "Selecting features", schedule.work(schedule.features) - schedule.work(best_count)
        ) as advance:
            while True:
                assert state.cells is not None
                boxes, sizes = rectangles(state.extractor.grid), state.extractor.orbit_sizes
                candidates = Candidates(state.extractor, state.cells, boxes, problem)
                settled = False
                for stage in graft(candidates, schedule, state.features, state.head):
                    advance(schedule.work(len(stage.features)) - schedule.work(len(state.features)))
                    state.features, state.head = stage.features, stage.head
                    loss = self._record(
                        state, stage.design.scores(stage.head.linear)[self._watched]
                    )
                    idle += 1
                    if loss <= best_loss * slack:
                        best_count, best_head, idle = len(state.features), state.head, 0
                        best_loss = min(loss, best_loss)
                    settled = schedule.atoms < min(stage.atoms + sizes.min(), sizes.sum())
                    if settled or idle == patience:
                        break
                if idle == patience or not self._drop_unused(state, settled):
                    break
        state.features, state.head = state.features.take(slice(best_count)), best_head

    def _drop_unused(self, state: Selection, settled: bool) -> bool:
        """Encode again with only the atoms in use, if that is needed. Return whether it was.

        The triangle code depends on the whole dictionary. Any code is scanned faster with fewer.
        """
        if not (len(state.features) and (settled or self._recipe.dictionary.triangle)):
            return False
        kept, features = state.extractor.pruned(state.features)
        if len(kept.orbit_sizes) == len(state.extractor.orbit_sizes):
            return False
        state.extractor, state.features = kept, features
        state.cells = self._problem.images.encode(kept)
        return True
