"""Drawing random crops from examples: turned, flipped and relit, and rich in rare classes."""

from collections.abc import Sequence

import numpy as np

from patchpool.features.geometry import SYMMETRIES, transform
from patchpool.images import PixelFormat
from patchpool.segmentation import settings
from patchpool.segmentation.examples import Example, class_counts

_CENTRES = 2**18  # Places that are drawn ahead, which is several for each crop.


class Crops:
    """A source of crops, each of which holds a labelled pixel. It may be shared by threads."""

    def __init__(
        self,
        examples: Sequence[Example],
        size: PixelFormat,
        classes: int,
        symmetry: str,
        rng: np.random.Generator,
    ) -> None:
        self.examples, self.size, self.turns = examples, size, SYMMETRIES[symmetry]
        counts = np.array([class_counts(each.labels, classes) for each in examples])
        chances = counts * counts.sum(axis=0).clip(1) ** -settings.BALANCE
        # A large image has more to teach than a small one, but not in proportion.
        chances /= np.sqrt(chances.sum(axis=1, keepdims=True)) + 1e-12
        drawn = rng.multinomial(_CENTRES, chances.ravel() / chances.sum()).reshape(counts.shape)
        centres = []
        for at, number in zip(*np.nonzero(drawn), strict=True):
            labels = examples[at].labels
            places = rng.choice(np.flatnonzero(labels == number), drawn[at, number])
            centres.append(np.c_[np.full(len(places), at), *np.divmod(places, labels.shape[1])])
        self.centres = np.concatenate(centres)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give working pixels (count, CROP, CROP, bands), and their labels."""
        side, bands = settings.CROP, self.size.bands
        pixels = np.empty((count, side, side, bands), self.size.dtype)
        labels = np.empty((count, side, side), np.uint8)
        centres = self.centres[rng.integers(len(self.centres), size=count)]
        corners = centres[:, 1:] - side // 2 + rng.integers(-side // 3, side // 3, (count, 2))
        for at, turn in enumerate(rng.integers(self.turns, size=count).tolist()):
            parts = _window(self.examples[centres[at, 0]], *corners[at].tolist())
            pixels[at], labels[at] = (transform(each, turn, (0, 1)) for each in parts)
        working, changes = self.size.to_working(pixels), rng.uniform(-1, 1, (count, 1, bands + 1))
        changes *= rng.random((count, 1, 1)) < settings.RELIT
        tint = settings.TINT * (bands == 3)  # It would drown the faint differences in a spectrum.
        gains = np.exp(settings.GAIN * changes[..., :1] + tint * changes[..., 1:])
        working.reshape(count, side, -1)[...] *= np.tile(gains.astype(np.float32), side)
        return working, labels


def _window(example: Example, top: int, left: int) -> list[np.ndarray]:
    """Cut a crop's pixels and labels. Past its edges, an example is mirrored."""
    (height, width), side = example.labels.shape, settings.CROP
    if 0 <= top <= height - side and 0 <= left <= width - side:
        return [each[top : top + side, left : left + side] for each in example]
    rows, columns = (
        np.minimum(places := np.arange(start, start + side) % (2 * length), 2 * length - 1 - places)
        for start, length in ((top, height), (left, width))
    )
    return [each[rows].take(columns, axis=1) for each in example]
