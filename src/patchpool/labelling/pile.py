"""A pile of images that is encoded a little at a time, and can be asked about meanwhile."""

from dataclasses import replace
from functools import partial
from hashlib import blake2b

import numpy as np

from patchpool.errors import DataError
from patchpool.images import Images, survey
from patchpool.images.batches import map_pixels
from patchpool.labelling.descriptions import Describer
from patchpool.labelling.reviewing import MOST_IMAGES
from patchpool.report.pictures import preview
from patchpool.shards import Executor
from patchpool.training.embedding.of_pile import learn_embedding
from patchpool.training.embedding.sampling import read_sample, usual_format
from patchpool.training.options import Options
from patchpool.training.presets import PRESETS
from patchpool.training.sizes import first_size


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
        self.embeddings, self.descriptions = list[Describer](), list[np.ndarray]()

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
        drawn = read_sample(self.images, self.order, self.native, size, executor)
        (sample, rows, self.failures, rest), seed = drawn, self.options.seed
        preset = PRESETS.get(self.options.preset, PRESETS["auto"])
        presets = {"right-angles": preset, "none": replace(PRESETS["fast"], entries=200)}
        learned = (learn_embedding(sample, name, own, seed) for name, own in presets.items())
        self.embeddings = list(map(Describer.of, learned))
        described = [each.describe(each.references) for each in self.embeddings]
        self.descriptions = [np.zeros((len(self.images), own.shape[1]), "f4") for own in described]
        self._keep(rows, np.hstack(described), {})
        rest = rest[np.argsort(~first[rest], kind="stable")]
        describe, images = partial(_describe, self.embeddings), self.images.take(rest)
        for run in map_pixels(describe, images, sample.size, executor, "Encoding", training=True):
            rows, rest = np.split(rest, [len(run.values)])
            self._keep(rows, run.values, run.failures)

    def _keep(self, rows: np.ndarray, values: np.ndarray, failures: dict[int, str]) -> None:
        self.failures = self.failures | {int(rows[at]): why for at, why in failures.items()}
        first, second = self.descriptions
        first[rows], second[rows] = np.hsplit(values, [first.shape[1]])
        self.ready[np.delete(rows, list(failures))] = True


def _describe(embeddings: list[Describer], pixels: np.ndarray) -> np.ndarray:
    return np.hstack([embedding(pixels) for embedding in embeddings])
