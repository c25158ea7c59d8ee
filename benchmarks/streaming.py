"""Fit on a tenth of a data set, and stream the rest, shuffled or sorted by class.

    python benchmarks/streaming.py TRAIN TEST [--preset P] [--batches N ...] [--images N]

Images are encoded once, and then given to the arithmetic of `partial_fit`. The model is saved and
loaded ten times along each stream.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from peers.markdown import print_table

from patchpool.datasets import read_dataset
from patchpool.images.batches import measure_all
from patchpool.model.model import Model
from patchpool.model.storage import load_model, save_model
from patchpool.shards import open_executor
from patchpool.tasks.labels import number_labels
from patchpool.training.options import PRESETS, Options
from patchpool.training.pipeline import train
from patchpool.updating.partial_fit import learn_from_features

CHECKPOINTS = 10


def streamed(
    model: Model, pooled: np.ndarray, truth: np.ndarray, order: np.ndarray, size: int
) -> Iterator[Model]:
    """Yield the model at each checkpoint, as read back from its file."""
    starts = np.arange(0, len(order), size)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        for part in np.array_split(starts, CHECKPOINTS):
            for start in part:
                rows = order[start : start + size]
                model = learn_from_features(model, pooled[rows], truth[rows], np.ones(len(rows)))
            save_model(model, path)
            yield (model := load_model(path))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--preset", choices=PRESETS, default="fast")
    parser.add_argument("--features", type=int)
    parser.add_argument("--atoms", type=int)
    parser.add_argument("--batches", type=int, nargs="+", default=[32, 500, 4500])
    parser.add_argument("--images", type=int, help="use only this many training images")
    arguments = parser.parse_args()
    data, test = read_dataset(arguments.train), read_dataset(arguments.test)
    chosen = np.random.default_rng(0).permutation(len(data.labels))[: arguments.images]
    images, labels, tenth = data.images[chosen], data.labels[chosen], len(chosen) // 10
    options = Options(arguments.preset, atoms=arguments.atoms, features=arguments.features)
    with open_executor() as executor:
        model = train(images[:tenth], labels[:tenth], options, executor).model
        pooled, test_pooled = (
            measure_all(model.encoder, x, model.pixel_format, executor, "Encoding")
            for x in (images, test.images)
        )
    truth, test_truth = (number_labels(model.task.classes, y)[0] for y in (labels, test.labels))

    def accuracy(model: Model) -> float:
        return 100 * float(np.mean(model.head.scores(test_pooled).argmax(axis=1) == test_truth))

    rest = np.arange(tenth, len(truth))
    orders = {"Shuffled": rest, "Sorted by class": rest[np.argsort(truth[rest], kind="stable")]}

    def rows() -> Iterator[list[str]]:
        for name, order in orders.items():
            for size in arguments.batches:
                path = list(map(accuracy, streamed(model, pooled, truth, order, size)))
                figures = (min(path), path[-1])
                yield [name, f"{size:,}", *(f"{figure:.1f}" for figure in figures)]

    print_table(
        f"{len(model.encoder.features):,} features: {accuracy(model):.1f}% on a tenth",
        ["Stream", "Batch", "Lowest on the way, %", "At the end, %"],
        rows(),
    )


if __name__ == "__main__":
    main()
