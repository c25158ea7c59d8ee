"""The README's picture: python benchmarks/overview.py SETS_FOLDER DATA_FOLDER PICTURE.jpg

Trains four models with no options, and draws their answers for a few chosen test images.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle
from sklearn.base import BaseEstimator

from patchpool import (
    PatchPoolAnomalyDetector,
    PatchPoolClassifier,
    PatchPoolSegmenter,
    load,
    read_dataset,
)
from patchpool.datasets import Dataset
from patchpool.report.pictures import stretched

INK, MARK = "#1c2430", "#f0560c"
# The steel set has no good parts, so its calmest class stands in for them.
NORMAL_STEEL = "inclusion"


def chosen(data: Dataset, *endings: str) -> list[np.ndarray]:
    """Decode the images whose paths end so."""
    names = list(data.images.names)
    rows = (next(at for at, name in enumerate(names) if name.endswith(end)) for end in endings)
    return [data.images[row] for row in rows]


def show(axes: Axes, image: np.ndarray, answer: str) -> None:
    axes.imshow(image, interpolation="bilinear")
    axes.set_xlabel(answer, fontsize=10, color=INK, labelpad=2)
    axes.set(xticks=[], yticks=[], frame_on=False)


def sort(panel: SubFigure, model: PatchPoolClassifier, test: Dataset) -> None:
    names = ("AnnualCrop", "River", "Highway", "Residential")
    images = chosen(test, *(f"{name}/302.jpg" for name in names))
    for axes, image in zip(panel.subplots(2, 2).flat, images, strict=True):
        show(axes, image, model.predict([image])[0])


def tag(panel: SubFigure, model: PatchPoolClassifier, test: Dataset) -> None:
    images = chosen(test, "/1008.jpg", "/1435.jpg")
    for axes, image, tags in zip(panel.subplots(2), images, model.predict(images), strict=True):
        show(axes, image, ", ".join(model.classes_[tags == 1]) or "no tag")


def find_flaws(panel: SubFigure, model: PatchPoolAnomalyDetector, test: Dataset) -> None:
    normal = (f"{NORMAL_STEEL}/{number}.jpg" for number in (157, 131))
    images = chosen(test, *normal, "scratches/104.jpg", "scratches/124.jpg")
    for axes, image in zip(panel.subplots(2, 2).flat, images, strict=True):
        (found,) = model.detect([image])
        show(axes, image, "anomaly" if found.anomalous else "good")
        for left, top, right, bottom in found.boxes:
            box = Rectangle((left, top), right - left, bottom - top, fill=False, clip_on=False)
            axes.add_patch(box).set(color=MARK, linewidth=1.5)


def outline(panel: SubFigure, model: PatchPoolSegmenter, test: Dataset) -> None:
    (image,) = chosen(test, "/2e172afb.png")
    (mask,), (found,) = model.predict([image]), model.measure([image])
    axes = panel.subplots()
    show(axes, stretched(image), f"{len(found['objects'])} nuclei")
    axes.contour(mask, [0.5], colors=MARK, linewidths=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, help="The folder that holds tags/ and segment/.")
    parser.add_argument("data", type=Path, help="The folder that holds the zips.")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--models", type=Path, help="A folder that keeps the models between runs.")
    options = parser.parse_args()

    def fitted(draw: Callable, estimator: BaseEstimator, *training: object) -> BaseEstimator:
        if options.models is None:
            return estimator.fit(*training)
        if not (path := options.models / f"{draw.__name__}.safetensors").exists():
            estimator.fit(*training).save(path)
        return load(path)

    land, land_test, steel, steel_test = (
        read_dataset(options.data / f"{name}-{split}.zip")
        for name in ("eurosat", "steel")
        for split in ("train", "test")
    )
    leaves = read_dataset(options.sets / "tags/coffee", tags=True)
    nuclei = read_dataset(options.sets / "segment/nuclei", segment=True)
    normal = steel.images[steel.labels == NORMAL_STEEL]
    jobs = (
        (sort, PatchPoolClassifier(), land, land_test),
        (tag, PatchPoolClassifier(), leaves, leaves.test),
        (find_flaws, PatchPoolAnomalyDetector(), [normal], steel_test),
        (outline, PatchPoolSegmenter(), nuclei, nuclei.test),
    )
    figure = Figure(figsize=(10, 3), dpi=150, layout="constrained")
    for panel, (draw, estimator, train, test) in zip(figure.subfigures(1, 4), jobs, strict=True):
        panel.suptitle(draw.__name__.replace("_", " ").capitalize(), weight="bold", color=INK)
        draw(panel, fitted(draw, estimator, *train), test)
    figure.savefig(options.picture, pil_kwargs={"quality": 88, "subsampling": 0})


if __name__ == "__main__":
    main()
