"""The anomaly detector beside its peers: python benchmarks/anomaly.py SETS_FOLDER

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

    def __init__(self, seed: int, threads: int | None) -> None:
        self.detector = PatchPoolAnomalyDetector(random_state=seed, n_jobs=threads)

    def fit(self, images: list[np.ndarray]) -> None:
        self.detector.fit(images)

    def detect(self, images: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        self.found = found = self.detector.detect(images)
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
    """Set | Method | AUROC, % | On the other two thirds | Pixel AUROC, % | AUPRO, %
    | Training, CPU-s | Images a CPU-second | Remarks"""
    means: dict[str, list] = {method.name: [] for method in methods}
    for name in names:
        data = read_dataset(sets / "anomaly" / name)
        train, test = (
            [each.repeat(3 // each.shape[2], axis=2) for each in part.images]
            for part in (data, data.test)
        )
        flawed, masks = data.test.labels != "good", []
        untuned = np.arange(len(test)) % 3 > 0  # The detector's settings were chosen on the rest.
        for path, image in zip(data.test.images.names, test, strict=True):
            size = np.rint(
                np.multiply(image.shape[:2], min(LONGEST_SIDE / max(image.shape), 1))
            ).astype(int)
            entry = data.masks.get(path)
            masks.append(
                reduced_mask(entry.picture().pixels, *size) if entry else np.zeros(size, bool)
            )
        for method in methods:
            start = time.process_time()
            method.fit(train)
            training = time.process_time() - start
            method.detect(test[:8])
            start = time.process_time()
            scores, maps = method.detect(test)
            rate = len(test) / (time.process_time() - start)
            areas = roc_area(flawed, scores), roc_area(flawed[untuned], scores[untuned])
            means[method.name].append(
                [*np.multiply(areas, 100), *localisation(maps, masks), training, rate]
            )
            remarks = _remarks(method, flawed, masks) if isinstance(method, Ours) else ""
            yield [name, method.name, *(f"{each:.1f}" for each in means[method.name][-1]), remarks]
    for name, rows in means.items():
        figures = np.r_[np.mean(rows, axis=0)[:4], np.exp(np.log(rows).mean(axis=0))[4:]]
        yield ["Mean", name, *(f"{each:.1f}" for each in figures), ""]


def _remarks(ours: Ours, flawed: np.ndarray, masks: list[np.ndarray]) -> str:
    """Give the errors at the default threshold, and how many masks are of about the true size."""
    with tempfile.TemporaryDirectory() as folder:
        ours.detector.save(path := Path(folder) / "model")
        size = path.stat().st_size
    rejected = np.array([each.anomalous for each in ours.found])
    caught = np.flatnonzero(rejected & [mask.any() for mask in masks])
    ratios = np.array([ours.found[at].mask.mean() / masks[at].mean() for at in caught])
    return (
        f"{size / 1e6:.1f} MB; misses {np.sum(flawed & ~rejected)} of {flawed.sum()}; rejects "
        f"{np.sum(rejected & ~flawed)} of {np.sum(~flawed)} good, and expected at most "
        f"{ours.detector.expected_['false_alarms']['interval'][1]:.1%}; "
        f"{np.mean((ratios >= 0.5) & (ratios <= 2)):.0%} of masks within a factor of 2"
    )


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
        choices=("ours", "peers", "dinov2", "anomalib", "known"),
        default=("ours", "peers", "dinov2", "known"),
    )
    parser.add_argument("--kept", type=float, nargs="+", default=[0.01], help="PatchCore's shares")
    parser.add_argument("--names", nargs="+", default=SETS, help="of the sets to compare on")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="The detector's")
    parser.add_argument("--threads", type=int, default=1, help="For every method")
    options, methods = parser.parse_args(), []
    warnings.simplefilter("ignore")
    if "ours" in options.only:
        methods += [Ours(seed, options.threads) for seed in options.seeds]
        methods[0].fit(np.random.default_rng(0).integers(256, size=(16, 32, 32, 3), dtype="u1"))
    if {"peers", "dinov2", "anomalib"} & {*options.only}:
        import torch

        torch.set_num_threads(options.threads)
    if "dinov2" in options.only:
        from peers.nearest_patch import NearestPatch

        methods.append(NearestPatch())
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
