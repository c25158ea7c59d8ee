"""Cluster the suite's test images by each embedding, and print Markdown tables.

    python benchmarks/embedding.py SETS_FOLDER DATA_FOLDER

The folders are those of suite.py. Only the row with a model has seen any label, and those are the
training images'. Pixels and DINOv2 get the best of their variants for each set and figure.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from peers.base import peer_threads
from peers.cache import Cache
from peers.dinov2 import DinoV2Features
from peers.markdown import print_table
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from suite import SETS, averaged, decoded

from patchpool import PatchPoolClassifier, embed, read_dataset

PIXEL_SIDES, SEEDS, STARTS = (2, 4, 8, 16, 32), 3, 10
TITLES = "Adjusted Rand index of k-means, × 100", "Nearest-neighbour accuracy, %"


def figures(rows: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """K-means is told the number of classes. An image's neighbour is any other test image."""
    clusterings = (
        KMeans(len(set(labels)), n_init=STARTS, random_state=seed).fit_predict(rows)
        for seed in range(SEEDS)
    )
    index = np.mean([adjusted_rand_score(labels, each) for each in clusterings])
    nearest = NearestNeighbors(n_neighbors=1).fit(rows).kneighbors(return_distance=False)[:, 0]
    return 100 * index, 100 * np.mean(labels[nearest] == labels)


def measure(
    train: Path, test: Path, dino: DinoV2Features, cache: Cache, threads: int
) -> dict[str, np.ndarray]:
    (arrays, labels), files = decoded(test), read_dataset(test).images
    pixels = [
        np.array([averaged(image, (side, side)).ravel() for image in arrays], np.float32)
        for side in PIXEL_SIDES
    ]
    model = PatchPoolClassifier(n_jobs=threads).fit(*read_dataset(train))
    variants = {
        "Raw pixels": pixels,
        "`embed`": [embed(files, n_jobs=threads)],
        dino.name: [features := cache.features(dino, arrays), normalize(features)],
        "`embed --model`": [model.transform(files)],
    }
    return {
        name: np.max([figures(rows, labels) for rows in own], axis=0)
        for name, own in variants.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets_folder", type=Path, metavar="SETS_FOLDER")
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--sets", nargs="+", default=SETS, metavar="NAME")
    parser.add_argument("--cache", type=Path, metavar="FOLDER", help="default: SETS_FOLDER/cache")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    cache, results = Cache(options.cache or options.sets_folder / "cache"), []
    with peer_threads(options.threads):
        dino = DinoV2Features()
        for name in options.sets:
            train, test = (
                options.data / f"steel-{split}.zip"
                if name == "steel"
                else options.sets_folder / "small" / name / split
                for split in ("train", "test")
            )
            results.append(measure(train, test, dino, cache, options.threads))
    for at, title in enumerate(TITLES):
        values = {name: [each[name][at] for each in results] for name in results[0]}
        rows = ([name, *map("{:.1f}".format, [*own, np.mean(own)])] for name, own in values.items())
        print_table(title, ["", *options.sets, "Mean"], rows)


if __name__ == "__main__":
    main()
