"""Ridge heads on a thousand or so images, from their Gram matrix: a quick judge of features.

One inverse gives every fold's errors, and how the evidence would change with each block's weight.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from patchpool.training import presets
from patchpool.training.calibration import calibrate
from patchpool.training.targets import ClassTargets, Targets

_LOGIT = 8  # The target for the right class, so that scores are about the size of logits.
_FIRST_RIDGE = 0.1  # Times the Gram matrix's mean diagonal.
_RIDGE_LIMITS = (0.003, 30)


def _inverse(gram: np.ndarray, ridge: float) -> np.ndarray:
    system = gram + np.float32(1)  # The constant fits the bias.
    system[np.diag_indices_from(system)] += ridge
    inverse, _ = lapack.spotri(lapack.spotrf(system.T, overwrite_a=True)[0], overwrite_c=True)
    # Only one triangle is filled. The transpose has the same values, in C's order.
    whole = inverse.T + inverse
    np.fill_diagonal(whole, inverse.diagonal())
    return np.ascontiguousarray(whole)


@dataclass(frozen=True, eq=False)
class Verdict:
    """Each image's calibrated out-of-fold loss, their weighted mean, and a classifier's accuracy.

    `error` is the share of the targets' variance that the scores miss. It is far steadier than the
    loss, which a few mistakes dominate.
    """

    losses: np.ndarray
    loss: float
    accuracy: float | None
    error: float

    def excess(self, other: "Verdict") -> tuple[float, float]:
        """How much more loss this has than `other`, with the standard error of that."""
        gaps = self.losses - other.losses
        return self.loss - other.loss, float(gaps.std() / np.sqrt(len(gaps)))

    def beats(self, other: "Verdict", gain: float = 0) -> bool:
        """Whether it saves the share `gain` of the loss, and more than noise would."""
        saving, error = other.excess(self)
        few_mistakes = min(presets.EVIDENCE / len(self.losses), other.loss) / 2
        return saving > max(gain * other.loss, error, few_mistakes)

    def shows_more_than(self, guessing: "Verdict") -> bool:
        """Whether there is surely a signal. Blocks are weighed on the folds too, which flatters."""
        saving, error = guessing.excess(self)
        return saving > presets.SURE_SIGNAL * error

    def matches(self, other: "Verdict", tolerance: tuple[float, float]) -> bool:
        """Whether it adds at most an amount, and a share, to the error."""
        return self.error <= tolerance[0] + (1 + tolerance[1]) * other.error


@dataclass(frozen=True, eq=False)
class RidgeJudge:
    """Some images' targets, and masks of the validation folds among them."""

    targets: Targets
    folds: list[np.ndarray]

    @cached_property
    def truth(self) -> np.ndarray:
        """What the scores aim at: (images, outputs)."""
        if isinstance(self.targets, ClassTargets):
            return np.eye(self.targets.outputs, dtype=np.float32)[self.targets.values] * _LOGIT
        return self.targets.values.T

    def weigh(self, grams: Sequence[np.ndarray], prior: np.ndarray) -> tuple[np.ndarray, float]:
        """Move the Gram matrices' weights, and the ridge, towards the greatest evidence.

        This is MacKay's update of the marginal likelihood. A block's weight grows by the squared
        gradient of the loss by its features, which is grafting's score, over what chance would
        give that. The weights add up to one.
        """
        truth = self.truth - self.truth.mean(axis=0)
        truth /= (truth.var(axis=0) + 1e-6) ** 0.25  # Rare classes get a say.
        count, weights = len(truth), np.r_[prior / prior.sum(), _FIRST_RIDGE]
        stack = np.reshape(grams, (len(grams), -1))
        for _ in range(presets.EVIDENCE_ROUNDS):
            inverse = _inverse(
                (weights[:-1].astype(np.float32) @ stack).reshape(count, count), weights[-1]
            )
            duals = inverse @ truth
            outer = duals @ duals.T
            scores, by_chance = (stack @ each.ravel() for each in (outer, inverse))
            gains = [*(scores / (by_chance + 1e-9)), np.trace(outer) / np.trace(inverse)]
            weights *= np.clip(gains, 1e-20, None) ** (count / (count + presets.EVIDENCE_IMAGES))
            weights /= weights[:-1].sum()
            weights[-1] = np.clip(weights[-1], *_RIDGE_LIMITS)
        return weights[:-1], float(weights[-1])

    def out_of_fold(self, gram: np.ndarray, ridge: float) -> np.ndarray:
        """Score each fold's images with a head fitted to the others."""
        inverse = _inverse(gram, ridge)
        duals, scores = inverse @ self.truth, np.zeros(self.truth.shape)
        for fold in self.folds:
            errors = np.linalg.solve(inverse[np.ix_(fold, fold)], duals[fold])
            scores[fold] = self.truth[fold] - errors
        return scores

    def verdict(self, gram: np.ndarray, ridge: float) -> Verdict:
        """Judge a Gram matrix whose mean diagonal is about one."""
        scores, accuracy = self.out_of_fold(gram, ridge), None
        if isinstance(self.targets, ClassTargets):
            accuracy = round(float(np.mean(scores.argmax(axis=1) == self.targets.values)), 4)
        fitted = calibrate(scores, self.targets)
        weights = self.targets.weights
        missed, spread = (
            weights @ np.square(self.truth - each).sum(axis=1)
            for each in (scores, self.truth.mean(axis=0))
        )
        return Verdict(fitted.losses, fitted.loss, accuracy, float(missed / (spread + 1e-9)))

    @cached_property
    def guessing(self) -> Verdict:
        """The verdict on a head with no features."""
        shares = np.average(self.truth, axis=0, weights=self.targets.weights)
        if isinstance(self.targets, ClassTargets):
            shares = np.log(shares.clip(1e-3))
        fitted = calibrate(np.tile(shares, (len(self.truth), 1)), self.targets)
        return Verdict(fitted.losses, fitted.loss, None, 1)


def mix(grams: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
    """Add up weighted Gram matrices."""
    total = np.zeros_like(grams[0])
    for gram, weight in zip(grams, weights.astype(np.float32), strict=True):
        total += weight * gram
    return total
