"""The panel: a thousand or so learning images, held in this process, that choices are tried on."""

from dataclasses import dataclass

import numpy as np

from patchpool.features.encoder import Encoder
from patchpool.features.extractor import Extractor, Features
from patchpool.images import PixelFormat
from patchpool.simd import LANES
from patchpool.threads import run_in_threads
from patchpool.training.loading import TrainingSet
from patchpool.training.selection.ridge import RidgeJudge

_SOME_VALUES = 2**22
_PANEL_BYTES = 2**29
_IMAGES_PER_CLASS, _FEWEST_IMAGES, _MOST_IMAGES = 8, 200, 2048


@dataclass(frozen=True, eq=False)
class Sample:
    """Loaded pixels of one size, held in this process."""

    size: PixelFormat
    pixels: np.ndarray
    threads: int

    def some(self) -> np.ndarray:
        """Scale images from all over the panel, enough to learn atoms or axes from."""
        count = max(_SOME_VALUES // self.pixels[0].size, LANES)
        return self.size.to_working(self.pixels[:: -(-len(self.pixels) // count)])

    def encode(self, extractor: Extractor, features: Features, pixels: np.ndarray) -> np.ndarray:
        """Give float32 features (features, images)."""
        encoder = Encoder(self.size, extractor, features)
        out = np.empty((len(features), len(pixels)), np.float32)

        def encode(start: int) -> None:
            batch = pixels[start : start + LANES]
            out[:, start : start + LANES] = encoder.lanes(batch)[:, : len(batch)]

        run_in_threads(encode, range(0, len(pixels), LANES), self.threads)
        return out


@dataclass(frozen=True, eq=False)
class Panel(Sample):
    """Some `rows` of the set, and the judge of features on them."""

    rows: np.ndarray
    judge: RidgeJudge


def panel_of(data: TrainingSet, count: int, size: PixelFormat | None = None) -> Panel:
    """Fetch about `count` learning images, or more for many classes, at their size or another."""
    images, targets = data.images, data.targets
    size = size or images.pixel_format
    count = min(max(count, _IMAGES_PER_CLASS * targets.outputs), _MOST_IMAGES)
    image_bytes = size.area * size.bands * np.dtype(size.dtype).itemsize
    count = min(count, max(_PANEL_BYTES // image_bytes, _FEWEST_IMAGES))
    chosen = data.split.pick(count, targets.strata)
    if size in (images.pixel_format, images.pixel_format.as_grey()):
        pixels = images.fetch(chosen)[..., : size.bands]
    else:
        pixels = images.reloaded(size, chosen).fetch(np.arange(len(chosen)))
    judge = RidgeJudge(targets.take(chosen), data.split.take(chosen).folds())
    return Panel(size, pixels, images.executor.threads, chosen, judge)
