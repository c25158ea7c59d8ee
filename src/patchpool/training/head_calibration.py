"""The calibration stage: from a head's scores to a task's, by images that it had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from patchpool.model.task import Classification, Regression, Task
from patchpool.training import presets
from patchpool.training.calibration import Calibration, calibrate
from patchpool.training.class_balance import balancing_pays, rare_classes
from patchpool.training.cross_validation import Scored
from patchpool.training.fitting import Heads
from patchpool.training.targets import ClassTargets, RegressionTargets, Targets


@dataclass(frozen=True, eq=False)
class Calibrated:
    """A task, whose scores are a head's times `scale`, plus `shift`; and such `held_out` scores."""

    task: Task
    scale: np.ndarray
    shift: np.ndarray
    held_out: list[Scored]
    balanced: bool = False
    lean: float = 0


def _fit(
    scores: np.ndarray, own: Targets, targets: ClassTargets
) -> tuple[Calibration, ClassTargets]:
    """Calibrate on some of the `targets`, and return those with the weights that were assumed."""
    assert isinstance(own, ClassTargets)
    # A class with no image here says nothing of how it would be scored.
    images = np.where(own.images > 0, targets.images, targets.images.max())
    fitted = calibrate(scores, own, images)
    if targets.weighting is None and rare_classes(images).any():
        even = calibrate(scores, own.balanced(), images)
        if balancing_pays(scores, own, fitted, even):
            return even, targets.balanced()
    guessing = np.log(targets.outputs)
    if images.min() < presets.FEWEST_TO_LEAN and fitted.loss > guessing / 2:
        return calibrate(scores, own), targets
    return fitted, targets


def calibrate_heads(heads: Heads, crossed: Sequence[Scored], targets: Targets) -> Calibrated:
    """Bring the scores to the targets' units, or find how they become probabilities.

    Offsets change decisions, so no image's estimate uses an offset that its own label helped to
    set.
    """
    scored = list(crossed) or [heads.held_out]
    if isinstance(targets, RegressionTargets):
        scale, shift = targets.spread, targets.centre
        scored = [replace(each, scores=each.scores * scale + shift) for each in scored]
        return Calibrated(Regression(targets.outputs), scale, shift, scored)
    temperature, shift, lean, assumed = 1.0, np.zeros(targets.outputs), 0.0, targets
    validation = (crossed[0].scores, targets.take(crossed[0].rows)) if crossed else heads.validation
    if validation is not None:
        fitted, assumed = _fit(*validation, targets)
        temperature, shift, lean = fitted.temperature, fitted.offsets, fitted.lean
    rows = np.concatenate([each.rows for each in scored])
    if len(rows) and heads.validation is None:  # Runs of files count too, against overconfidence.
        scores = np.vstack([each.scores for each in scored]) + shift
        temperature = calibrate(scores, assumed.take(rows)).temperature
    task = Classification(targets.classes, assumed.counts, temperature)
    shifted = [
        replace(each, scores=each.scores + _offsets(each, targets, shift)) for each in scored
    ]
    return Calibrated(
        task, np.ones(targets.outputs), shift, shifted, assumed.weighting == "balanced", lean
    )


def _offsets(scored: Scored, targets: ClassTargets, shift: np.ndarray) -> np.ndarray:
    """Give each fold the offsets that the other folds would choose."""
    if scored.folds is None or not scored.folds.any() or not shift.any():
        return shift
    others = (scored.folds != fold for fold in range(scored.folds.max() + 1))
    fits = (_fit(scored.scores[own], targets.take(scored.rows[own]), targets) for own in others)
    return np.array([fitted.offsets for fitted, _ in fits])[scored.folds]
