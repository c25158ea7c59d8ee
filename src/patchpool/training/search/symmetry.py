"""Choosing the symmetry: the largest that costs nothing, and confuses no two classes."""

from collections.abc import Callable

import numpy as np

from patchpool.features.symmetry import transform
from patchpool.training import presets
from patchpool.training.selection.blocks import Weighing
from patchpool.training.selection.panel import Panel
from patchpool.training.selection.ridge import Verdict
from patchpool.training.targets import ClassTargets

# The self-undoing members of an orbit that each symmetry adds to the one before.
_FLIPS = {"mirror": (1,), "right-angles": (2, 3, 4, 7)}


def _confuses_a_class(tried: Verdict, plain: Verdict, targets: ClassTargets) -> bool:
    """Whether a symmetry makes some class much harder, as a mirror does a left arrow."""
    for number in np.unique(targets.values):
        harm = (tried.losses - plain.losses)[targets.values == number]
        error = harm.std() / np.sqrt(max(len(harm) - 1, 1))
        if harm.mean() - presets.HARM_EVIDENCE * error > presets.HARM:
            return True
    return False


def _swaps_classes(panel: Panel, plain: Weighing, symmetry: str, targets: ClassTargets) -> bool:
    """Whether, to a head with no symmetry, a flip turns two small classes into each other."""
    values, numbers, truth = targets.values, np.arange(targets.outputs), panel.judge.truth
    small = np.flatnonzero(np.bincount(values)[values] <= presets.FEW_OF_A_CLASS)
    if len(np.unique(values[small])) < 2:
        return False
    duals = np.zeros((len(panel.judge.folds), *truth.shape))
    for own, fold in zip(duals, panel.judge.folds, strict=True):
        system = plain.gram[np.ix_(~fold, ~fold)] + 1 + plain.ridge * np.eye(len(own[~fold]))
        own[~fold] = np.linalg.solve(system, truth[~fold])
    known, (scale, shift) = plain.values(), plain.affine

    def taken_for(member: int) -> np.ndarray:
        """What each class is taken for, out of fold, in one form."""
        found = panel.encode(
            plain.extractor, plain.features, transform(panel.pixels[small], member)
        )
        gram = ((found.T * scale + shift) * plain.emphasis) @ known + 1
        totals = sum(
            truth[small[fold[small]]].T @ gram[fold[small]] @ own
            for own, fold in zip(duals, panel.judge.folds, strict=True)
        )
        return np.where(np.any(totals, axis=1), np.argmax(totals, axis=1), numbers)

    right = taken_for(0) == numbers
    return any(
        (right & right[flipped] & (flipped != numbers) & (flipped[flipped] == numbers)).any()
        for flipped in map(taken_for, _FLIPS[symmetry])
    )


def choose_symmetry(
    panel: Panel, symmetries: list[str], trial: Callable[[Panel, str], Weighing]
) -> tuple[str, Weighing]:
    """Try `symmetries`, from the smallest up. Return the choice, with its trial."""
    plain, targets = trial(panel, symmetries[0]), panel.judge.targets
    best = symmetries[0], plain
    for symmetry in symmetries[1:]:
        tried = trial(panel, symmetry)
        if isinstance(targets, ClassTargets) and (
            _confuses_a_class(tried.verdict, plain.verdict, targets)
            or _swaps_classes(panel, plain, symmetry, targets)
        ):
            break
        # Symmetry does the work of more images, so it wins unless it is clearly worse.
        if not any(
            other.verdict.beats(tried.verdict, presets.NEAR_TIE) for other in (plain, best[1])
        ):
            best = symmetry, tried
    return best
