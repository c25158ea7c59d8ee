"""The images' pixels, by windows and at any level of zoom, in bounded memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from patchpool.images import resize_pixels, survey
from patchpool.images.collection import ListedImages
from patchpool.images.entries import Entry
from patchpool.images.picture import Draft, Picture
from patchpool.images.whole import load_whole
from patchpool.images.windows import Pair, Window, sides
from patchpool.painting.large import Excerpt, Glimpse, large_size, square, squares

TILE, MOST_LEVELS = 512, 8
_CACHE_BYTES = 2**27
_READ_LEVELS = 2  # A coarser tile is made from four finer ones, so no large window is ever held.
_LOCKS = 64


@dataclass(slots=True)
class _Shown:
    """An image whose gaps are black. The model sees them filled in, which would mislead."""

    name: str
    source: Entry

    def picture(self, draft: Draft | None = None) -> Picture:
        picture = self.source.picture(draft)
        pixels = np.where(picture.gaps()[..., None], 0, picture.pixels)
        return picture._replace(pixels=pixels, nodata=None, hidden=None)


class Pixels:
    """Gives loaded pixels, (H, W, bands) in the `format` of the set. Any thread may call it."""

    def __init__(
        self, images: Sequence[Entry], bands: Sequence[int] | None, input_range: Any
    ) -> None:
        self.images, self.input_range = images, input_range
        glimpses = ListedImages(Glimpse(each.name, each) for each in images)
        self.format = survey(glimpses.in_range(input_range), bands=bands, resized=False)
        self._sizes: dict[int, tuple[Pair, bool]] = {}
        self._cache: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._caching = threading.Lock()
        # A page asks for several tiles of a new image at once, and one decoding serves them all.
        self._decoding = [threading.Lock() for _ in range(_LOCKS)]

    def _cached(self, key: Hashable, make: Callable[[], np.ndarray]) -> np.ndarray:
        with self._caching:
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
        made = make()
        with self._caching:
            self._cache[key] = made
            # The largest is not counted, or one large photograph would be decoded for each tile.
            while (
                sum(sizes := [a.nbytes for a in self._cache.values()]) - max(sizes) > _CACHE_BYTES
            ):
                self._cache.popitem(last=False)
        return made

    def _load(self, entry: Entry) -> np.ndarray:
        image = ListedImages([entry]).in_range(self.input_range)
        return load_whole(image, self.format, training=True).pixels[0]

    def _whole(self, row: int, shown: bool = False) -> np.ndarray:
        image = self.images[row]
        shown &= image.name.lower().endswith((".tif", ".tiff"))  # No other kind declares gaps.
        with self._decoding[row % _LOCKS]:
            entry = _Shown(image.name, image) if shown else image
            return self._cached((row, shown), lambda: self._load(entry))

    def _measure(self, row: int) -> tuple[Pair, bool]:
        if row not in self._sizes:
            height, width = (large := large_size(self.images[row])) or self._whole(row).shape[:2]
            self._sizes[row] = (height, width), bool(large)
        return self._sizes[row]

    def size(self, row: int) -> Pair:
        """An image's height and width."""
        return self._measure(row)[0]

    def is_large(self, row: int) -> bool:
        """Whether an image is never decoded whole."""
        return self._measure(row)[1]

    def read(self, row: int, window: Window) -> np.ndarray:
        """Give a window as the model sees it. It must not be written to."""
        if self.is_large(row):
            return self._load(Excerpt(self.images[row].name, self.images[row], [window]))
        return self._whole(row)[window]

    def _shown(self, row: int, window: Window, level: int) -> np.ndarray:
        if not self.is_large(row):
            return self._whole(row, shown=True)[window]
        image = self.images[row]
        return self._load(_Shown(image.name, Excerpt(image.name, image, [window], 1 << level)))

    def tile(self, row: int, level: int, place: Pair) -> np.ndarray:
        """Give one tile of an image that is halved `level` times."""
        window = square(*place, TILE << level, self.size(row))
        height, width = (-(-side >> level) for side in sides(window))

        def make() -> np.ndarray:
            if level <= _READ_LEVELS:
                finer = self._shown(row, window, level)
            else:
                parts: dict[int, list[np.ndarray]] = {}
                for each in squares(window, TILE << level - 1):
                    parts.setdefault(each[0], []).append(self.tile(row, level - 1, each))
                finer = np.vstack(list(map(np.hstack, parts.values())))
            return resize_pixels(np.ascontiguousarray(finer)[None], height, width)[0]

        # The coarse tiles of a large image cost the most, and its fine ones would push them out.
        is_dear = level > _READ_LEVELS or (level and not self.is_large(row))
        return self._cached((row, level, place), make) if is_dear else make()
