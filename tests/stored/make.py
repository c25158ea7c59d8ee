"""Save one small model of each kind in today's format, with images and the answers to them.

    PYTHONPATH=tests python tests/stored/make.py

Run it once for each new format version. The folders of older versions never change.
"""

from pathlib import Path

import numpy as np
from discs import discs
from synthetic import stripes, tagged

from patchpool import (
    PatchPoolAnomalyDetector,
    PatchPoolClassifier,
    PatchPoolRegressor,
    PatchPoolSegmenter,
)
from patchpool.model.storage import FORMAT_VERSION

METHODS = ("predict", "predict_proba", "novelty", "score_samples")
SMALL = {"atoms": 32, "features": 48}


def kinds():
    images, labels = stripes(30, shape=(30, 26, 3))
    yield "paper", PatchPoolClassifier(preset="paper", **SMALL).fit(images, labels), images
    guarded = PatchPoolClassifier(**SMALL, symmetry="mirror", positive="class 0", recall=0.8)
    yield "threshold", guarded.fit(images, labels), images
    streamed = PatchPoolClassifier(**SMALL, symmetry="none").fit(images[:45], labels[:45])
    yield "streamed", streamed.partial_fit(images[45:], labels[45:]), images

    images, _ = stripes(30, shape=(20, 20, 5))
    deep = images.astype(np.uint16) * np.array([1, 4, 16, 64, 256], np.uint16)
    banded = PatchPoolClassifier(atoms=8, pooling="pyramid", bands=(5, 3), symmetry="none")
    yield "bands", banded.fit(deep, np.arange(90) % 3), deep

    images, _ = stripes(30, shape=(52, 52))
    gains = np.linspace(0.3, 1, 90)
    dimmed = (images * gains[:, None, None] / 255).astype(np.float32)
    regressor = PatchPoolRegressor(atoms=64, features=48, size=48, symmetry="right-angles")
    yield "regressor", regressor.fit(dimmed, gains), dimmed

    # A product of two signs is beyond a linear head, so this model keeps its prototypes.
    images, _ = stripes(100, classes=2, shape=(48, 48))
    turned, dark = np.arange(200) % 2, np.arange(200) // 2 % 2
    images = (images - 20.0 * dark[:, None, None]).clip(0, 255).astype(np.uint8)
    second_order = PatchPoolClassifier(atoms=32, symmetry="mirror").fit(images, turned ^ dark)
    assert second_order.model_.head.prototypes is not None
    yield "covariances", second_order, images

    cubes, labels = stripes(20, shape=(12, 12, 40))
    yield "reduced", PatchPoolClassifier(atoms=8, symmetry="none").fit(cubes, labels), cubes

    # Blank images, which only their width tells apart.
    wide = np.arange(120) % 2
    blanks = [np.full((24, 24 + 12 * each + n % 5), n, np.uint8) for n, each in enumerate(wide)]
    framed = PatchPoolClassifier(**SMALL, symmetry="none").fit(blanks, wide)
    assert framed.model_.pixel_format.frame is not None
    yield "framed", framed, np.array(blanks[1::10])

    images, _ = stripes(40, classes=2, shape=(72, 72))
    detector = PatchPoolAnomalyDetector(size=64, crop=(4, 4, 68, 68), good=0)
    yield "detector", detector.fit(images, np.arange(80) % 2), images

    images, tags = tagged(150)
    tagger = PatchPoolClassifier(**SMALL, symmetry="none", positive=1, recall=0.8)
    yield "tags", tagger.fit(images, tags), images

    images, masks = discs(8, (40, 52), radius=5)
    yield "segmenter", PatchPoolSegmenter(preset="fast", min_area=4).fit(images, 5 * masks), images


if __name__ == "__main__":
    folder = Path(__file__).parent / f"version-{FORMAT_VERSION}"
    folder.mkdir()
    for name, estimator, images in kinds():
        estimator.save(folder / f"{name}.safetensors")
        some = images[::31]
        answers = {
            each: getattr(estimator, each)(some) for each in METHODS if hasattr(estimator, each)
        }
        np.savez_compressed(folder / f"{name}.npz", images=some, **answers)
