"""What adapting to unlabelled images wins back, and what a lopsided batch costs.

    python benchmarks/adaptation.py MODEL TEST [--images N]

TEST holds 8-bit images that the model has not seen. Each batch is drawn from it, and balanced
accuracy is measured on the other images. Lopsided batches are tried with each class as the
commonest, and the worst outcome is shown, beside that of plain re-estimation (`same_mix`).
"""

import argparse
from collections.abc import Iterator

import numpy as np
from peers.markdown import print_table
from scipy.ndimage import gaussian_filter

from patchpool.datasets import read_dataset
from patchpool.errors import DataError
from patchpool.images import as_images
from patchpool.images.batches import measure_all
from patchpool.model.model import Model
from patchpool.model.storage import load_model
from patchpool.shards import open_executor
from patchpool.tasks.labels import number_labels
from patchpool.updating.adaptation import adapt_to_features

SHIFTS = {
    "None": lambda image, rng: image,
    "Blur, σ 0.7": lambda image, rng: gaussian_filter(image, (0.7, 0.7, 0)),
    "Noise, σ 10": lambda image, rng: image + rng.normal(0, 10, image.shape),
}


def recalls(model: Model, pooled: np.ndarray, truth: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Each class's recall, in percent, on the images outside `batch`."""
    decisions = model.head.scores(pooled).argmax(axis=1)
    right, truth = np.delete(decisions == truth, batch), np.delete(truth, batch)
    return 100 * np.bincount(truth, right) / np.bincount(truth)


def lopsided(truth: np.ndarray, commonest: int, share: float, count: int) -> np.ndarray:
    """Draw up to `count` images, leaving a tenth of the commonest class to measure on."""
    order = np.random.default_rng(commonest).permutation(len(truth))
    own, others = order[truth[order] == commonest], order[truth[order] != commonest]
    count = min(count, int(0.9 * len(own) / share))
    return np.r_[own[: round(share * count)], others[: count - round(share * count)]]


def attempt(model: Model, pooled: np.ndarray) -> Model | None:
    """Adapt, or return None if that is refused."""
    try:
        return adapt_to_features(model, pooled)
    except DataError:
        return None


def recovery_rows(model: Model, shifted: dict, truth: np.ndarray, count: int) -> Iterator[list]:
    """Adapt on a batch with the test set's own mix."""
    batch = np.random.default_rng(0).permutation(len(truth))[:count]
    clean = recalls(model, shifted["None"], truth, batch).mean()
    for name, pooled in shifted.items():
        before = recalls(model, pooled, truth, batch)
        if (adapted := attempt(model, pooled[batch])) is None:
            yield [name, f"{before.mean():.1f}", "refused", "", ""]
            continue
        after, lost = recalls(adapted, pooled, truth, batch), clean - before.mean()
        yield [
            name,
            f"{before.mean():.1f}",
            f"{after.mean():.1f}",
            f"{(after - before).mean() / lost:.0%}" if lost > 0.5 else "",
            f"{before.min():.0f} → {after.min():.0f}",
        ]


def worst(changes: list[np.ndarray]) -> str:
    """The worst change of balanced accuracy, and of any class's recall."""
    if not changes:
        return ""
    return f"{min(map(np.mean, changes)):+.1f} / {np.min(changes):+.0f}"


def lopsided_rows(model: Model, shifted: dict, truth: np.ndarray, count: int) -> Iterator[list]:
    """Adapt on batches that are mostly of one class."""
    classes = len(model.head.bias)
    for name, pooled in shifted.items():
        for share in (0.9, 0.98, 1) if classes == 2 else (0.5, 0.9, 1):
            safe, plain = [], []
            for commonest in range(classes):
                batch = lopsided(truth, commonest, share, count)
                before = recalls(model, pooled, truth, batch)
                trusting = adapt_to_features(model, pooled[batch], same_mix=True)
                plain.append(recalls(trusting, pooled, truth, batch) - before)
                if (adapted := attempt(model, pooled[batch])) is not None:
                    safe.append(recalls(adapted, pooled, truth, batch) - before)
            refused = f"{classes - len(safe)} of {classes}"
            yield [name, f"{share:.0%}", refused, worst(safe), worst(plain)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("test")
    parser.add_argument("--images", type=int, default=1000, help="in each batch")
    arguments = parser.parse_args()
    model, test = load_model(arguments.model), read_dataset(arguments.test)
    truth, unseen = number_labels(model.task.classes, test.labels)
    if unseen:
        parser.error(f"the model has no class {unseen[0]!r}")
    originals, rng, shifted = list(test.images), np.random.default_rng(0), {}
    with open_executor() as executor:
        for name, shift in SHIFTS.items():
            images = (np.rint(shift(image.astype(float), rng)).clip(0, 255) for image in originals)
            stacked = np.stack([image.astype(np.uint8) for image in images])
            shifted[name] = measure_all(
                model.encoder, as_images(stacked), model.pixel_format, executor, "Encoding"
            )
    print_table(
        "A batch with the usual mix",
        ["Shift", "Before, %", "After, %", "Won back", "Lowest recall, %"],
        recovery_rows(model, shifted, truth, arguments.images),
    )
    print_table(
        "Lopsided batches: worst change of accuracy / of one class's recall, in points",
        ["Shift", "Commonest class", "Refused", "Accepted", "Plain re-estimation"],
        lopsided_rows(model, shifted, truth, arguments.images),
    )


if __name__ == "__main__":
    main()
