"""The anomaly detector beside PatchCore and PaDiM: python benchmarks/anomaly.py SETS_FOLDER

Every method starts from the same decoded arrays, and has the same threads.
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from peers.markdown import print_table
from PIL import Image

from patchpool import PatchPoolAnomalyDetector, read_dataset
from patchpool.evaluation.localisation import (
    LONGEST_SIDE,
    pixel_counts,
    pixel_metrics,
    reduced_mask,
)
from patchpool.stats.curves import roc_area

SETS = ("bottle", "screw", "fryum", "kolektor", "magnetic_tile")
KNOWN_FLAWS = 8


class Ours:
    name = "patchpool"

    def fit(self, images: list[np.ndarray]) -> None:
        self.detector = PatchPoolAnomalyDetector().fit(images)

    def detect(self, images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        found = self.detector.detect(images)
        return np.array([each.score for each in found]), np.array([each.cells for each in found])


def localisation(maps: np.ndarray, masks: list[np.ndarray]) -> list[float]:
    maps = (maps - np.median(maps)) / maps.std()  # The same counting serves every method's scale.
    stretched = (
        Image.fromarray(heat).resize(mask.shape[::-1], Image.Resampling.BILINEAR)
        for heat, mask in zip(maps, masks, strict=True)
    )
    found = pixel_metrics(sum(map(pixel_counts, map(np.asarray, stretched), masks)))
    return [100 * found["pixel_auroc"], 100 * found["aupro"]]


def compare(sets: Path, names: list[str], methods: list) -> Iterator[list]:
    """Set | Method | AUROC, % | Pixel AUROC, % | AUPRO, % | Training, s | Images/s | Remarks"""
    means: dict[str, list] = {method.name: [] for method in methods}
    for name in names:
        data = read_dataset(sets / "anomaly" / name)
        train, test = (
            [each.repeat(3 // each.shape[2], axis=2) for each in part.images]
            for part in (data, data.test)
        )
        flawed, masks = data.test.labels != "good", []
        for path, image in zip(data.test.images.names, test, strict=True):
            size = np.rint(
                np.multiply(image.shape[:2], min(LONGEST_SIDE / max(image.shape), 1))
            ).astype(int)
            entry = data.masks.get(path)
            masks.append(
                reduced_mask(entry.picture().pixels, *size) if entry else np.zeros(size, bool)
            )
        for method in methods:
            start = time.perf_counter()
            method.fit(train)
            training = time.perf_counter() - start
            method.detect(test[:8])
            start = time.perf_counter()
            scores, maps = method.detect(test)
            rate = len(test) / (time.perf_counter() - start)
            means[method.name].append(
                [100 * roc_area(flawed, scores), *localisation(maps, masks), training, rate]
            )
            remarks = _remarks(method.detector, scores[~flawed]) if isinstance(method, Ours) else ""
            yield [name, method.name, *(f"{each:.1f}" for each in means[method.name][-1]), remarks]
    for name, rows in means.items():
        figures = np.r_[np.mean(rows, axis=0)[:3], np.exp(np.log(rows).mean(axis=0))[3:]]
        yield ["Mean", name, *(f"{each:.1f}" for each in figures), ""]


def _remarks(detector: PatchPoolAnomalyDetector, good_scores: np.ndarray) -> str:
    with tempfile.TemporaryDirectory() as folder:
        detector.save(path := Path(folder) / "model")
        size = path.stat().st_size
    low, high = detector.expected_["false_alarms"]["interval"]
    rejected = np.count_nonzero(good_scores > -detector.offset_)
    alarms = f"rejects {rejected} of {len(good_scores)} good, expected {low:.1%} to {high:.1%}"
    return f"{size / 1e6:.1f} MB; {alarms}"


def known_flaws(sets: Path) -> Iterator[list]:
    """Set | Kind given | AUROC on it, % | With the flaws | On other kinds | With the flaws"""
    for name in SETS[:2]:
        data = read_dataset(sets / "anomaly" / name)
        train, test, labels = list(data.images), list(data.test.images), data.test.labels
        before = -PatchPoolAnomalyDetector().fit(train).score_samples(test)
        for kind in sorted(set(labels) - {"good"})[::2]:
            given = np.flatnonzero(labels == kind)[:KNOWN_FLAWS]
            detector = PatchPoolAnomalyDetector().fit(
                train + [test[at] for at in given], np.repeat([1, -1], [len(train), KNOWN_FLAWS])
            )
            after, left = -detector.score_samples(test), ~np.isin(np.arange(len(test)), given)
            chosen = left & np.isin(labels, ["good", kind]), labels != kind
            yield [
                name,
                kind,
                *(
                    f"{100 * roc_area(labels[own] != 'good', scores[own]):.1f}"
                    for own in chosen
                    for scores in (before, after)
                ),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, metavar="SETS_FOLDER")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=("ours", "peers", "anomalib", "known"),
        default=("ours", "peers", "known"),
    )
    parser.add_argument("--kept", type=float, nargs="+", default=[0.01], help="PatchCore's shares")
    parser.add_argument("--names", nargs="+", default=SETS, help="of the sets to compare on")
    options, methods = parser.parse_args(), []
    warnings.simplefilter("ignore")
    if "ours" in options.only:
        methods.append(Ours())
        methods[0].fit(np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype="u1"))
    if "peers" in options.only:
        from peers.anomaly import PaDiM, PatchCore

        methods += [*map(PatchCore, options.kept), PaDiM()]
    if "anomalib" in options.only:
        from peers.from_anomalib import FromAnomalib

        methods += map(FromAnomalib, [*options.kept, None])
    if methods:
        print_table(
            "Good parts only",
            " ".join(compare.__doc__.split()).split(" | "),
            compare(options.sets, options.names, methods),
        )
    if "known" in options.only:
        print_table("Known flaws", known_flaws.__doc__.split(" | "), known_flaws(options.sets))


if __name__ == "__main__":
    main()
