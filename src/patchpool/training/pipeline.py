"""Training from end to end: images and labels in, a calibrated model and its estimate out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.errors import DataError
from patchpool.features.extractor import Extractor
from patchpool.images import Images
from patchpool.model.model import Model
from patchpool.model.storage import as_stored
from patchpool.shards import Executor, Shards
from patchpool.training.calibration import calibrate
from patchpool.training.head.design_matrix import DesignMatrix, Problem
from patchpool.training.head.fitter import FINAL_STEPS, FINE, ROUGH, Head
from patchpool.training.head.penalty_search import scores_as_if_new
from patchpool.training.hold_out import estimate_on_held_out
from patchpool.training.loading import Prepared, prepare
from patchpool.training.novelty.fitting import fit_novelty
from patchpool.training.options import Options
from patchpool.training.search.recipes import DictionaryPlan, Recipe
from patchpool.training.selection.selector import Selection, Selector

_DICTIONARY_VALUES = 2**24
_STEPS_PAST_SAMPLE = 8
_NEGLIGIBLE_SHARE = 0.01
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

    def _learn(self, plan: DictionaryPlan) -> Extractor:
        prepared = self.prepared
        images, size = prepared.sample, prepared.sample.pixel_format
        count = np.clip(_DICTIONARY_VALUES // (size.height * size.width * size.bands), 16, 2000)
        chosen = prepared.sample_split.pick(count, prepared.sample_targets.strata)
        with progress.task("Learning atoms", 1):
            pixels = size.to_working(images.fetch(chosen))
            return plan.learn(pixels, prepared.options.seed, images.executor.threads)

    def encode(self, plan: DictionaryPlan) -> tuple[Extractor, Shards]:
        """Learn a dictionary, and store the cells of the images that selection uses."""
        if self._encoded is None or self._encoded[0] != plan:
            self._encoded = None  # The old cells go before the new ones come.
            extractor = self._learn(plan)
            self._encoded = plan, extractor, self.prepared.sample.encode(extractor)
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
        if recipe.schedule is None and not recipe.dictionary.triangle:
            return self.finish(recipe, selector.run(self._learn(recipe.dictionary), None))
        return self.finish(recipe, selector.run(*self.encode(recipe.dictionary)))

    def finish(self, recipe: Recipe, state: Selection) -> Trained:
        """Fit the head, estimate its accuracy on the held-out images, then learn from them too."""
        prepared, split = self.prepared, self.prepared.split
        if len(state.features) == 0:
            raise DataError("Nothing in the images tells the labels apart")
        held_out = np.flatnonzero(split.held_out)
        # A threshold holds only for the head that it was chosen on.
        refits = len(held_out) > 0 and prepared.options.recall is None
        past_sample = prepared.whole is not prepared.sample
        problem, steps = self.problem(recipe), FINAL_STEPS
        with progress.task("Fitting the head", 3) as advance:
            learning = problem.within(prepared.sample_split.learning)
            fitter = state.fitter(learning)
            tolerance = ROUGH if refits or past_sample else FINE
            head = fitter.fit(learning, state.penalty, state.head, steps, tolerance)
            assert head.norm is not None
            if state.trial is not None:
                rescored = scores_as_if_new(state.trial, fitter, learning)
                state.trial = replace(state.trial, scores=rescored)
            novelty = fit_novelty(
                prepared, fitter.design, head.norm, state.extractor, state.features
            )
            advance(1)
            if past_sample:
                state.release_design()
                shards = prepared.whole.encode(*state.extractor.pruned(state.features))
                fitter.design = DesignMatrix(prepared.whole, shards)
                problem, steps = self.problem(recipe, whole=True), _STEPS_PAST_SAMPLE
                head = fitter.fit(problem.within(split.learning), state.penalty, head, steps)
                # A few thousand more images barely move a head that so many have shaped.
                refits = refits and len(held_out) > _NEGLIGIBLE_SHARE * len(prepared.whole)
            advance(1)
            scores = fitter.design.scores(head.linear)[held_out] if len(held_out) else None
            temperature, offsets = self._calibrate(recipe, state, scores)
            estimating = replace(
                self._assemble(recipe, state, head, offsets),
                temperature=temperature,
                novelty=novelty,
            )
            if scores is not None:
                estimating = estimate_on_held_out(estimating, scores + offsets, prepared)
            model = estimating
            if refits:
                head = fitter.fit(problem, state.penalty, head, steps)
                refitted = self._assemble(recipe, state, head, offsets)
                model = replace(estimating, weights=refitted.weights, bias=refitted.bias)
        fitter.design.shards.release()
        fingerprints = prepared.whole.fingerprints[prepared.targets.weights > 0]
        return Trained(as_stored(model), as_stored(estimating), held_out, fingerprints)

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
            "native_size": [prepared.native.height, prepared.native.width],
            "symmetry": recipe.dictionary.symmetry,
            "start_atoms": sum(bank.orbits for bank in recipe.dictionary.banks)
            * extractor.banks[0].members,
            "layout": [list(part) for part in recipe.layout],
            "history": state.history,
        }
        if targets.classes is not None:
            summary["class_images"] = np.bincount(targets.values, targets.weights > 0).tolist()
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
