"""A pile of images that is encoded a little at a time, and can be asked about meanwhile."""

from dataclasses import replace
from functools import partial
from hashlib import blake2b

import numpy as np

from patchpool.errors import DataError
from patchpool.images import Images, is_grey
from patchpool.images.batches import gather, map_pixels
from patchpool.labelling.embedding import Embedding, learn_embedding
from patchpool.labelling.exposure import usual_format
from patchpool.shards import Executor
from patchpool.training.options import Options
from patchpool.training.presets import PRESETS
from patchpool.training.selection.panel import Sample
from patchpool.training.sizes import first_size

MOST_IMAGES = 200_000
_SAMPLE_PIXELS, _SAMPLE_IMAGES = 2**28, (200, 1000)  # The first, before resizing, bounds the wait.
_SAMPLE_BYTES = 2**28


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
        self.native = usual_format(images, self.order, options)
        self.ready, self.failures = np.zeros(len(images), bool), dict[int, str]()
        self.embeddings, self.descriptions = list[Embedding](), list[np.ndarray]()

    def in_order(self, mask: np.ndarray) -> np.ndarray:
        """List a mask's images in the random order."""
        return self.order[mask[self.order]]

    def encode(self, executor: Executor, first: np.ndarray) -> None:
        """Learn the embeddings from a sample, then describe the rest, from the mask `first` on."""
        size = first_size(self.native, self.options, square=True)
        count = min(
            np.clip(_SAMPLE_PIXELS // self.native.area, *_SAMPLE_IMAGES),
            max(_SAMPLE_BYTES // (4 * size.area * size.bands), 32),
        )
        rows, rest = self.order[:count], self.order[count:]
        loaded = gather(
            map_pixels(np.array, self.images.take(rows), size, executor, "", training=True),
            len(rows),
        )
        self.failures = {int(rows[at]): why for at, why in loaded.failures.items()}
        rows, pixels = (
            np.delete(each, list(loaded.failures), axis=0) for each in (rows, loaded.values)
        )
        if not len(rows):
            raise DataError(f"No image can be used. The first is {loaded.failures[0]}")
        if is_grey(pixels) and not len(rest):
            size, pixels = size.as_grey(), pixels[..., :1]
        sample, preset = (
            Sample(size, pixels, executor.threads),
            PRESETS.get(self.options.preset, PRESETS["auto"]),
        )
        presets = {"right-angles": preset, "none": replace(PRESETS["fast"], entries=200)}
        learned = [
            learn_embedding(sample, name, own, self.options.seed) for name, own in presets.items()
        ]
        self.embeddings = [embedding for embedding, _ in learned]
        self.descriptions = [
            np.zeros((len(self.images), own.shape[1]), np.float32) for _, own in learned
        ]
        self._keep(rows, np.hstack([own for _, own in learned]), {})
        rest = rest[np.argsort(~first[rest], kind="stable")]
        describe = partial(_describe, self.embeddings)
        for run in map_pixels(
            describe, self.images.take(rest), size, executor, "Encoding", training=True
        ):
            rows, rest = np.split(rest, [len(run.values)])
            self._keep(rows, run.values, run.failures)

    def _keep(self, rows: np.ndarray, values: np.ndarray, failures: dict[int, str]) -> None:
        self.failures = self.failures | {int(rows[at]): why for at, why in failures.items()}
        for out, own in zip(
            self.descriptions, np.hsplit(values, [self.descriptions[0].shape[1]]), strict=True
        ):
            out[rows] = own
        self.ready[np.delete(rows, list(failures))] = True


def _describe(embeddings: list[Embedding], pixels: np.ndarray) -> np.ndarray:
    return np.hstack([embedding(pixels) for embedding in embeddings])
