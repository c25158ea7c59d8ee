"""What two models of each task are compared by, over all the images and for each one."""

from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from patchpool.errors import DataError
from patchpool.evaluation.comparison.answering import SIDES, Answers
from patchpool.messages import counted, number_text, percent, some_of
from patchpool.stats.curves import roc_area
from patchpool.tasks import Classification, Detection, Regression, Segmentation, Tagging, Task
from patchpool.tasks.anomalies.findings import familiar
from patchpool.tasks.regions.metrics import HITS, TRUE, mean_iou
from patchpool.tasks.tags.truth import TagList
from patchpool.tasks.task import UNKNOWN, Truth

_LEAST_MOVE = 0.1  # Of the mean error. Values and outlines always move a little.


class Figure(NamedTuple):
    """A figure: its key in JSON, its title, and how `paired_difference` measures it."""

    name: str
    title: str
    measure: Callable[[np.ndarray], np.ndarray]
    weights: np.ndarray
    is_rate: bool = True
    is_share: bool = True  # From 0 to 1, and so shown as a percentage.
    lower_is_better: bool = False


class Judged(NamedTuple):
    """The `figures`, the main one first, and each image's `errors` (2, images).

    An answer changed if its `moves` is over the `margin`. `words(row)` gives the truth, the old
    answer and the new one.
    """

    figures: list[Figure]
    errors: np.ndarray
    moves: np.ndarray
    words: Callable[[int], Sequence[str]]
    margin: float = 0
    warnings: Sequence[str] = ()


@singledispatch
def judge(old: Task, new: Any, truths: Sequence[Truth], answers: Answers) -> Judged:
    """Judge two tasks of one kind, each of which has its own view of the truth."""
    raise NotImplementedError


def _mean(name: str, title: str, values: np.ndarray, weights: np.ndarray, **more: bool) -> Figure:
    """Make the figure that is a weighted mean of `values` (2, images)."""
    weighted = values * weights

    def means(rows: np.ndarray) -> np.ndarray:
        # All are summed alike, so that a perfect rate is exactly 1, and equal models are equal.
        return np.array([own[rows].sum() for own in weighted]) / weights[rows].sum()

    return Figure(name, title, means, weights, **more)


def _balancing(kinds: np.ndarray) -> np.ndarray:
    """Weigh the images so that every kind counts the same."""
    _, own, sizes = np.unique(kinds, return_inverse=True, return_counts=True)
    return 1 / sizes[own]


@judge.register
def _(old: Classification, new: Any, truths: Sequence[Truth], answers: Answers) -> Judged:
    tasks, labels = (old, new), np.array(truths[0].names)[truths[0].values]
    found = [task.answer(own) for task, own in zip(tasks, answers.scores, strict=True)]
    said = [np.array(task.names)[own] for task, (_, own) in zip(tasks, found, strict=True)]
    right, warnings = np.array([own == labels for own in said]), []
    figures = [
        _mean("accuracy", "Accuracy", right, np.ones(len(labels))),
        _mean("balanced_accuracy", "Balanced accuracy", right, _balancing(labels)),
    ]
    known = [np.isin(labels, task.names) for task in tasks]
    for side, own in zip(SIDES, known, strict=True):
        if not own.any():
            raise DataError(
                f"The {side} model has none of these images' classes: "
                f"{some_of(np.unique(labels).tolist())}"
            )
        if not own.all():
            warnings.append(
                f"The {side} model has no class {some_of(np.unique(labels[~own]).tolist())}, so it "
                f"is wrong on {counted(int((~own).sum()), 'image')} whatever it answers."
            )
    if (known[0] != known[1]).any():
        shared = np.all(known, axis=0)
        figures.append(_mean("shared_accuracy", "Accuracy on shared classes", right, 1.0 * shared))

    chances = np.array([each[np.arange(len(each)), decisions] for each, decisions in found])

    def words(row: int) -> list[str]:
        answered = (f"{own[row]} ({p:.1%})" for own, p in zip(said, chances[:, row], strict=True))
        return [str(labels[row]), *answered]

    moves = (said[0] != said[1]) * (1 + chances.sum(axis=0))  # The surest change the most.
    return Judged(figures, 1.0 - right, moves, words, warnings=warnings)


def _average_precisions(truth: np.ndarray, scores: np.ndarray) -> Callable[[np.ndarray], float]:
    """Rank (images, tags) once, to give the mean average precision of many masks of images."""
    ranks = [np.unique(-own, return_inverse=True)[1] for own in scores.T]
    sides = np.array([truth.T == 1, truth.T != UNKNOWN])

    def mean(rows: np.ndarray) -> float:
        each = []
        for own, positive, known in zip(ranks, *(sides & rows), strict=True):
            if positive.any():
                hits, answered = np.bincount(own, positive), np.bincount(own, known).cumsum()
                each.append(hits @ (hits.cumsum() / answered.clip(1)) / hits.sum())
        return float(np.mean(each)) if each else np.nan

    return mean


@judge.register
def _(old: Tagging, new: Any, truths: Sequence[Truth], answers: Answers) -> Judged:
    tasks, shared = (old, new), [name for name in new.names if name in old.names]
    places = [[task.names.index(name) for name in shared] for task in tasks]
    truth = truths[1].values[:, places[1]]
    if not (known := truth != UNKNOWN).any():
        listed = (some_of(task.names) for task in tasks)
        raise DataError(f"The labels have no tag that both models know: {' against '.join(listed)}")
    scores = [own[:, at] for own, at in zip(answers.scores, places, strict=True)]
    said = np.array(
        [t.answer(own)[1][:, at] for t, own, at in zip(tasks, answers.scores, places, strict=True)]
    )
    errors = 1.0 * ((said != truth) & known).sum(axis=2)
    mixed = np.flatnonzero((truth == 1).any(axis=0) & (truth == 0).any(axis=0))
    means = [_average_precisions(truth[:, mixed], own[:, mixed]) for own in scores]
    weights = sum((_balancing(truth[:, at]) * known[:, at] for at in mixed), np.zeros(len(truth)))

    def precisions(rows: np.ndarray) -> np.ndarray:
        return np.array([mean(rows) for mean in means])

    def words(row: int) -> list[str]:
        listed = (np.array(shared)[own[row] == 1] for own in (truth, *said))
        return [str(TagList(own)) for own in listed]

    figures = [
        Figure("average_precision", "Mean average precision", precisions, weights),
        _mean("exact_match", "Exact matches", errors == 0, 1.0 * known.any(axis=1)),
    ]
    others = sorted(set(old.names) ^ set(new.names))
    warnings = [f"Not compared, since only one model has them: {some_of(others)}."] * bool(others)
    return Judged(figures, errors, 1.0 * (said[0] != said[1]).sum(axis=1), words, warnings=warnings)


@judge.register
def _(old: Regression, new: Any, truths: Sequence[Truth], answers: Answers) -> Judged:
    truth, said = truths[0].values, np.array(answers.scores)
    errors, moves = np.abs(said - truth).mean(axis=2), np.abs(said[1] - said[0]).mean(axis=1)
    kind = {"is_rate": False, "is_share": False, "lower_is_better": True}
    figure = _mean("mae", "Mean absolute error", errors, np.ones(len(truth)), **kind)

    def words(row: int) -> list[str]:
        return [some_of(list(map(number_text, own[row])), 6) for own in (truth, *said)]

    return Judged([figure], errors, moves, words, _LEAST_MOVE * errors.mean())


@judge.register
def _(old: Detection, new: Any, truths: Sequence[Truth], answers: Answers) -> Judged:
    if (truths[0].values != truths[1].values).any():
        raise DataError("The detectors take different classes to be good. Name each with `good`")
    flawed, scores = truths[0].values == 1, np.hstack(answers.scores).T
    said = np.array([t.answer(own)[1] for t, own in zip((old, new), answers.scores, strict=True)])
    wrong = 1.0 * (said != flawed)

    def areas(rows: np.ndarray) -> np.ndarray:
        return np.array([roc_area(flawed[rows], own[rows]) for own in scores], float)

    def words(row: int) -> list[str]:
        why = (f"score {s:.3g}" if familiar(s) else "unfamiliar" for s in scores[:, row])
        answered = (f"{old.names[at]} ({own})" for at, own in zip(said[:, row], why, strict=True))
        return [truths[0].names[truths[0].strata[row]], *answered]

    figures = [
        Figure("auroc", "AUROC", areas, _balancing(flawed) * (0 < flawed.sum() < len(flawed))),
        _mean("misses", "Misses", wrong, 1.0 * flawed, lower_is_better=True),
        _mean("false_alarms", "False alarms", wrong, 1.0 * ~flawed, lower_is_better=True),
    ]
    return Judged(figures, wrong, 1.0 * (said[0] != said[1]), words)


@judge.register
def _(old: Segmentation, new: Any, truths: Sequence[Truth], answers: Answers) -> Judged:
    tallies = np.array(answers.scores)
    if not (labelled := tallies[0, :, TRUE].sum(axis=1)).any():
        raise DataError("No pixel of these masks is labelled, so there is nothing to score")
    errors = (labelled - tallies[:, :, HITS].sum(axis=2)) / labelled.clip(1)

    def overlaps(rows: np.ndarray) -> np.ndarray:
        return mean_iou(tallies[:, rows].sum(axis=1))

    def words(row: int) -> list[str]:
        return ["", *(f"{percent(1 - own)} of pixels right" for own in errors[:, row])]

    figure = Figure("mean_iou", "Mean IoU", overlaps, 1.0 * labelled, is_rate=False)
    text = "The segmenters have different classes, and each is scored on the classes of both."
    warnings = [text] * (len(old.names) != len(new.names))
    moves = answers.differing / labelled.clip(1)
    return Judged([figure], errors, moves, words, _LEAST_MOVE * errors.mean(), warnings)
