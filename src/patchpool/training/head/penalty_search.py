"""Choosing the penalty λ on validation folds."""

import numpy as np

from patchpool import progress
from patchpool.model.head import Head
from patchpool.tasks.targets import Targets
from patchpool.training import presets
from patchpool.training.head.design_matrix import Problem
from patchpool.training.head.fitter import ROUGH, HeadFitter

_STEP, _SVM_STEP = 3.0, 2.0
_USUAL_TRIALS = 4
_TRIAL_STEPS = 30


def search_penalty(
    fitter: HeadFitter,
    problem: Problem,
    targets: Targets,
    folds: list[np.ndarray],
    start: Head,
    limits: tuple[float, float],
) -> Head:
    """Walk from `start`'s penalty, within `limits`, for as long as the validation loss falls.

    The result is a head to go on from. An SVM is judged by its errors, as is usual, and in finer
    steps.
    """
    svm = problem.loss == "squared-hinge"
    step, least_gain = (_SVM_STEP, 0) if svm else (_STEP, presets.LEAST_GAIN)
    problems = [problem.within(~fold) for fold in folds]
    images = np.concatenate([np.flatnonzero(fold) for fold in folds])

    def attempt(penalty: float, starts: list[Head]) -> tuple[float, list[Head]]:
        heads = [
            fitter.fit(own, penalty, head, _TRIAL_STEPS, ROUGH)
            for own, head in zip(problems, starts, strict=True)
        ]
        parts = zip(heads, folds, strict=True)
        scores = np.concatenate([fitter.design.scores(head)[fold] for head, fold in parts])
        advance(1)
        validated = targets.take(images)
        loss = validated.calibrate(scores).loss
        if svm:  # The calibrated loss only breaks ties.
            wrong = scores.argmax(axis=1) != validated.values
            loss = float(np.average(wrong, weights=validated.weights)) + 1e-3 * loss
        return loss, heads

    with progress.task("Choosing the penalty", _USUAL_TRIALS) as advance:
        least, best = attempt(start.penalty, [start] * len(folds))
        for factor in (1 / step, step):
            while limits[0] <= best[0].penalty * factor <= limits[1]:
                loss, heads = attempt(best[0].penalty * factor, best)
                if not loss < least * (1 - least_gain / (1 if factor < 1 else 3)):
                    break
                least, best = loss, heads
            # A slight gain below does not rule out a large one above: each attempt goes on from
            # the last one's head, and those further steps alone can explain it.
            if best[0].penalty != start.penalty:
                break
    return best[0]
