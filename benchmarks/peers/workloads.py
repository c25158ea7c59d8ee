"""Generated images of many shapes, as arrays and as files, with a model trained on each."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from patchpool import PatchPoolClassifier
from peers.costs import Cost, call_cost

_DIRECTIONS = 20
_SCENE_COLUMNS = 10


@dataclass(frozen=True)
class Case:
    """`images` is the size of the training set, and also of the test set."""

    images: int
    shape: tuple[int, int, int]
    classes: int
    preset: str


def stripes(case: Case, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Faint stripes in noise, whose direction and spacing are the class."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[: case.shape[0], : case.shape[1]] * (32 / min(case.shape[:2]))
    numbers, directions = np.arange(case.images) % case.classes, min(case.classes, _DIRECTIONS)
    images = np.empty((case.images, *case.shape), np.uint8)
    for image, number in zip(images, numbers, strict=True):
        spacing, direction = divmod(number, directions)
        angle = np.pi * (direction + rng.normal(0, 0.2)) / directions
        along = (rows * np.cos(angle) + columns * np.sin(angle)) * (0.6 + 0.15 * spacing)
        wave = 128 + 40 * np.sin(along + rng.uniform(0, 2 * np.pi))
        image[...] = wave[..., None] + rng.integers(-60, 61, case.shape)
    return images, np.char.mod("class-%03d", numbers)


def write_image(stem: Path, pixels: np.ndarray) -> Path:
    """Write a PNG, or a TIFF if there are too many bands for one."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if pixels.shape[2] > 3:
        path = stem.with_suffix(".tif")
        tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
    else:
        path = stem.with_suffix(".png")
        Image.fromarray(pixels.squeeze()).save(path, compress_level=1)
    return path


def plain_decode(path: Path) -> np.ndarray:
    if path.suffix == ".tif":
        return tifffile.imread(path)
    with Image.open(path) as image:
        return np.asarray(image)


class Workload:
    """One case's images and model. Files are written, and the model trained, when first needed."""

    def __init__(self, case: Case, folder: Path, threads: int) -> None:
        self.case, self.folder, self.threads = case, folder, threads
        self.train, self.labels = stripes(case, seed=0)
        self.test, _ = stripes(case, seed=1)
        self._estimator = PatchPoolClassifier(preset=case.preset, n_jobs=threads)

    @cached_property
    def training(self) -> Cost:
        return call_cost(lambda: self._estimator.fit(self.train, self.labels), once_above=3)

    @cached_property
    def estimator(self) -> PatchPoolClassifier:
        _ = self.training
        return self._estimator

    @cached_property
    def model_file(self) -> Path:
        self.estimator.save(path := self.folder / "model.safetensors")
        return path

    @cached_property
    def train_folder(self) -> Path:
        self._write("train", self.train)
        return self.folder / "train"

    @cached_property
    def test_files(self) -> list[Path]:
        return self._write("test", self.test)

    @property
    def test_folder(self) -> Path:
        return self.test_files[0].parents[1]

    @cached_property
    def scene(self) -> Path:
        """The test images, laid out as one."""
        height, width, bands = self.case.shape
        tiles = self.test.reshape(-1, _SCENE_COLUMNS, height, width, bands).swapaxes(1, 2)
        return write_image(self.folder / "scene", tiles.reshape(-1, _SCENE_COLUMNS * width, bands))

    def _write(self, name: str, images: np.ndarray) -> list[Path]:
        return [
            write_image(self.folder / name / label / str(number), image)
            for number, (image, label) in enumerate(zip(images, self.labels, strict=True))
        ]
