"""Training the model that the page saves, from the labels and from proposals for the rest."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.origins import ACCEPTED, DRAWN, fair_to_score, lone_group
from patchpool.errors import DataError
from patchpool.evaluation.scoring import evaluate
from patchpool.labelling.source import Given
from patchpool.labelling.teacher import ENOUGH_TO_SCORE, Teacher
from patchpool.model.model import Model
from patchpool.progress import Caution
from patchpool.shards import Executor
from patchpool.training.options import Options
from patchpool.training.pipeline import train

MOST_IMAGES = 2400  # Proposals fill the training set up to this, which keeps the wait short.
_SCORED_SHARE = 0.2
_FEWEST_PROPOSED = 0.1  # For each label. Fewer would teach little, and cost most of the estimate.
TRAINING_SPLITS = ("", "train")


@dataclass(frozen=True, eq=False)
class Lesson:
    """What a model learns from. `training` has `proposed` images that have no label."""

    training: Dataset
    proposed: int
    test: Dataset | None


def plan_lesson(teacher: Teacher, classes: list[str], given: list[Given]) -> Lesson:
    """Obey the splits and groups, and keep the labels to be scored away from the proposals."""
    pile, names = teacher.pile, np.array(classes)
    _, groups, splits = map(np.array, zip(*given, strict=True))
    has_label = teacher.labels >= 0
    has_label[list(pile.failures)] = False
    labelled = has_label & np.isin(splits, TRAINING_SPLITS)
    if len(np.unique(teacher.labels[labelled])) < 2:
        raise DataError("A model needs labelled training images of two or more classes")

    # An image of no known split or group may be a test image, or show the same subject as one.
    unlabelled = teacher.ready & (teacher.labels < 0) & ~teacher.skipped
    is_placed = (splits == ("train" if any(splits) else "")) & ((groups != "") | (not any(groups)))
    proposed = pile.in_order(unlabelled & is_placed)[: max(MOST_IMAGES - labelled.sum(), 0)]
    verified = labelled.copy()
    verified[labelled] = fair_to_score(teacher.origins[labelled].tolist(), not unlabelled.any())
    labels = teacher.labels.copy()
    if len(proposed) < _FEWEST_PROPOSED * labelled.sum():
        proposed = proposed[:0]
    else:
        verified = _few_to_score(teacher, labelled, verified)
        blind = replace(teacher, origins=np.where(verified, DRAWN, ACCEPTED), held_out=~labelled)
        if blind.proposer is None:
            proposed = proposed[:0]
        else:
            labels[proposed] = blind.proposer.probabilities[proposed].argmax(axis=1)

    def dataset(rows: np.ndarray) -> Dataset:
        images = pile.images.take(rows)
        own = [group or lone_group(str(row)) for group, row in zip(groups[rows], rows, strict=True)]
        return Dataset(images, names[labels[rows]], np.array(own) if any(groups[rows]) else None)

    rows = np.union1d(np.flatnonzero(labelled), proposed)
    training = dataset(rows)
    training = replace(training, images=training.images.with_verified(verified[rows]))
    tests = (np.flatnonzero(has_label & (splits == split)) for split in ("test", "val"))
    return Lesson(training, len(proposed), next((dataset(own) for own in tests if len(own)), None))


def _few_to_score(teacher: Teacher, labelled: np.ndarray, fair: np.ndarray) -> np.ndarray:
    """Choose the labels that the proposals do without, so that the model can be scored on them."""
    most = min(max(int(_SCORED_SHARE * labelled.sum()), ENOUGH_TO_SCORE), labelled.sum() // 2)
    drawn = teacher.origins == DRAWN
    # The others have taught the page's proposals, so no more of them are taken than their share.
    others = teacher.pile.in_order(fair & ~drawn)
    rows = np.r_[teacher.pile.in_order(fair & drawn), others[: int(_SCORED_SHARE * len(others))]]
    return np.isin(np.arange(len(fair)), rows[:most])


def learn(lesson: Lesson, options: Options, executor: Executor) -> tuple[Model, dict[str, Any]]:
    """Train a model, and say how good it is."""
    data, options = lesson.training, replace(options, skip_unreadable=True)
    model = train(data.images, data.labels, options, executor, groups=data.groups).model
    tested = lesson.test and evaluate(model, lesson.test, executor, skip_unreadable=True)
    record = model.record
    if lesson.proposed:
        text = f"{lesson.proposed:,} training images had no label, and were learned as proposed."
        model = replace(model, record=replace(record, warnings=[*record.warnings, Caution(text)]))
    return model, {
        "labelled": len(data.labels) - lesson.proposed,
        "proposed": lesson.proposed,
        "estimate": _accuracy(record.expected),
        "test": _accuracy(tested.metrics) if tested else None,
        "warnings": record.warnings,
    }


def _accuracy(metrics: dict[str, Any] | None) -> dict[str, Any] | None:
    if not metrics:
        return None
    return {"rate": metrics["accuracy"], "interval": metrics["interval"], "of": metrics["images"]}
