"""What many classes cost: python benchmarks/many_classes.py SETS_FOLDER

A sixth of each of the sets in SETS_FOLDER/small is pooled, and learned once with its own classes
and once with those merged into four. Then a thousand generated classes are learned within 1 GB. It
needs Linux, for peak memory.
"""

import argparse
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from peers.markdown import print_table
from PIL import Image

from patchpool import PatchPoolClassifier, read_dataset

SIDE = 48


def pooled(sets: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = [], []
    for folder in sorted((sets / "small").iterdir()):
        some = read_dataset(folder / "train").take(slice(None, None, 6))
        images += [
            Image.open(name).convert("RGB").resize((SIDE, SIDE)) for name in some.images.names
        ]
        labels += [f"{folder.name} {label}" for label in some.labels]
    return np.array(images), np.unique(labels, return_inverse=True)[1]


def generated() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    patterns = rng.integers(256, size=(1000, 8, 8, 3), dtype=np.uint8).repeat(4, 1).repeat(4, 2)
    noisy = (each + rng.normal(0, 60, each.shape) for each in patterns.repeat(3, axis=0))
    return np.array([each.clip(0, 255).astype(np.uint8) for each in noisy]), np.arange(3000) // 3


def row(images: np.ndarray, labels: np.ndarray, options: dict) -> list[str]:
    warnings.simplefilter("ignore")
    PatchPoolClassifier(**options).fit(images[:200], np.arange(200) % 2)  # To load the kernels.
    started = time.perf_counter()
    classifier = PatchPoolClassifier(**options).fit(images, labels)
    seconds = time.perf_counter() - started
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(path := Path(folder) / "model.safetensors")
        megabytes = path.stat().st_size / 1e6
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    counts = len(classifier.classes_), len(images)
    return [*(f"{each:,}" for each in counts), f"{seconds:.1f}", f"{megabytes:.1f}", f"{peak:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, metavar="SETS_FOLDER")
    images, labels = pooled(parser.parse_args().sets)
    plain = {"size": SIDE, "symmetry": "none"}
    runs = (images, labels % 4, plain), (images, labels, plain), (*generated(), {"memory": "1GB"})
    # A process for each, so that its peak is its own.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows = [pool.submit(row, *run).result() for run in runs]
    print_table("Many classes", ["Classes", "Images", "Training, s", "File, MB", "Peak, GB"], rows)


if __name__ == "__main__":
    main()
