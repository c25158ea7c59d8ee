"""Measure how near the estimate is to the truth, and how well rare classes are caught.

    python benchmarks/honesty.py SETS_FOLDER [--only PART...]

SETS_FOLDER holds small/NAME, full/NAME and anomaly/NAME, each with train and test folders.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from peers.markdown import print_table
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score, roc_curve

from patchpool import PatchPoolClassifier, read_dataset
from patchpool.images import as_images
from patchpool.images.batches import load_all

RANDOM_SPLITS = ("rsscn7", "solar_cells", "blood_cells")
FEW_DEFECTS, MANY_DEFECTS = ("bottle", "fryum", "kolektor"), ("screw", "magnetic_tile")
RESAMPLES, RESAMPLED_IMAGES, SHUFFLES, DRAWS, DEFECTS = 40, 200, 40, 5, 8
THRESHOLD_DRAWS = 6
THRESHOLD_ROUTES = {
    "cross-validated": {"preset": "fast"},
    "held out": {"preset": "fast", "holdout": 0.2},
    "grafted": {"preset": "fast", "features": 100, "positive": 1, "recall": 0.9},
}

Rows = Iterator[list]


def both_splits(folder: Path) -> list:
    return [read_dataset(folder / split) for split in ("train", "test")]


def estimates(sets: Path) -> Rows:
    """Set | Estimate, % | Test, % | Training, s | With a fifth held out, s"""
    for name in RANDOM_SPLITS:
        train, test = both_splits(sets / "small" / name)
        seconds = []
        for holdout in (0.2, 0.2, None):  # The first warms up.
            started = time.perf_counter()
            model = PatchPoolClassifier(holdout=holdout).fit(*train)
            seconds.append(time.perf_counter() - started)
        yield [name, 100 * model.expected_["accuracy"], 100 * model.score(*test), *seconds[:0:-1]]


def coverage(sets: Path) -> Rows:
    """Set | Intervals that hold, of 40 | Mean width, points | Estimate less test, points"""
    for name in RANDOM_SPLITS:
        (images, labels), test = both_splits(sets / "small" / name)
        found, arrays = [], list(test.images)
        for seed in range(RESAMPLES):
            rows = np.sort(np.random.default_rng(seed).choice(len(labels), RESAMPLED_IMAGES, False))
            model = PatchPoolClassifier().fit(images[rows], labels[rows])
            (low, high), truth = model.expected_["interval"], model.score(arrays, test.labels)
            found.append([low <= truth <= high, high - low, model.expected_["accuracy"] - truth])
        held, width, bias = np.mean(found, axis=0)
        yield [name, held * RESAMPLES, 100 * width, 100 * bias]


def chance(sets: Path) -> Rows:
    """Random labels | Balanced accuracy less chance, points | Its standard error | Warned, %"""
    images = read_dataset(sets / "small" / "rsscn7" / "train").images
    pixels = np.array([image[::12, ::12] for image in images])
    for sizes in ((50, 50), (40,) * 5, (200, 8)):
        found, labels = [], np.arange(len(sizes)).repeat(sizes)
        for seed in range(SHUFFLES):
            rows = np.random.default_rng(seed).choice(len(pixels), len(labels), False)
            record = PatchPoolClassifier().fit(pixels[rows], labels).model_.record
            warned = any("no better" in text for text in record.warnings)
            found.append([100 * (record.expected["balanced_accuracy"] - 1 / len(sizes)), warned])
        excess, warned = np.transpose(found)
        yield [
            " + ".join(map(str, sizes)),
            excess.mean(),
            excess.std() / SHUFFLES**0.5,
            100 * warned.mean(),
        ]


def with_defects(folder: Path, seed: int, *counts: int) -> list[tuple[list[str], np.ndarray]]:
    """The good training images with some defects, any more defects, then the other images."""
    train, test = both_splits(folder)
    names, bad = np.array(test.images.names), test.labels != "good"
    first, *more, rest = np.split(
        np.random.default_rng(seed).permutation(names[bad]), np.cumsum(counts)
    )
    parts = (train.images.names, first), *(([], each) for each in more), (names[~bad], rest)
    return [
        ([*good, *flawed], np.repeat([0, 1], [len(good), len(flawed)])) for good, flawed in parts
    ]


def rare(sets: Path) -> Rows:
    """Set | Balanced accuracy, % | At best | Caught | False alarms | Needed for 95%"""
    for name in FEW_DEFECTS:
        found = []
        for seed in range(DRAWS):
            train, (paths, truth) = with_defects(sets / "anomaly" / name, seed, DEFECTS)
            # The threshold changes nothing else, so the likeliest class is the default's answer.
            model = PatchPoolClassifier(positive=1, recall=0.95).fit(*train)
            chances = model.predict_proba(paths)[:, 1]
            flagged = chances >= model.model_.task.threshold.value
            alarms, caught, _ = roc_curve(truth, chances, drop_intermediate=False)
            default, best = (
                balanced_accuracy_score(truth, chances > 0.5),
                (1 + caught - alarms).max() / 2,
            )
            rates = flagged[truth == 1].mean(), flagged[truth == 0].mean()
            found.append([default, best, *rates, alarms[caught >= 0.95][0]])
        yield [name, *100 * np.mean(found, axis=0)]


def thresholds(sets: Path) -> Rows:
    """Task | Route | Misses, of 10% | False alarms, of 5% | The same of 1%"""
    for name, draw in _threshold_tasks(sets):
        for route, options in THRESHOLD_ROUTES.items():
            found = []
            for seed in range(THRESHOLD_DRAWS):
                (images, labels), (new, truth) = draw(np.random.default_rng(seed))
                model = PatchPoolClassifier(**options).fit(images, labels)
                held, chances = model.model_.held_out, model.predict_proba(new)[:, 1]
                known = model.model_.task.probabilities(held.scores.astype(float))[:, 1]
                # Plain quantiles, with none of the margin that a stored threshold adds.
                low = np.quantile(known[held.truth == 1], 0.1, method="weibull")
                highs = np.quantile(known[held.truth == 0], [0.95, 0.99], method="weibull")
                alarms = (chances[truth == 0, None] > highs).mean(axis=0)
                found.append([(chances[truth == 1] < low).mean(), *alarms])
            yield [f"{name} | {route}", *100 * np.mean(found, axis=0)]


def _threshold_tasks(sets: Path) -> Iterator[tuple[str, Callable]]:
    def waves(strength: float, counts: tuple[int, int], rng: np.random.Generator) -> Iterator:
        for sizes in (counts, (3000, 3000)):
            labels = np.repeat([0, 1], sizes)
            phases = np.mgrid[:12, :12][labels] + rng.uniform(0, 6.3, (len(labels), 1, 1))
            yield rng.normal(128 + strength * np.sin(phases), 30).clip(0, 255).astype("u1"), labels

    def cells(rng: np.random.Generator) -> Iterator:
        for rows in np.split(rng.permutation(len(pixels)), [600]):
            yield pixels[rows], 1 * (grades[rows] != "p000")

    yield "No signal", partial(waves, 0, (300, 300))
    yield "Faint waves", partial(waves, 7, (300, 300))
    yield "Faint waves, 40 of one kind", partial(waves, 9, (560, 40))
    images, grades = read_dataset(sets / "full" / "solar_cells" / "train")
    pixels = np.array([image[::6, ::6] for image in images])
    yield "Flawed solar cells", cells


def stream(sets: Path) -> Rows:
    """Set | Balanced accuracy before, % | After `partial_fit` | With the head refitted"""
    for name in MANY_DEFECTS:
        count = 100 if name == "magnetic_tile" else 70  # There are only 119 flawed screws.
        parts = first, more, test = with_defects(sets / "anomaly" / name, 0, DEFECTS, count)
        classifier = PatchPoolClassifier().fit(*first)
        model, scores = (
            classifier.model_,
            [balanced_accuracy_score(test[1], classifier.predict(test[0]))],
        )
        for rows in np.split(np.arange(count), count // 10):
            classifier.partial_fit(np.take(more[0], rows), more[1][rows])
        scores.append(balanced_accuracy_score(test[1], classifier.predict(test[0])))
        *known, new = (
            model.head.norm.forward(model.encoder(load_all(as_images(paths), model.pixel_format)))
            * model.head.prior_scales
            for paths, _ in parts
        )
        head = LogisticRegressionCV(
            Cs=np.logspace(-4, 0, 5), class_weight="balanced", scoring="balanced_accuracy"
        )
        head.fit(np.vstack(known), np.r_[first[1], more[1]])
        yield [
            name,
            *100 * np.array([*scores, balanced_accuracy_score(test[1], head.predict(new))]),
        ]


def main() -> None:
    parts = {
        part.__name__: part for part in (estimates, coverage, chance, rare, thresholds, stream)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, metavar="SETS_FOLDER")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.only:
        rows = (
            [title, *(f"{each:.1f}" for each in rest)] for title, *rest in parts[name](options.sets)
        )
        print_table(name.capitalize(), parts[name].__doc__.split(" | "), rows)


if __name__ == "__main__":
    main()
