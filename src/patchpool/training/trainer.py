"""Training from end to end: images and labels in, a calibrated model and its estimate out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.batchnorm import BatchNorm
from patchpool.errors import DataError
from patchpool.features.extractor import Extractor
from patchpool.images import Images
from patchpool.model.model import Model
from patchpool.model.novelty import Novelty
from patchpool.model.storage import as_stored
from patchpool.shards import Executor, Shards
from patchpool.training.calibration import calibrate
from patchpool.training.design import Design, Problem
from patchpool.training.estimate import estimate_on_held_out
from patchpool.training.head import Head, HeadFitter, normalise_rows
from patchpool.training.options import Options
from patchpool.training.preparation import Prepared, prepare
from patchpool.training.recipes import DictionaryPlan, Recipe
from patchpool.training.selection import Selection, Selector

_DICTIONARY_VALUES = 2**24
_NOVELTY_IMAGES = 1000
_STEPS_PAST_SAMPLE = 8
_LARGEST_BOOST = 10.0


@dataclass(frozen=True, eq=False)
class Trained:
    """A model, with what is needed to judge it fairly.

    `estimating_model` is the model before it learned from the images `held_out`, so its answers
    on them are honest. `fingerprints` identify the training images at the model's size.
    """

    model: Model
    estimating_model: Model
    held_out: np.ndarray
    fingerprints: np.ndarray


class Trainer:
    """Trains on one prepared set. Recipes that have the same dictionary share their encoding."""

    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared
        self._encoded: tuple[DictionaryPlan, Extractor, Shards] | None = None

    def encode(self, plan: DictionaryPlan) -> tuple[Extractor, Shards]:
        """Learn a dictionary, and store the cells of the images that selection uses."""
        if self._encoded is None or self._encoded[0] != plan:
            self._encoded = None
            prepared = self.prepared
            images, size = prepared.sample, prepared.sample.pixel_format
            count = min(
                2000, max(_DICTIONARY_VALUES // (size.height * size.width * size.bands), 16)
            )
            chosen = prepared.sample_split.pick(count, prepared.sample_targets.strata)
            pixels = size.to_working(images.fetch(chosen))
            with progress.task("Learning atoms", 1):
                extractor = plan.learn(pixels, prepared.options.seed, images.executor.threads)
            self._encoded = plan, extractor, images.encode(extractor)
        return self._encoded[1:]

    def _boosts(self, recipe: Recipe) -> np.ndarray | None:
        """Extra weight for rare classes, which a penalised head would otherwise neglect."""
        targets = self.prepared.targets
        if targets.classes is None or not recipe.stops_early:
            return None
        counts = targets.class_counts
        return np.sqrt(counts.max() / counts.clip(1e-12)).clip(max=_LARGEST_BOOST)

    def problem(self, recipe: Recipe, *, whole: bool = False) -> Problem:
        """The loss and weights of a recipe, on the sample or on the whole set."""
        prepared = self.prepared
        targets = prepared.targets if whole else prepared.sample_targets
        boosts = self._boosts(recipe)
        weights = targets.weights if boosts is None else targets.weights * boosts[targets.values]
        images = prepared.whole if whole else prepared.sample
        return Problem(images, recipe.loss, targets.outputs, targets.values, weights)

    def train(self, recipe: Recipe) -> Trained:
        """Select features by `recipe`, and finish the model."""
        prepared = self.prepared
        selector = Selector(
            recipe, self.problem(recipe), prepared.sample_targets, prepared.sample_split
        )
        return self.finish(recipe, selector.run(*self.encode(recipe.dictionary)))

    def finish(self, recipe: Recipe, state: Selection) -> Trained:
        """Fit the head, estimate its accuracy on the held-out images, then learn from them too."""
        prepared, split = self.prepared, self.prepared.split
        if len(state.features) == 0:
            raise DataError("Nothing in the images tells the labels apart")
        problem, steps = self.problem(recipe), {}
        plan = state.extractor.plan(state.features)
        design = Design.from_cells(prepared.sample, state.cells, plan)
        with progress.task("Fitting the head", 3) as advance:
            learning = problem.within(prepared.sample_split.learning)
            fitter = HeadFitter(design, BatchNorm.from_moments(design.moments(learning)), learning)
            head = fitter.fit(learning, state.penalty, state.head)
            novelty = self._fit_novelty(state, design, learning, head)
            advance(1)
            if prepared.whole is not prepared.sample:
                design.shards.release()
                shards = prepared.whole.encode(*state.extractor.pruned(state.features))
                problem, steps = self.problem(recipe, whole=True), {"steps": _STEPS_PAST_SAMPLE}
                design = fitter.design = Design(prepared.whole, shards)
                head = fitter.fit(problem.within(split.learning), state.penalty, head, **steps)
                steps = {"steps": _STEPS_PAST_SAMPLE // 4}
            advance(1)
            held_out = np.flatnonzero(split.held_out)
            scores = design.scores(head.linear)[held_out] if len(held_out) else None
            temperature, offsets = self._calibrate(recipe, state, scores)
            estimating = replace(
                self._assemble(recipe, state, head, offsets),
                temperature=temperature,
                novelty=novelty,
            )
            if scores is not None:
                estimating = estimate_on_held_out(estimating, scores + offsets, prepared)
            model = estimating
            # A threshold holds only for the head that it was chosen on.
            if scores is not None and estimating.threshold is None:
                head = fitter.fit(problem, state.penalty, head, **steps)
                refitted = self._assemble(recipe, state, head, offsets)
                model = replace(estimating, weights=refitted.weights, bias=refitted.bias)
        design.shards.release()
        fingerprints = prepared.whole.fingerprints[prepared.targets.weights > 0]
        return Trained(as_stored(model), as_stored(estimating), held_out, fingerprints)

    def _fit_novelty(
        self, state: Selection, design: Design, problem: Problem, head: Head
    ) -> Novelty:
        assert head.norm is not None
        normalised = normalise_rows(design.sample(problem, _NOVELTY_IMAGES), head.norm)
        return Novelty.fit(normalised.T, None, state.extractor, state.features)

    def _calibrate(
        self, recipe: Recipe, state: Selection, held_out_scores: np.ndarray | None
    ) -> tuple[float, np.ndarray]:
        """Offsets change decisions, so they never come from the images that estimate accuracy."""
        prepared = self.prepared
        if state.trial is not None:
            validated = prepared.sample_targets.take(state.trial.images)
            fitted = calibrate(state.trial.scores, validated, self._boosts(recipe))
        elif held_out_scores is not None:
            fitted = calibrate(held_out_scores, prepared.targets.take(prepared.split.held_out))
        else:
            return 1.0, np.zeros(prepared.targets.outputs)
        return fitted.temperature, fitted.offsets

    def _assemble(self, recipe: Recipe, state: Selection, head: Head, offsets: np.ndarray) -> Model:
        assert head.norm is not None
        prepared, targets = self.prepared, self.prepared.targets
        extractor, features = state.extractor.pruned(state.features)
        summary: dict[str, Any] = {
            "preset": prepared.options.preset,
            "seed": int(prepared.options.seed),
            "images": int(np.count_nonzero(targets.weights)),
            "skipped": len(prepared.failures),
            "symmetry": recipe.dictionary.symmetry,
            "start_atoms": sum(bank.orbits for bank in recipe.dictionary.banks)
            * extractor.banks[0].members,
            "layout": [list(part) for part in recipe.layout],
            "history": state.history,
        }
        return Model(
            prepared.whole.pixel_format,
            extractor,
            features,
            head.norm,
            head.weights * targets.spread,
            (head.bias + offsets) * targets.spread + targets.centre,
            targets.classes,
            recipe.loss,
            float(state.penalty),
            None if targets.classes is None else targets.class_counts,
            summary=summary,
        )


def train(
    images: Images,
    labels: Any,
    options: Options,
    executor: Executor,
    *,
    regression: bool = False,
    sample_weight: Any = None,
    groups: Any = None,
) -> Trained:
    """Train a classifier, or with `regression` a regressor."""
    with executor.blas():
        prepared = prepare(images, labels, options, executor, regression, sample_weight, groups)
        return Trainer(prepared).train(prepared.recipe)
