"""Compare patchpool with other ways to learn from images on a CPU, and print Markdown tables.

    python benchmarks/against_peers.py DATA_FOLDER [--only PART] [--sets NAME...] [--peers-only]

DATA_FOLDER holds NAME-train.zip and NAME-test.zip for each set. Every method gets the same decoded
arrays and the same threads, and tunes itself on the training images. Times include resizing and
tuning, and exclude compilation and loading weights. The peers' features are extracted once a set,
so on the learning curve MOSAIKS draws its filters from all the training images, without labels.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from peers.base import peer_threads
from peers.heads import ridge_head
from peers.hog import HogSvm
from peers.markdown import print_table
from peers.mosaiks import Mosaiks
from peers.resnet18 import ResNet18Features
from peers.splits import Split, load_split, rows_per_class
from peers.trials import Conditions, Contender, FixedFeatureContender, Trial, patchpool_contender
from sklearn.metrics import mean_absolute_error, r2_score

PRESETS = ["auto", "fast"]
CURVE_COUNTS = [5, 20, 100, 300]
REGRESSION_SET = "eurosat"
GREEN_EXCESS = 10


def green_share(images: np.ndarray) -> np.ndarray:
    """Return each image's share of pixels whose excess green, 2G − R − B, marks vegetation."""
    excess = images @ np.array([-1, 2, -1], np.int16)
    return (excess > GREEN_EXCESS).mean(axis=(1, 2))


class Comparison:
    """Every method on one data set. Each `print_` method prints one table."""

    def __init__(
        self, name: str, train: Split, test: Split, conditions: Conditions, presets: list[str]
    ) -> None:
        self.name, self.train, self.test, self.conditions = name, train, test, conditions
        shared = (train.images, test.images, conditions)
        peers = [HogSvm(), Mosaiks(), ResNet18Features(size=128), ResNet18Features(size=224)]
        self.peers = [FixedFeatureContender(peer.name, *shared, peer) for peer in peers]
        self.reference = self.peers[-1]
        self.ours = [patchpool_contender(preset, *shared) for preset in presets]
        self.contenders: list[Contender] = [*self.peers, *self.ours]
        self._trials: dict[tuple[str, int], Trial] = {}

    def print_accuracy(self) -> None:
        for contender in self.ours:
            contender.warm_up(self.train.labels)
        print_table(
            f"{self.name}: {len(self.train.labels):,} training and {len(self.test.labels):,} test"
            f" images; {self.conditions}",
            [
                "Method",
                "Accuracy, %",
                "Training, s",
                "Of which features, s",
                "Predicted images/s",
                f"Training ÷ features of {self.reference.name}",
                f"Images/s ÷ those of {self.reference.name}",
            ],
            map(self._accuracy_row, self.contenders),
        )

    def print_curve(self) -> None:
        smallest_class = np.unique(self.train.labels, return_counts=True)[1].min()
        counts = [count for count in CURVE_COUNTS if count <= smallest_class]
        print_table(
            f"{self.name}: accuracy, %, by training images a class",
            ["Method", *map(str, counts)],
            (self._curve_row(contender, counts) for contender in self.contenders),
        )

    def print_regression(self) -> None:
        truth = green_share(self.test.images)
        print_table(
            f"{self.name}: regression on the share of vegetation-green pixels",
            ["Method", "R²", "Mean absolute error"],
            (
                [name, f"{r2_score(truth, guess):.3f}", f"{mean_absolute_error(truth, guess):.3f}"]
                for name, guess in self._predicted_shares()
            ),
        )

    def _classify(self, contender: Contender, per_class: int | None = None) -> Trial:
        """Run a trial, or recall it: a curve's last point is often the whole training set."""
        labels = self.train.labels
        rows = slice(None) if per_class is None else rows_per_class(labels, per_class)
        key = (contender.name, len(labels[rows]))
        if key not in self._trials:
            self._trials[key] = contender.run(labels, rows)
        return self._trials[key]

    def _accuracy_row(self, contender: Contender) -> list[str]:
        trial, reference = self._classify(contender), self._classify(self.reference)
        return [
            contender.name,
            f"{trial.accuracy(self.test.labels):.1f}",
            f"{trial.training_seconds:.1f}",
            "" if trial.extraction_seconds is None else f"{trial.extraction_seconds:.1f}",
            f"{trial.images_per_second:,.0f}",
            f"{trial.training_seconds / reference.extraction_seconds:.2f}",
            f"{trial.images_per_second / reference.images_per_second:.1f}",
        ]

    def _curve_row(self, contender: Contender, counts: list[int]) -> list[str]:
        trials = [self._classify(contender, count) for count in counts]
        return [contender.name, *(f"{trial.accuracy(self.test.labels):.1f}" for trial in trials)]

    def _predicted_shares(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each method's predictions, after a control that shows how linear the target is."""
        shares = green_share(self.train.images)
        control = ridge_head(regression=True).fit(self.train.images.mean(axis=(1, 2)), shares)
        yield "Mean colour + ridge", control.predict(self.test.images.mean(axis=(1, 2)))
        for contender in self.contenders:
            yield contender.name, contender.run(shares).predictions


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--only", choices=["accuracy", "curve", "regression"])
    parser.add_argument("--sets", nargs="+", default=["steel", "eurosat"], metavar="NAME")
    parser.add_argument("--peers-only", action="store_true", help="leave patchpool out")
    Conditions.add_options(parser)
    options = parser.parse_args()
    if options.only == "regression":
        if REGRESSION_SET not in options.sets:
            parser.error(f"the regression needs the set {REGRESSION_SET}")
        options.sets = [REGRESSION_SET]
    return options


def main() -> None:
    options = parse_options()
    conditions = Conditions.from_options(options)
    presets = [] if options.peers_only else PRESETS
    with peer_threads(conditions.threads):
        for name in options.sets:
            train = load_split(options.folder / f"{name}-train.zip")
            test = load_split(options.folder / f"{name}-test.zip")
            comparison = Comparison(name, train, test, conditions, presets)
            if options.only in (None, "accuracy"):
                comparison.print_accuracy()
            if options.only in (None, "curve"):
                comparison.print_curve()
            if options.only in (None, "regression") and name == REGRESSION_SET:
                comparison.print_regression()


if __name__ == "__main__":
    main()
