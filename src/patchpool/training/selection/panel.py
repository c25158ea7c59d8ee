"""The panel: the pixels of a trial's images, which are read a batch at a time if they are large."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from patchpool.datasets.image_set import ImageSet
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import Extractor, Features
from patchpool.images import PixelFormat, resize_pixels
from patchpool.images.batches import measure_all
from patchpool.simd import LANES
from patchpool.threads import run_in_threads

_SOME_VALUES = 2**22
_BATCH_BYTES = 2**27


@dataclass(frozen=True, eq=False)
class Streamed:
    """Stands in for the array `read(rows)`, and reads only the slice that is asked for."""

    read: Callable[[np.ndarray], np.ndarray]
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, key: slice | np.ndarray) -> np.ndarray:
        return self.read(self.rows[key])


def _batch_size(size: PixelFormat) -> int:
    image_bytes = size.area * size.bands * np.dtype(size.dtype).itemsize
    return max(_BATCH_BYTES // image_bytes // LANES, 1) * LANES


@dataclass(frozen=True, eq=False)
class Sample:
    """Images of one size."""

    size: PixelFormat
    pixels: np.ndarray | Streamed
    threads: int

    def some(self) -> np.ndarray:
        """Scale images from all over the panel, enough to learn atoms or axes from."""
        count = max(_SOME_VALUES // (self.size.area * self.size.bands), LANES)
        return self.size.to_working(self.pixels[:: -(-len(self.pixels) // count)])

    def encode(
        self, extractor: Extractor, features: Features, pixels: np.ndarray | Streamed
    ) -> np.ndarray:
        """Give float32 features (features, images)."""
        encoder, step = Encoder(self.size, extractor, features), _batch_size(self.size)
        out = np.empty((len(features), len(pixels)), np.float32)

        def encode(start: int) -> None:
            own = batch[start % step :][:LANES]
            out[:, start : start + LANES] = encoder.lanes(own)[:, : len(own)]

        for first in range(0, len(pixels), step):
            batch = pixels[first : first + step]
            run_in_threads(encode, range(first, first + len(batch), LANES), self.threads)
        return out


def panel_of(images: ImageSet, rows: np.ndarray, size: PixelFormat) -> Sample:
    """Offer some rows of a set at any size. Those that fit one batch are read only once."""
    loaded = images.pixel_format
    decodes = size.area > 1.1 * loaded.area or size.frame != loaded.frame

    def read(some: np.ndarray) -> np.ndarray:
        if decodes:
            own = images.source.take(some)
            return measure_all(np.array, own, size, images.executor, "", training=True)
        distinct, places = np.unique(some, return_inverse=True)
        parts = np.split(distinct, range(step := _batch_size(loaded), len(distinct), step))
        fetched = (images.fetch(part)[..., : size.bands] for part in parts)
        return np.vstack([resize_pixels(part, size.height, size.width) for part in fetched])[places]

    pixels = read(rows) if len(rows) <= _batch_size(size) else Streamed(read, rows)
    return Sample(size, pixels, images.executor.threads)
