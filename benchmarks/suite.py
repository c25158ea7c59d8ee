"""Compare patchpool with pretrained networks on seven narrow sets, and print Markdown tables.

    python benchmarks/suite.py SETS_FOLDER DATA_FOLDER [--only PART...] [--picture PNG]

SETS_FOLDER holds small/NAME and full/NAME, each with train and test folders. DATA_FOLDER holds
steel-train.zip and steel-test.zip. Every method gets the same decoded arrays and threads. The
peers' features and answers are cached, but their speed is measured in each run, on a sample.
"""

import argparse
import io
import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from peers.base import FixedFeaturePeer, peer_threads
from peers.cache import Cache
from peers.dinov2 import DinoV2Features
from peers.fine_tuned import FineTunedResNet18
from peers.markdown import print_table
from peers.picture import draw
from peers.resnet18 import ResNet18Features
from peers.splits import rows_per_class
from peers.timing import best_in_turns, warm_rate
from peers.trials import Conditions
from PIL import Image

import patchpool
from patchpool import PatchPoolClassifier

SETS = ["steel", "rsscn7", "solar_cells", "blood_cells", "tomato", "trashnet", "colorectal"]
PARTS = ["accuracy", "speed", "steadiness", "few", "full"]
FEW_COUNTS = [5, 20]
Images = list[np.ndarray]


def compressed(image: np.ndarray) -> np.ndarray:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


def lit(gain: float, image: np.ndarray) -> np.ndarray:
    return np.rint(np.arange(256) * gain).clip(0, 255).astype(np.uint8)[image]


def moved(image: np.ndarray) -> np.ndarray:
    down, right = (round(0.02 * side) for side in image.shape[:2])
    return np.pad(image, [(down, 0), (right, 0), (0, 0)], mode="edge")[:-down, :-right]


def averaged(image: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
    """Shrink by area averaging, to `size` or else to half."""
    height, width = size or (image.shape[0] // 2, image.shape[1] // 2)
    return np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.BOX))


def decoded(path: Path) -> tuple[Images, np.ndarray]:
    """Read a data set as RGB arrays, which may differ in size."""
    images, labels = patchpool.read_dataset(path)
    return [np.broadcast_to(image, (*image.shape[:2], 3)).copy() for image in images], labels


@dataclass
class Bench:
    """One data set, and what each method makes of it. Each public method gives a table's cells."""

    train_path: Path
    test_path: Path
    peers: list[FixedFeaturePeer]
    cache: Cache
    conditions: Conditions

    def __post_init__(self) -> None:
        self.train, self.labels = decoded(self.train_path)
        self.test, self.truth = decoded(self.test_path)

    def _fit(self, preset: str, rows: Iterable[int] | None = None) -> PatchPoolClassifier:
        rows = list(range(len(self.train)) if rows is None else rows)
        classifier = PatchPoolClassifier(preset=preset, n_jobs=self.conditions.threads)
        return classifier.fit([self.train[row] for row in rows], self.labels[rows])

    @cached_property
    def _default(self) -> tuple[PatchPoolClassifier, float]:
        return self.conditions.timed(self._fit, "auto")

    def _percent(self, answers: np.ndarray) -> float:
        return 100 * float(np.mean(answers == self.truth))

    def _peers(self, rows: np.ndarray | slice = slice(None)) -> dict[str, float]:
        scores = {}
        for peer in self.peers:
            known, unknown = (self.cache.features(peer, each) for each in (self.train, self.test))
            head = peer.new_head(regression=False).fit(known[rows], self.labels[rows])
            scores[peer.name] = self._percent(head.predict(unknown))
        return scores

    def full(self) -> dict[str, float]:
        return {"patchpool": self._percent(self._default[0].predict(self.test))} | self._peers()

    def accuracy(self) -> dict[str, float]:
        def fine_tune() -> np.ndarray:
            return FineTunedResNet18().fit(self.train, self.labels).predict(self.test)

        tuned = self.cache.answers(FineTunedResNet18.name, self.train + self.test, fine_tune)
        fast = {"patchpool, `fast`": self._percent(self._fit("fast").predict(self.test))}
        return fast | self.full() | {FineTunedResNet18.name: self._percent(tuned)}

    def few(self) -> dict[str, float]:
        cells = {}
        for count in FEW_COUNTS:
            rows = rows_per_class(self.labels, count)
            ours = {"patchpool": self._percent(self._fit("auto", rows).predict(self.test))}
            cells |= {f"{count}: {name}": each for name, each in (ours | self._peers(rows)).items()}
        return cells

    def speed(self) -> dict[str, float]:
        (classifier, seconds), (dino, resnet) = self._default, self.peers
        sample = np.stack([image for image in self.test if image.shape == self.test[0].shape])
        rivals = {
            "ours": (classifier.predict, 512),
            "resnet": (resnet.extract, 32),
            "dino": (dino.extract, 8),
        }
        timers = {
            name: partial(warm_rate, run, sample, batch, 0.7)
            for name, (run, batch) in rivals.items()
        }
        rates = best_in_turns(timers, rounds=2)
        with tempfile.TemporaryDirectory() as folder:
            classifier.save(path := Path(folder) / "model.safetensors")
            kilobytes = path.stat().st_size / 1e3
        return {
            "Images a second": rates["ours"],
            "Times ResNet-18's": rates["ours"] / rates["resnet"],
            "Times DINOv2's": rates["ours"] / rates["dino"],
            "Training, s": seconds,
            "As a percentage of DINOv2's encoding": 100 * seconds * rates["dino"] / len(self.train),
            "File, kB": kilobytes,
            "Atoms": classifier.n_atoms_,
        }

    def steadiness(self) -> dict[str, float]:
        classifier = self._default[0]
        changes: dict[str, Callable[[np.ndarray], np.ndarray]] = {
            "JPEG at quality 75": compressed,
            "10% more light": partial(lit, 1.1),
            "10% less light": partial(lit, 0.9),
            "A move of 2%": moved,
            "Averaged to half": averaged,
            "Averaged to the working size": partial(averaged, size=classifier.size_),
        }
        probabilities = classifier.predict_proba(self.test)
        plain = self._percent(classifier.classes_[probabilities.argmax(axis=1)])
        cells = {
            name: self._percent(classifier.predict(list(map(change, self.test)))) - plain
            for name, change in changes.items()
        }
        from_files = classifier.predict_proba(patchpool.read_dataset(self.test_path).images)
        return cells | {
            "Files against pixels: widest gap": 100 * np.abs(from_files - probabilities).max()
        }


def print_part(part: str, results: dict[str, dict[str, float]], conditions: Conditions) -> None:
    titles = {
        "accuracy": "Test accuracy, %",
        "full": "Test accuracy on the full sets, %",
        "few": "Test accuracy, %, by training images a class",
        "speed": f"Speed and size, with geometric means; {conditions}",
        "steadiness": "Change in accuracy, and in probability, in points",
    }
    rows = []
    for name in next(iter(results.values())):
        values = np.array([cells[name] for cells in results.values()])
        mean = np.exp(np.log(values).mean()) if part == "speed" else values.mean()
        rows.append([name, *(f"{each:,.{0 if each > 100 else 1}f}" for each in (*values, mean))])
    print_table(titles[part], ["", *results, "Mean"], rows)


def draw_means(results: dict[str, dict[str, dict[str, float]]], peers: list, path: Path) -> None:
    def column(part: str, name: str) -> list[float]:
        return [cells[name] for cells in results[part].values()]

    names = ["patchpool", *(peer.name for peer in peers)]
    ours, *slower = (
        geometric_mean(column("speed", name))
        for name in ("Images a second", "Times DINOv2's", "Times ResNet-18's")
    )
    rates = [ours, *(ours / times for times in slower)]
    draw(
        {
            name: (rate, np.mean(column("accuracy", name)))
            for name, rate in zip(names, rates, strict=True)
        },
        path,
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets_folder", type=Path, metavar="SETS_FOLDER")
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument("--sets", nargs="+", default=SETS, metavar="NAME")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="default: SETS_FOLDER/cache")
    parser.add_argument("--picture", type=Path, metavar="PNG", help="needs accuracy and speed")
    Conditions.add_options(parser)
    options = parser.parse_args()
    conditions, cache = (
        Conditions.from_options(options),
        Cache(options.cache or options.sets_folder / "cache"),
    )
    warnings.filterwarnings("ignore", "There are too few|The model does no better")

    results: dict[str, dict[str, dict[str, float]]] = {part: {} for part in options.only}
    with peer_threads(conditions.threads):
        peers = [DinoV2Features(), ResNet18Features()]
        warm_up = np.random.default_rng(0).integers(256, size=(150, 150, 150, 3), dtype=np.uint8)
        PatchPoolClassifier().fit(warm_up, np.arange(150) % 3).predict(warm_up)
        for name in options.sets:
            for size, parts in (
                ("small", set(results) - {"full"}),
                ("full", set(results) & {"full"}),
            ):
                paths = [options.sets_folder / size / name / split for split in ("train", "test")]
                if name == "steel":
                    paths = [options.data / f"steel-{split}.zip" for split in ("train", "test")]
                if parts and (name, size) != ("steel", "full"):
                    bench = Bench(*paths, peers, cache, conditions)
                    for part in sorted(parts):
                        results[part][name] = getattr(bench, part)()
    for part, own in results.items():
        if own:
            print_part(part, own, conditions)
    if options.picture:
        draw_means(results, peers, options.picture)


if __name__ == "__main__":
    main()
