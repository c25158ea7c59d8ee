"""From a mask in any form to the few values that it holds, and where each of them lies.

A mask is made of long runs of one value, so only its runs are ever sorted or looked up.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from patchpool.errors import DataError
from patchpool.images.collection import ArrayImages
from patchpool.images.decoding import decode, palette_image, palette_places
from patchpool.images.entries import Entry, MemoryEntry, Stored
from patchpool.images.formats import JPEG_SIGNATURE
from patchpool.images.inputs import as_images
from patchpool.images.picture import Picture

BLANK = -1  # The value of a pixel that is transparent, negative or NaN.
LARGEST = 2**16 - 1
GREY = 0x010101  # A shade times this is its colour, as 0xRRGGBB.
LEAST_PATCH = 16  # Pixels of one colour that are no accident.
MANY_SHADES = 32
_MOST_COLOURS, _KEPT_COLOURS = 512, 64
_EXPECTED = "an array (N, H, W) or (N, H, W, 3), or a list of arrays, Pillow images or paths"


def as_masks(y: Any, prefix: str = "") -> np.ndarray:
    """Give an entry for each mask, in an object array. `prefix` starts the names of arrays."""
    is_array = len(getattr(y, "shape", ())) in (3, 4)
    if not is_array and isinstance(y, np.ndarray | list | tuple) and np.iterable(y):
        if len(y) and all(hasattr(each, "picture") for each in y):
            return np.fromiter(y, object)
        if len(y) and isinstance(y[0], int | float | np.number | np.bool_):
            raise DataError(f"Expected masks, as {_EXPECTED}, but got a number for each image")
    try:
        images = as_images(y)
    except DataError as error:
        cause = str(error).replace("image ", "mask ").replace("images:", "masks:")
        raise DataError(f"The masks cannot be used. {cause}") from error
    if isinstance(images, ArrayImages):
        if images.dtype.kind == "b":  # As images, they would become 0 and 255.
            return as_masks(np.asarray(y).astype("u1"), prefix) if is_array else _named(images)
        rows = (
            _Row(f"{prefix}mask {at}", images.take(slice(at, at + 1))) for at in range(len(images))
        )
        return np.fromiter(rows, object)
    return _named(images)


def _named(images: Any) -> np.ndarray:
    entries = (
        MemoryEntry(f"mask {at}", entry.image) if entry.name == f"image {at}" else entry
        for at, entry in enumerate(images.entries())
    )
    return np.fromiter(entries, object)


@dataclass(slots=True)
class _Row:
    """One mask of an array, which may be on disk until it is wanted."""

    name: str
    source: ArrayImages

    def picture(self, draft: Any = None) -> Picture:
        return next(self.source.entries()).picture()


class Values(NamedTuple):
    """The distinct values of one mask, each with its count of pixels.

    `numbers` are None for a mask of colours, and `colours` (0xRRGGBB) for numbers over 255. In an
    `indexed` mask the numbers index a palette, and in any other the colours are their greys.
    """

    numbers: np.ndarray | None
    colours: np.ndarray | None
    counts: np.ndarray
    indexed: bool
    lossy: bool


@dataclass
class MaskRuns:
    """A mask, as runs within its rows. Run i has the value at `places[i]` in `values`.

    `exact` tells the runs' values apart as they were before any rare colours were rounded.
    """

    values: Values
    places: np.ndarray
    exact: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    shape: tuple[int, int]

    def painted(self, table: np.ndarray) -> np.ndarray:
        """Make the image (H, W) in which each value is replaced by its item of `table`."""
        return np.repeat(table[self.places], self.lengths).reshape(self.shape)

    @cached_property
    def inner(self) -> np.ndarray:
        """Count each value's pixels whose four neighbours have it too."""
        exact = self.exact.astype(np.min_scalar_type(self.exact.max()))
        image = np.repeat(exact, self.lengths).reshape(self.shape)
        inner, middle = np.zeros(self.shape, bool), image[1:-1, 1:-1]
        inner[1:-1, 1:-1] = (middle == image[:-2, 1:-1]) & (middle == image[2:, 1:-1])
        inner[1:-1, 1:-1] &= (middle == image[1:-1, :-2]) & (middle == image[1:-1, 2:])
        in_runs = np.add.reduceat(inner.ravel(), self.starts, dtype=np.int32)
        return np.bincount(self.places, in_runs, len(self.values.counts))

    def solid(self) -> np.ndarray:
        """Mark the values that fill patches, as those of blurred edges and of specks do not."""
        return (self.inner >= LEAST_PATCH) & (self.inner >= self.values.counts / 4)

    def pieces(self) -> np.ndarray:
        """Count each value's connected regions."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        # Where two runs in neighbouring rows overlap, one starts above or below the other.
        runs = np.tile(np.arange(len(self.starts)), 2)
        facing = np.r_[self.starts - self.shape[1], self.starts + self.shape[1]]
        others = np.asarray(np.searchsorted(self.starts, facing, "right")) - 1
        joined = (facing >= 0) & (facing < self.lengths.sum())
        joined &= self.places[runs] == self.places[others]
        links = coo_array((joined[joined], (runs[joined], others[joined])), (len(self.starts),) * 2)
        regions: np.ndarray = connected_components(links, directed=False)[1]
        firsts = np.unique(regions, return_index=True)[1]
        return np.bincount(self.places[firsts], minlength=len(self.values.counts))


def channels(colours: Any) -> np.ndarray:
    """Turn colours 0xRRGGBB into rows of red, green and blue."""
    return np.asarray(colours, np.int32)[..., None] >> np.array([16, 8, 0], np.int32) & 255


def packed(rows: Any) -> np.ndarray:
    """Turn rows of red, green and blue into colours 0xRRGGBB."""
    red, green, blue = np.moveaxis(np.asarray(rows), -1, 0)
    return red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue


def read_runs(entry: Entry) -> MaskRuns:
    """Decode a mask, once."""
    content = entry.content() if isinstance(entry, Stored) else None
    image = getattr(entry, "image", None) if content is None else palette_image(content)
    lossy = (content or b"").startswith(JPEG_SIGNATURE) or getattr(image, "format", "") == "JPEG"
    palette, coloured = None, False
    if isinstance(image, Image.Image) and image.mode == "P":
        plane, palette = palette_places(image)
    elif isinstance(image, np.ndarray) and image.dtype.kind == "b":
        plane, coloured = _plane(MemoryEntry("", image.astype("u1")).picture())
    else:
        plane, coloured = _plane(entry.picture() if content is None else decode(content))

    changes = np.ones(plane.shape, bool)
    np.not_equal(plane[:, 1:], plane[:, :-1], out=changes[:, 1:])
    starts = np.flatnonzero(changes)
    lengths = np.diff(starts, append=plane.size)
    found, places = np.unique(plane.ravel()[starts].astype(np.int32), return_inverse=True)
    exact = places
    if coloured and len(found) > _MOST_COLOURS:
        found, merged = np.unique(_coarse(found, np.bincount(places, lengths)), return_inverse=True)
        places = merged[places]
    counts = np.bincount(places, lengths).astype(np.int64)
    numbers: np.ndarray | None = found
    colours: np.ndarray | None = found
    if palette is not None:
        shown = palette[found, 3] > 0
        numbers, colours = np.where(shown, [found, packed(palette[found, :3])], BLANK)
    elif coloured and ((found % GREY == 0) | (found == BLANK)).all():
        numbers = found // GREY
    elif coloured:
        numbers = None
    else:
        colours = np.maximum(found * GREY, BLANK) if found[-1] < 256 else None
    values = Values(numbers, colours, counts, palette is not None, lossy)
    runs = MaskRuns(values, places, exact, starts, lengths, (plane.shape[0], plane.shape[1]))
    if len(found) > MANY_SHADES and _is_photograph(runs):
        raise DataError(
            "it looks like a photograph, not a mask, which is made of flat patches with one "
            "value or colour for each class"
        )
    return runs


def _coarse(colours: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Round all but the commonest colours to 8 levels a band, so that a JPEG has few of them."""
    rounded = packed((channels(colours) >> 5) * 255 // 7)
    is_kept = (counts > np.sort(counts)[-_KEPT_COLOURS]) | (colours == BLANK)
    return np.where(is_kept, colours, rounded)


def _is_photograph(runs: MaskRuns) -> bool:
    """Whether little of it is flat. Nor may it be in a JPEG of fine lines, which has two levels."""
    numbers, _, counts, *_ = runs.values
    if runs.inner.sum() > counts.sum() / 4:
        return False
    if numbers is None:
        return True
    if numbers.max() > 255:  # Small numbered objects are not flat either, but they make runs.
        return bool(len(runs.starts) > 0.6 * counts.sum())
    dark, *greys, light = np.bincount(numbers.clip(0) // 52, counts, 5)
    return bool(sum(greys) > min(dark, light, counts.sum() / 4))


def _plane(picture: Picture) -> tuple[np.ndarray, bool]:
    """Give one integer for each pixel (H, W), and whether it is a colour."""
    pixels, blank = picture.pixels, picture.hidden
    if picture.has_alpha or pixels.shape[2] == 4:
        clear = pixels[..., -1] == 0
        pixels, blank = pixels[..., :-1], clear if blank is None else blank | clear
    if pixels.shape[2] not in (1, 3):
        raise DataError(
            f"it has {pixels.shape[2]} bands, but a mask has one, or three for colours. If there "
            "is a band for each class, take their argmax"
        )
    if pixels.dtype.kind != "u":
        is_valid = pixels >= 0
        pixels, missing = np.where(is_valid, pixels, 0), np.asarray(~is_valid.all(axis=2))
        blank = missing if blank is None else blank | missing
    if pixels.dtype.kind == "f" and (fractions := pixels[pixels != np.rint(pixels)]).size:
        raise DataError(
            f"it holds fractions, such as {fractions[0]:g}, but a mask holds whole class numbers. "
            "If they are probabilities, apply a threshold"
        )
    if pixels.dtype != np.uint8:
        if (top := pixels.max()) > LARGEST:
            raise DataError(f"it holds {top:.0f}, but class numbers end at {LARGEST}")
        pixels = pixels.astype(np.uint16)
        if top > 255:  # Colours of 16 bits, unless they are numbers that are stored thrice.
            pixels = pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels >> 8
    coloured = pixels.shape[2] == 3
    plane = packed(pixels) if coloured else pixels[..., 0]
    if blank is not None and blank.any():
        plane = np.where(blank, np.int32(BLANK), plane)
    return plane, coloured
