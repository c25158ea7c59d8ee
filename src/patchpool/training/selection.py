"""Following a recipe from cells to chosen features, a penalty and a head."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.batchnorm import BatchNorm
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import rectangles
from patchpool.shards import Shards
from patchpool.training.calibration import Calibration, calibrate
from patchpool.training.candidates import Candidates
from patchpool.training.design import Design, Problem
from patchpool.training.grafting import Schedule, graft
from patchpool.training.head import Head, HeadFitter
from patchpool.training.layouts import lay_out
from patchpool.training.recipes import Recipe
from patchpool.training.splits import Split
from patchpool.training.targets import Targets
from patchpool.training.tuning import Trial, tune_penalty

_MOST_VALIDATION_IMAGES = 4000
_CROSS_VALIDATED_BELOW = 4000  # Images. With more, one fold is precise enough.


@dataclass(eq=False)
class Selection:
    """The state of selection. `trial` holds out-of-fold scores, if the recipe uses validation."""

    extractor: Extractor
    cells: Shards
    features: Features
    head: Head
    penalty: float
    trial: Trial | None = None
    history: list[dict[str, Any]] = field(default_factory=list)


class Selector:
    """Runs one recipe on the learning images of a split."""

    def __init__(self, recipe: Recipe, problem: Problem, targets: Targets, split: Split) -> None:
        self.recipe, self.targets, self.split = recipe, targets, split
        self.problem = problem.within(split.learning)
        self._validation = split.folds(_MOST_VALIDATION_IMAGES)[:1] if recipe.stops_early else []

    def run(self, extractor: Extractor, cells: Shards) -> Selection:
        """Select features from `cells`, which are left as they are."""
        recipe = self.recipe
        features = lay_out(recipe.layout, extractor)
        state = Selection(extractor, cells, features, Head.blank(self.problem), recipe.penalty)
        if len(features) and (recipe.tuned or recipe.stops_early):
            few = np.count_nonzero(self.split.learning) < _CROSS_VALIDATED_BELOW
            self._tune(
                state, self.split.folds() if few or not recipe.stops_early else self._validation
            )
        if recipe.schedule is not None:
            self._graft(state, replace(recipe.schedule, penalty=state.penalty))
            if len(state.features) > len(features) and recipe.stops_early:
                self._tune(state, self._validation)
        return state

    def design(self, state: Selection) -> Design:
        """Pool the selected features."""
        plan = state.extractor.plan(state.features)
        return Design.from_cells(self.problem.images, state.cells, plan)

    def _tune(self, state: Selection, folds: list[np.ndarray]) -> None:
        if not folds:
            return
        design = self.design(state)
        fitter = HeadFitter(
            design, BatchNorm.from_moments(design.moments(self.problem)), self.problem
        )
        trial = state.trial = tune_penalty(
            fitter,
            self.problem,
            self.targets,
            folds,
            state.head,
            state.penalty,
            search=self.recipe.tuned,
        )
        state.head, state.penalty = trial.heads[0], trial.penalty
        design.shards.release()
        if not state.history:
            first = np.count_nonzero(folds[0])
            self._record(state, state.features, trial.images[:first], trial.scores[:first])

    def _record(
        self, state: Selection, features: Features, images: np.ndarray, scores: np.ndarray
    ) -> Calibration | None:
        """Add a point to the history, and measure the loss if there are images to watch."""
        extractor, watched = state.extractor, self.targets.take(images)
        used = np.unique(extractor.sources.orbit[features.sources])
        point: dict[str, Any] = {
            "features": len(features),
            "atoms": int(extractor.orbit_sizes[used].sum()),
        }
        state.history.append(point)
        if len(images) == 0:
            return None
        if watched.classes is not None:
            point["accuracy"] = round(float((scores.argmax(axis=1) == watched.values).mean()), 4)
        return calibrate(scores, watched)

    def _graft(self, state: Selection, schedule: Schedule) -> None:
        problem = self.problem.within(~self._validation[0]) if self._validation else self.problem
        watched = np.flatnonzero(self._validation[0] if self._validation else self.split.held_out)
        best, to_beat = None, None
        if state.trial is not None:
            to_beat = calibrate(state.trial.scores[: len(watched)], self.targets.take(watched))
        done, idle = len(state.features), 0
        with progress.task("Selecting features", schedule.features - done) as advance:
            while True:
                boxes = rectangles(state.extractor.grid)
                candidates = Candidates(state.extractor, state.cells, boxes, problem)
                spare = int(state.extractor.orbit_sizes.sum()) - schedule.atoms
                features, head, settled = state.features, state.head, False
                for stage in graft(candidates, schedule, features, head):
                    features, head = stage.features, stage.head
                    advance(len(features) - done)
                    done = len(features)
                    scores = stage.design.scores(head.linear)[watched]
                    measured = self._record(state, features, watched, scores)
                    if self._validation and measured is not None:
                        idle += 1
                        if to_beat is None or _improves(
                            measured, to_beat, bool(self.recipe.layout)
                        ):
                            best, to_beat, idle = (done, head), measured, 0
                        if idle >= (1 if self.recipe.layout else 4):
                            break
                    room = schedule.atoms - stage.atoms
                    if settled := spare > 0 and room < state.extractor.orbit_sizes.min():
                        break
                triangle = state.extractor.banks[0].whitening is not None
                if not (settled or triangle) or len(features) == 0:
                    break
                kept, state.features = state.extractor.pruned(features)
                state.head = head
                if len(kept.orbit_sizes) == len(state.extractor.orbit_sizes):
                    break
                # The triangle code depends on the whole dictionary, and any scan on its size.
                state.extractor, state.cells = kept, problem.images.encode(kept)
        if not self._validation:
            state.features, state.head = features, head
        elif best is not None:
            state.features, state.head = features.take(slice(best[0])), best[1]


def _improves(new: Calibration, old: Calibration, needs_evidence: bool) -> bool:
    gains = old.losses - new.losses
    margin = gains.std() / np.sqrt(len(gains)) if needs_evidence else 0
    return old.loss - new.loss > margin
