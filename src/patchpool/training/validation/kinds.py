"""The three kinds of validation: none, a holdout, and cross-validation. One is chosen, once."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.errors import DataError
from patchpool.model.head import Head
from patchpool.tasks.targets import rare_classes
from patchpool.training.head.fitter import FINE, ROUGH
from patchpool.training.loading import DEFAULT_SAMPLE, TrainingSet
from patchpool.training.options import Options
from patchpool.training.selection.selector import Selection, tuning_folds
from patchpool.training.splits import FOLDS
from patchpool.training.validation.scores import Scores, refit

_HOLDOUT_SHARE, _MOST_HELD_OUT = 0.2, 3000
_SHARE_FOR_RECALL = 0.3  # Confirming a recall takes hundreds of positives.
_SMALL_SET, _SCARCE_CLASS = 2500, 500  # A fifth of fewer images gives a wide interval.
_VERY_SMALL_SET = 400  # Without a fifth of so few images, a head is two points worse.
_PART = 0.05  # Of all the images, that each of a holdout's heads goes without.
_NEGLIGIBLE_SHARE = 0.01  # So few more images barely move a head.


class Fitted(NamedTuple):
    """The `head` to save, and `scores` that hold for it. `blind` has seen nothing held out."""

    head: Head
    scores: Scores
    blind: Head


@dataclass(frozen=True, eq=False)
class Validation:
    """No estimate is wanted. The scores only calibrate, since their images shaped the features.

    `data` is the training set, with any images held out that nothing may be learned from yet.
    """

    estimates: ClassVar[bool] = False
    reweighs: ClassVar[bool] = True
    data: TrainingSet

    def fit(self, selection: Selection) -> Fitted:
        """Score images out of fold, and fit the head. This uses up the design matrix."""
        scores = self._scores(selection)
        with progress.task("Fitting the head", 1):
            selection = selection.extended(self.data)
            head = selection.finished(selection.fit(selection.problem, FINE))
        selection.release()
        return Fitted(head, scores, head)

    def _scores(self, selection: Selection) -> Scores:
        folds = tuning_folds(selection.data) if selection.recipe.preset else []
        return refit(selection, folds, regraft=False)


@dataclass(frozen=True, eq=False)
class CrossValidation(Validation):
    """Every image is scored, in one of the `folds`."""

    estimates: ClassVar[bool] = True
    folds: list[np.ndarray]

    def _scores(self, selection: Selection) -> Scores:
        return refit(selection, self.folds)


@dataclass(frozen=True, eq=False)
class Holdout(Validation):
    """Some images are hidden from every stage but the last, in which the head learns them too.

    A head that is refitted on them all spreads its scores wider, so a threshold would not hold.
    Instead each part of them is scored by a head that learns all the rest, and those are averaged.
    """

    estimates: ClassVar[bool] = True
    reweighs: ClassVar[bool] = False

    def fit(self, selection: Selection) -> Fitted:
        split, weights = self.data.split, self.data.targets.weights
        share = split.held_out.sum() / np.count_nonzero(weights)
        count = int(np.clip(np.ceil(share / _PART), 1 + (share > _NEGLIGIBLE_SHARE), FOLDS))
        whole = replace(split, learning=weights > 0)
        parts = whole.folds(count, among=split.held_out) or [split.held_out]
        with progress.task("Fitting the head", 1 + len(parts)) as advance:
            selection = selection.extended(self.data)
            selection = replace(selection, head=(first := selection.fit(selection.problem, ROUGH)))
            values, mean = [], replace(first, weights=0 * first.weights, bias=0 * first.bias)
            for part in parts:
                advance(1)
                head = selection.fit(replace(selection.problem, weights=weights * ~part), FINE)
                values.append(selection.fitter.design.scores(head)[part])
                mean = replace(
                    head,
                    weights=mean.weights + head.weights / len(parts),
                    bias=mean.bias + head.bias / len(parts),
                )
        selection.release()
        scores = replace(Scores.of(self.data, parts, values), folds=1)
        return Fitted(selection.finished(mean), scores, selection.finished(first))


def choose_validation(data: TrainingSet, options: Options) -> Validation:
    """Cross-validate where a holdout would be too few images, and every fold can be paid for."""
    if options.holdout == 0:
        return Validation(data)
    images = data.targets.take(data.verified).images
    count, at_stake, positive = images.sum(), rare_classes(images), None
    if options.positive is not None:
        at_stake[positive := data.targets.number(options.positive)] = True
    scarce = (images[at_stake] < _SCARCE_CLASS).any()
    affordable = options.holdout is None and len(data.images) <= (options.sample or DEFAULT_SAMPLE)
    validation: Validation
    if affordable and (scarce or (count <= _SMALL_SET and not options.may_graft)):
        twice = len(data.images) <= _VERY_SMALL_SET and not options.may_graft
        validation = crossed = CrossValidation(data, data.split.folds(FOLDS * (1 + twice)))
        scored = sum(crossed.folds, 0 * data.verified) > 0
    else:
        usual = min(_HOLDOUT_SHARE, _MOST_HELD_OUT / max(count, 1))
        share = options.holdout or (usual if positive is None else _SHARE_FOR_RECALL)
        scored = sum(data.split.folds(1, share=share, among=data.verified), 0 * data.verified) > 0
        validation = Holdout(replace(data, split=data.split.holding_out(scored)))
    if positive is not None and not data.targets.having(positive)[scored & data.verified].any():
        raise DataError(
            f"There are too few independent images of {options.positive!r} to hold any out, "
            "so no threshold can be chosen for it"
        )
    return validation
