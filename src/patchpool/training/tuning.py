"""Choosing the penalty λ on validation folds."""

from dataclasses import dataclass

import numpy as np

from patchpool import progress
from patchpool.training.calibration import calibrate
from patchpool.training.design import Problem
from patchpool.training.head import Head, HeadFitter
from patchpool.training.targets import Targets

_STEP = 3.0
_MOST_STEPS = 7
_TRIAL_STEPS = 30
_TRIAL_TOLERANCE = 1e-3
_LEAST_GAIN = 0.003  # Of the loss. Smaller penalties fit slower, so they must earn their place.


@dataclass(frozen=True, eq=False)
class Trial:
    """A penalty, its head on each fold, and the folds' images with their out-of-fold scores."""

    penalty: float
    heads: list[Head]
    images: np.ndarray
    scores: np.ndarray
    loss: float


def tune_penalty(
    fitter: HeadFitter,
    problem: Problem,
    targets: Targets,
    folds: list[np.ndarray],
    start: Head,
    penalty: float,
    *,
    search: bool = True,
) -> Trial:
    """Walk from `penalty`, in steps of 3, for as long as the validation loss falls."""
    problems = [problem.within(~fold) for fold in folds]
    images = np.concatenate([np.flatnonzero(fold) for fold in folds])

    def attempt(penalty: float, starts: list[Head]) -> Trial:
        heads = [
            fitter.fit(own, penalty, head, _TRIAL_STEPS, _TRIAL_TOLERANCE)
            for own, head in zip(problems, starts, strict=True)
        ]
        parts = zip(heads, folds, strict=True)
        scores = np.concatenate([fitter.design.scores(head.linear)[fold] for head, fold in parts])
        advance(1)
        return Trial(penalty, heads, images, scores, calibrate(scores, targets.take(images)).loss)

    with progress.task("Choosing the penalty", _MOST_STEPS if search else 1) as advance:
        first = best = attempt(penalty, [start] * len(folds))
        for factor in (1 / _STEP, _STEP) if search else ():
            for _ in range(_MOST_STEPS - 1):
                trial = attempt(best.penalty * factor, best.heads)
                if not trial.loss < best.loss * (1 - _LEAST_GAIN):
                    break
                best = trial
            if best is not first:
                break
    return best
