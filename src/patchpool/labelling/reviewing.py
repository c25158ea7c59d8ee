"""Judging every label by a model that has not seen that image, its copies or its group."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool.errors import DataError
from patchpool.features.extractor import KINDS
from patchpool.images import Images
from patchpool.shards import Executor
from patchpool.stats.thresholds import strays
from patchpool.training.atoms.learning import learn_atoms
from patchpool.training.head.fitter import normalise_rows
from patchpool.training.loading import conflicting_pairs, load
from patchpool.training.options import Options
from patchpool.training.search.searching import focused, search
from patchpool.training.selection.selector import Selection, select
from patchpool.training.validation.scores import Scores, refit

REASONS = ("mistake", "conflict", "copy", "outlier", "unjudged", "unreadable", "ok")
MOST_IMAGES = 200_000  # For a review, or a pile to label
_FOLDS, _FEWER_FOLDS_FROM = 10, 3000
_DISTRUSTED = 0.5  # The share of the doubted labels that the second round does not learn from.
_REFERENCES, _NEIGHBOUR, _LEAST_RATIO = 2000, 4, 2.0


@dataclass(frozen=True)
class Judgement:
    """What `review` says of one image.

    Attributes
    ----------
    index, path
        Its place among the images, and its name.
    label, suggested
        The label that it has, and the model's answer, which is None if it could not be judged.
        For tags, each is a tuple of them.
    reason : str
        One of `REASONS`.
    probability : float or None
        The model's probability for the label that it has, or for the most doubtful of its tags.
    detail : str
        The reason in words.
    """

    index: int
    path: str
    label: Any
    suggested: Any
    reason: str
    probability: float | None
    detail: str


def _scored(selection: Selection) -> Scores:
    """Cross-validate twice. The second time, the most doubtful labels are not learned from."""
    data, strata = selection.data, selection.data.split.strata
    folds = data.split.folds(_FOLDS // (1 + (len(strata) > _FEWER_FOLDS_FROM)))
    if not folds:
        raise DataError("There are too few independent images to judge any by the others")
    scored = refit(selection, folds, regraft=False)
    _, doubts, mistakes = scored.targets.doubts(scored.values)
    distrusted = np.argsort(-doubts, kind="stable")[: int(_DISTRUSTED * mistakes.sum())]
    left_out = np.isin(data.positions, scored.rows[distrusted])
    # A small class must not vanish for being hard.
    left_out &= (np.bincount(strata, left_out) <= np.bincount(strata) / 2)[strata]
    trusting = replace(selection, data=replace(data, split=data.split.holding_out(left_out)))
    return refit(trusting, folds, regraft=False)


def _strangeness(selection: Selection) -> np.ndarray:
    """Give each outlier's distance to a neighbour, over the usual one. Others get 0."""
    data = selection.data
    features, kinds = selection.choice.features, selection.choice.extractor.sources.kind
    steady = np.flatnonzero(kinds[features.sources] != KINDS["covariance"])
    steady = steady if len(steady) else np.arange(len(features))

    def points(rows: np.ndarray) -> np.ndarray:
        return normalise_rows(selection.fitter.design.fetch(rows), selection.fitter.norm)[steady].T

    chosen, distances = data.split.pick(_REFERENCES), []
    references, count = points(chosen), len(data.images)
    for rows in np.array_split(np.arange(count), -(-count // _REFERENCES)):
        squares = np.square(references).sum(axis=1) - 2 * (own := points(rows)) @ references.T
        squares[data.copies[rows, None] == data.copies[chosen]] = np.finfo(np.float32).max / 2
        rank = min(_NEIGHBOUR, len(chosen) - 1)
        distances.append(np.partition(squares, rank)[:, rank] + np.square(own).sum(axis=1))
    found = np.sqrt(np.concatenate(distances).clip(1e-6))
    ratios = found / np.median(found)
    return ratios * (strays(ratios) & (ratios > _LEAST_RATIO))


def review_labels(
    images: Images,
    labels: Any,
    options: Options,
    executor: Executor,
    *,
    regression: bool = False,
    groups: Any = None,
) -> list[Judgement]:
    """Judge every image, and list the most suspect first."""
    if len(images) > MOST_IMAGES:
        raise DataError(
            f"A review takes up to {MOST_IMAGES:,} images, and there are {len(images):,}"
        )
    data = load(images, labels, options, executor, regression=regression, groups=groups)
    order, failures, names = data.positions, data.images.failures, images.names
    pairs = order[conflicting_pairs(data.images, data.targets, data.copies)]
    size, recipe, _ = search(data := focused(data), options)
    data = data.resized(size)
    selection = select(data, learn_atoms(data, recipe.dictionary), recipe)
    scored, strangeness = _scored(selection), _strangeness(selection)[order.argsort()]
    selection.release()

    answers, doubts, mistakes = scored.targets.doubts(scored.values)
    suggested = dict(zip(scored.rows.tolist(), answers.tolist(), strict=True))
    given, doubt = data.targets.listed(labels), np.zeros(len(images))
    doubt[scored.rows] = doubts
    chances = {at: scored.targets.chance(doubt.item(at)) for at in suggested}
    alone = ("unjudged", "Too few other images have its label")
    found = {at: ("ok", "") if at in suggested else alone for at in range(len(images))}
    for at in np.flatnonzero(strangeness).tolist():
        times = strangeness[at]
        found[at] = "outlier", f"It is {times:.1f} times as far from other images as is usual"
    _, firsts, own = np.unique(data.copies, return_index=True, return_inverse=True)
    for at, first in np.c_[order, order[firsts[own]]].tolist():
        if at != first:
            found[at] = "copy", f"It is a copy or near copy of {names[first]}"
    for at in scored.rows[mistakes].tolist():
        found[at] = "mistake", data.targets.dispute(given[at], suggested[at], chances[at])
    for at, other in np.r_[pairs, pairs[:, ::-1]].tolist():
        found[at] = "conflict", f"The same picture is labelled {given[other]} as {names[other]}"
    for at, why in zip(order[list(failures)].tolist(), failures.values(), strict=True):
        found[at] = "unreadable", why.removeprefix(f"{names[at]}: ")

    def rank(at: int) -> tuple[int, float]:
        reason = found[at][0]
        return REASONS.index(reason), -(strangeness if reason == "outlier" else doubt)[at]

    def judgement(at: int) -> Judgement:
        reason, detail = found[at]
        answer = suggested.get(at)
        return Judgement(at, names[at], given[at], answer, reason, chances.get(at), detail)

    return [judgement(at) for at in sorted(found, key=rank)]
