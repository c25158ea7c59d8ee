"""Drawing random crops from examples: turned, flipped and relit, and rich in rare classes."""

import math
from collections.abc import Sequence

import numpy as np

from patchpool.features.geometry import SYMMETRIES, transform
from patchpool.images import PixelFormat
from patchpool.segmentation import settings
from patchpool.segmentation.examples import Example, class_counts
from patchpool.segmentation.kernels import cut_crop

_CENTRES = 2**18  # Places that are drawn ahead, which is several for each crop.
# How a step down and a step across move in the image, for each flip and turn.
_TURNS = [
    np.array([own[1, 0] - own[0, 0], own[0, 1] - own[0, 0]], float).T
    for own in (transform(np.indices((2, 2)).transpose(1, 2, 0), m, (0, 1)) for m in range(8))
]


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
        pixels = np.empty((count, side, side, bands), np.float32)
        labels = np.empty((count, side, side), np.uint8)
        centres = self.centres[rng.integers(len(self.centres), size=count)]
        spots = side / 2 + rng.integers(-side // 3, side // 3, (count, 2))
        for at, (turn, slant, angle, zoom) in enumerate(rng.random((count, 4)).tolist()):
            steps = _TURNS[int(turn * self.turns)]
            if slant < settings.SLANTED:
                angle *= math.pi / 2 * (self.turns == len(_TURNS))
                cos, sin = math.cos(angle), math.sin(angle)
                steps = steps @ [[cos, -sin], [sin, cos]] * math.exp((2 * zoom - 1) * settings.ZOOM)
            placing = np.column_stack([steps, centres[at, 1:] - steps @ spots[at]])
            image, marks = self.examples[centres[at, 0]]
            cut_crop(image, marks, placing, pixels[at], labels[at])
        return self._relit(self.size.to_working(pixels), rng), labels

    @staticmethod
    def _relit(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        count, side, _, bands = pixels.shape
        changes = rng.uniform(-1, 1, (count, 1, bands + 2)).astype(np.float32)
        changes *= rng.random((count, 1, 1), np.float32) < settings.RELIT
        gains = np.exp(settings.GAIN * changes[..., :1] + settings.TINT * changes[..., 2:])
        rows = pixels.reshape(count, side, -1)
        rows *= np.tile(gains, side)
        rows += settings.SHIFT * changes[..., 1:2]
        return pixels
