"""How many foreign images, blank frames and noise frames a model marks as unfamiliar.

    python benchmarks/unfamiliar.py TRAIN TEST FOREIGN [--preset P] [--size PX] [--leave-out]

FOREIGN holds images of another subject. With --leave-out, a model is also trained without each
class in turn, and the AUROC says how well novelty tells that class's test images from the rest.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from sklearn.metrics import roc_auc_score

from patchpool.datasets import Dataset, read_dataset
from patchpool.images import Images, as_images
from patchpool.images.batches import refuse_unreadable
from patchpool.model.model import Model
from patchpool.model.prediction import predict
from patchpool.model.storage import load_model
from patchpool.shards import Executor, open_executor
from patchpool.training.options import PRESETS, SYMMETRY_NAMES, Options
from patchpool.training.pipeline import train

MOST_IMAGES = 2000


def spread(images: Images) -> Images:
    """At most MOST_IMAGES, from all over the set."""
    return images[:: -(-len(images) // MOST_IMAGES)]


def frames(shape: tuple[int, ...]) -> Iterator[tuple[str, Images]]:
    """What a camera of this shape gives when it sees nothing."""
    rng = np.random.default_rng(0)

    def noise(means: tuple[int, ...], deviations: tuple[int, ...]) -> list[np.ndarray]:
        return [rng.normal(mean, each, shape) for mean in means for each in deviations]

    kinds = {
        "Blank, black to white": [np.full(shape, level) for level in range(0, 256, 5)],
        "Uniform noise": [rng.uniform(0, 255, shape) for _ in range(20)],
        "Gaussian noise": noise((64, 96, 128, 160, 192), (3, 6, 12, 25, 50)),
        "Covered lens": noise((3, 6, 12, 25), (1, 2, 4, 8)),
    }
    for name, values in kinds.items():
        yield name, as_images(np.rint(values).clip(0, 255).astype(np.uint8))


def novelty(model: Model, images: Images, executor: Executor) -> np.ndarray:
    """Each image's novelty. Bytes span the training images' range, whatever that is."""
    is_bytes = images.read(0).dtype == np.uint8 and model.pixel_format.dtype != "uint8"
    found = predict(model, images.in_range((0, 255) if is_bytes else None), executor)
    refuse_unreadable(found.failures)
    return found.novelty


def print_marked(model: Model, test: Images, foreign: Images, executor: Executor) -> None:
    """Print the share of each kind of image that is marked."""
    size = model.pixel_format
    print(f"{size.width}×{size.height} pixels, symmetry {model.record.symmetry}\n")
    print("| Images | Count | Marked | Median novelty |\n|---|--:|--:|--:|")
    camera = (*test.read(0).shape[:2], size.bands)
    for name, images in [("Test", spread(test)), ("Foreign", spread(foreign)), *frames(camera)]:
        found = novelty(model, images, executor)
        print(f"| {name} | {len(found):,} | {np.mean(found > 1):.1%} | {np.median(found):.2f} |")


def print_left_out(data: Dataset, test: Dataset, options: Options, executor: Executor) -> None:
    """Print how well each class is noticed by a model that never saw it."""
    print("\n| Class left out | AUROC | Marked |\n|---|--:|--:|")
    areas = []
    for name in np.unique(data.labels):
        kept, unseen = data.labels != name, test.labels == name
        model = train(data.images[kept], data.labels[kept], options, executor).model
        found = novelty(model, test.images, executor)
        areas.append(roc_auc_score(unseen, found))
        print(f"| {name} | {areas[-1]:.3f} | {np.mean(found[unseen] > 1):.0%} |")
    print(f"| Mean | {np.mean(areas):.3f} | |")


def main() -> None:
    """Train, or load, a model, and print the tables."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("train", "test", "foreign"):
        parser.add_argument(name)
    parser.add_argument("--model", help="a model of TRAIN, to save training it")
    parser.add_argument("--preset", choices=PRESETS, default="auto")
    parser.add_argument("--size", type=int)
    parser.add_argument("--symmetry", choices=SYMMETRY_NAMES)
    parser.add_argument("--leave-out", action="store_true")
    given = parser.parse_args()
    data, test, foreign = map(read_dataset, (given.train, given.test, given.foreign))
    options = Options(preset=given.preset, size=given.size, symmetry=given.symmetry)
    with open_executor() as executor:
        if given.model:
            model = load_model(given.model)
        else:
            model = train(data.images, data.labels, options, executor).model
        print_marked(model, test.images, foreign.images, executor)
        if given.leave_out:
            print_left_out(data, test, options, executor)


if __name__ == "__main__":
    main()
