"""A pile of images that is encoded a little at a time, and can be asked about meanwhile."""

from dataclasses import replace
from functools import partial
from hashlib import blake2b

import numpy as np

from patchpool.errors import DataError
from patchpool.images import Images, PixelFormat, is_grey, survey
from patchpool.images.batches import gather, map_pixels
from patchpool.images.loading import load_pixels
from patchpool.labelling.embedding import Embedding, learn_embedding
from patchpool.labelling.reviewing import MOST_IMAGES
from patchpool.report.pictures import preview
from patchpool.shards import Executor
from patchpool.training.options import Options
from patchpool.training.presets import PRESETS
from patchpool.training.selection.panel import Sample
from patchpool.training.sizes import first_size

_SAMPLE_PIXELS, _SAMPLE_IMAGES = 2**28, (200, 1000)  # The first, before resizing, bounds the wait.
_SAMPLE_BYTES = 2**28

_SAMPLED, _SAMPLED_PIXELS, _FEWEST_SAMPLED = 100, 2**25, 12
_USUAL_SHARE = 0.9
_FAR_BRIGHTER = 4


class Pile:
    """Images in a random `order`, which their names fix, so that it is the same in every run.

    Labels alone can say whether flips and turns matter. So there are two `embeddings`, which do and
    do not ignore those. `descriptions` has an array for each, whose rows are filled where `ready`.
    """

    def __init__(self, images: Images, keys: list[str], options: Options) -> None:
        if len(images) > MOST_IMAGES:
            raise DataError(
                f"A pile may have up to {MOST_IMAGES:,} images, and this has {len(images):,}"
            )
        self.images, self.options = images, options
        hashes = [blake2b(f"{options.seed} {key}".encode(), digest_size=8).digest() for key in keys]
        self.order = np.frombuffer(b"".join(hashes), "<u8").argsort(kind="stable")
        self.native = _usual_format(images, self.order, options)
        self.ready, self.failures = np.zeros(len(images), bool), dict[int, str]()
        self.embeddings, self.descriptions = list[Embedding](), list[np.ndarray]()

    def in_order(self, mask: np.ndarray) -> np.ndarray:
        """List a mask's images in the random order."""
        return self.order[mask[self.order]]

    def shown(self, image: Images, side: int) -> np.ndarray:
        """Show one image on the pile's scale, or on its own if that would leave it mostly white."""
        picture = preview(image, self.native, side)
        if self.native.dtype == "uint8" or image.input_range or np.mean(picture == 255) <= 0.5:
            return picture
        return preview(image, survey(image, bands=self.options.bands, crop=self.options.crop), side)

    def encode(self, executor: Executor, first: np.ndarray) -> None:
        """Learn the embeddings from a sample, then describe the rest, from the mask `first` on."""
        size = first_size(self.native, self.options, square=True)
        count = min(
            np.clip(_SAMPLE_PIXELS // self.native.area, *_SAMPLE_IMAGES),
            max(_SAMPLE_BYTES // (4 * size.area * size.bands), 32),
        )
        rows, rest = self.order[:count], self.order[count:]
        runs = map_pixels(np.array, self.images.take(rows), size, executor, "", training=True)
        pixels, failures, _ = gather(runs, len(rows))
        self.failures = {int(rows[at]): why for at, why in failures.items()}
        rows, pixels = (np.delete(each, list(failures), axis=0) for each in (rows, pixels))
        if not len(rows):
            raise DataError(f"No image can be used. The first is {failures[0]}")
        if is_grey(pixels) and not len(rest):
            size, pixels = size.as_grey(), pixels[..., :1]
        sample, seed = Sample(size, pixels, executor.threads), self.options.seed
        preset = PRESETS.get(self.options.preset, PRESETS["auto"])
        presets = {"right-angles": preset, "none": replace(PRESETS["fast"], entries=200)}
        learned = [learn_embedding(sample, name, own, seed) for name, own in presets.items()]
        self.embeddings, described = [each[0] for each in learned], [each[1] for each in learned]
        self.descriptions = [np.zeros((len(self.images), own.shape[1]), "f4") for own in described]
        self._keep(rows, np.hstack(described), {})
        rest = rest[np.argsort(~first[rest], kind="stable")]
        describe, images = partial(_describe, self.embeddings), self.images.take(rest)
        for run in map_pixels(describe, images, size, executor, "Encoding", training=True):
            rows, rest = np.split(rest, [len(run.values)])
            self._keep(rows, run.values, run.failures)

    def _keep(self, rows: np.ndarray, values: np.ndarray, failures: dict[int, str]) -> None:
        self.failures = self.failures | {int(rows[at]): why for at, why in failures.items()}
        first, second = self.descriptions
        first[rows], second[rows] = np.hsplit(values, [first.shape[1]])
        self.ready[np.delete(rows, list(failures))] = True


def _describe(embeddings: list[Embedding], pixels: np.ndarray) -> np.ndarray:
    return np.hstack([embedding(pixels) for embedding in embeddings])


def _usual_format(images: Images, order: np.ndarray, options: Options) -> PixelFormat:
    """Survey the images. Deep ones are scaled for the usual images among the first in `order`.

    A few bright ones must not set the scale that the rest are shown on.
    """
    whole = survey(images, bands=options.bands, crop=options.crop)
    if whole.dtype == "uint8" or images.input_range:
        return whole
    sample = images.take(order[: np.clip(_SAMPLED_PIXELS // whole.area, _FEWEST_SAMPLED, _SAMPLED)])
    peaks = np.abs(load_pixels(sample, whole.resized(8, 8), training=True).extremes).max(axis=1)
    if not peaks.any():  # An image that cannot be read has zero.
        return whole
    usual = np.quantile(peaks[peaks > 0], _USUAL_SHARE, method="lower")
    if max(peaks.max(), whole.scale.high) <= _FAR_BRIGHTER * usual:
        return whole
    kept = sample.take(peaks <= _FAR_BRIGHTER * usual)
    return survey(kept, bands=options.bands, crop=options.crop)
