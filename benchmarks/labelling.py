"""Measure `review` and `label`: python benchmarks/labelling.py SETS_FOLDER"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from peers.markdown import print_table

from patchpool import PatchPoolClassifier, read_dataset, review
from patchpool.images.batches import load_all
from patchpool.labelling.pile import Pile
from patchpool.labelling.teacher import Teacher
from patchpool.shards import open_executor
from patchpool.training.options import Options

SETS = ("rsscn7", "blood_cells", "tomato", "trashnet")
ASKED, DRAWN = 100, (100, 150, 200)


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


def replay(sets: Path, draws: int) -> Iterator[list]:
    """Set | 100 asked for | 100 at random | 150 | 200 | Model of 100 asked | Of 200 at random"""
    for name in SETS:
        data, rows = read_dataset(sets / "small" / name), []
        classes, truth = np.unique(data.labels, return_inverse=True)
        pile, nothing = Pile(data.images, data.images.names, Options()), np.zeros(len(truth), bool)
        with open_executor() as executor:
            pile.encode(executor, nothing)
        pixels = load_all(data.test.images, pile.embeddings[0].encoder.pixel_format)
        tests = [embedding(pixels) for embedding in pile.embeddings]

        def teacher(known, pile=pile, truth=truth, nothing=nothing) -> Teacher:
            labels = np.where(np.isin(np.arange(len(truth)), known), truth, -1)
            return Teacher(pile, pile.ready, labels, truth.max() + 1, nothing)

        for seed in range(draws):
            pile.order, asked = np.random.default_rng(seed).permutation(len(truth)), []
            while len(asked) < ASKED:
                asked += teacher(asked).questions()
            heads = [teacher(known)._best for known in (asked, *(pile.order[:n] for n in DRAWN))]
            answers = [classes[(tests[at] @ head.weights).argmax(axis=1)] for at, head in heads]
            rows.append([100 * np.mean(each == data.test.labels) for each in answers])
        # The saved model is trained as any other is. That is slower, so it gets only the last draw.
        saved = (
            PatchPoolClassifier().fit(*data.take(np.sort(known)))
            for known in (asked, pile.order[: DRAWN[-1]])
        )
        yield [name, *np.mean(rows, axis=0), *(100 * each.score(*data.test) for each in saved)]


def main() -> None:
    parts = {part.__name__: part for part in (mistakes, replay)}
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
