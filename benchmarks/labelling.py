"""Measure `review` and `label`: python benchmarks/labelling.py SETS_FOLDER"""

import argparse
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from peers.markdown import print_table

from patchpool import read_dataset, review
from patchpool.datasets import Dataset
from patchpool.datasets.origins import ACCEPTED, CORRECTED, DRAWN, OWN
from patchpool.images.batches import load_all
from patchpool.labelling.pile import Pile
from patchpool.labelling.saving import learn, plan_lesson
from patchpool.labelling.source import Given
from patchpool.labelling.teacher import BATCH, Teacher
from patchpool.shards import open_executor
from patchpool.training.options import Options

SETS = ("rsscn7", "blood_cells", "tomato", "trashnet")
ASKED, AT_RANDOM, CHECKS = 100, (100, 200), 2


def mistakes(sets: Path, draws: int) -> Iterator[list]:
    """Set | Changed labels in the top twentieth, %"""
    for name in SETS:
        images, labels = read_dataset(sets / "small" / name / "train")
        classes, numbers = np.unique(labels, return_inverse=True)
        rng = np.random.default_rng(0)
        changed = rng.choice(len(labels), len(labels) // 20, replace=False)
        numbers[changed] = (numbers[changed] + rng.integers(1, len(classes), len(changed))) % len(
            classes
        )
        top = [each.index for each in review(images, classes[numbers])[: len(changed)]]
        yield [name, 100 * np.isin(changed, top).mean()]


def labelled(pile: Pile, truth: np.ndarray, origins: np.ndarray) -> Teacher:
    """The page's state when the images that have `origins` have these labels."""
    nothing, labels = np.zeros(len(truth), bool), np.where(origins != "", truth, -1)
    return Teacher(pile, pile.ready, labels, truth.max() + 1, nothing, origins.copy(), nothing)


def answer(teacher: Teacher, truth: np.ndarray, *, checking: bool) -> Teacher:
    """Give true labels to one batch of Teach, or of Check."""
    asked, drawn = ([], teacher.at_random(BATCH)) if checking else teacher.questions()
    origins = teacher.origins.copy()
    origins[asked], origins[drawn] = OWN, DRAWN if teacher.can_spare_labels else OWN
    if teacher.proposer is not None:
        right = teacher.proposer.probabilities[asked].argmax(axis=1) == truth[asked]
        origins[asked] = np.where(right, ACCEPTED, CORRECTED)
    return labelled(teacher.pile, truth, origins)


def sessions(data: Dataset, draws: int) -> Iterator[tuple[Teacher, np.ndarray]]:
    """Yield the state after 100 labels under Teach, and the truth, for several random orders."""
    truth = np.unique(data.labels, return_inverse=True)[1]
    pile = Pile(data.images, data.images.names, Options())
    with open_executor() as executor:
        pile.encode(executor, np.zeros(len(truth), bool))
    for seed in range(draws):
        pile.order = np.random.default_rng(seed).permutation(len(truth))
        teacher = labelled(pile, truth, np.full(len(truth), "", "U9"))
        while np.count_nonzero(teacher.labels >= 0) < ASKED:
            teacher = answer(teacher, truth, checking=False)
        yield teacher, truth


def proposals_accuracy(teacher: Teacher, data: Dataset) -> float:
    at, head = teacher._best
    embedding = teacher.pile.embeddings[at]
    scores = embedding(load_all(data.test.images, embedding.encoder.pixel_format)) @ head.weights
    return 100 * np.mean(np.unique(data.labels)[scores.argmax(axis=1)] == data.test.labels)


def replay(sets: Path, draws: int) -> Iterator[list]:
    """Set | 100 asked for | 100 at random | 200 at random | Estimate after accepting all | Truth"""
    for name in SETS:
        data, rows = read_dataset(sets / "small" / name), []
        for teacher, truth in sessions(data, draws):
            pile, places = teacher.pile, teacher.pile.order.argsort()
            others = (labelled(pile, truth, np.where(places < n, OWN, "")) for n in AT_RANDOM)
            row = [proposals_accuracy(each, data) for each in (teacher, *others)]
            for _ in range(CHECKS):
                teacher = answer(teacher, truth, checking=True)
            rest, proposed = teacher.labels < 0, teacher.proposer.probabilities.argmax(axis=1)
            origins = np.where(rest, ACCEPTED, teacher.origins)
            hasty = labelled(pile, np.where(rest, proposed, truth), origins)
            rows.append([*row, 100 * hasty.estimate()["rate"], proposals_accuracy(hasty, data)])
        yield [name, *np.mean(rows, axis=0)]


def saved(sets: Path, draws: int) -> Iterator[list]:
    """Set | Proposals from 100 asked for | The saved model"""
    for name in SETS:
        data, rows = read_dataset(sets / "small" / name), []
        for teacher, truth in sessions(data, draws):
            lesson = plan_lesson(teacher, np.unique(data.labels).tolist(), [Given()] * len(truth))
            with open_executor() as executor:
                result = learn(replace(lesson, test=data.test), teacher.pile.options, executor)[1]
            rows.append([proposals_accuracy(teacher, data), 100 * result["test"]["rate"]])
        yield [name, *np.mean(rows, axis=0)]


def main() -> None:
    parts = {part.__name__: part for part in (mistakes, replay, saved)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, metavar="SETS_FOLDER")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--draws", type=int, default=8)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.only:
        rows = list(parts[name](options.sets, options.draws))
        rows.append(["Mean", *np.mean([row[1:] for row in rows], axis=0)])
        shown = ([title, *(f"{each:.1f}" for each in rest)] for title, *rest in rows)
        print_table(name.capitalize(), " ".join(parts[name].__doc__.split()).split(" | "), shown)


if __name__ == "__main__":
    main()
