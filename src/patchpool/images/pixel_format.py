"""All of a model's preprocessing, as a few constants."""

import math
import operator
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from patchpool.errors import DataError, ModelFileError, OptionError
from patchpool.images.bands import checked_band_numbers
from patchpool.images.formats import MAX_BANDS, MAX_PIXELS
from patchpool.images.intensity_range import STORED_TYPES, IntensityRange
from patchpool.messages import counted

# Wide enough for bright spots, but a mark for no data, such as −9999, cannot swamp the features.
WORKING_LIMITS = (-1024.0, 16384.0)

SHAPE_TOLERANCE = 0.01  # Of the ratio of a frame's sides, which resizing rounds.


class Crop(NamedTuple):
    """A region of interest, which frames of another size keep in proportion.

    Its edges, with the last two excluded, are in pixels of frames that are `width` by `height`.
    """

    left: int
    top: int
    right: int
    bottom: int
    width: int
    height: int

    @classmethod
    def checked(cls, edges: Sequence[int], width: int, height: int) -> "Crop":
        """Validate the `crop` option."""
        try:
            left, top, right, bottom = map(operator.index, edges)
        except (TypeError, ValueError):
            left = top = right = bottom = 0
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise OptionError(
                f"`crop` takes the left, top, right and bottom of a region within the frames, "
                f"which are {width} pixels wide and {height} high, and not {edges}"
            )
        return cls(left, top, right, bottom, width, height)

    def window(self, height: int, width: int) -> tuple[slice, slice]:
        """The rows and columns to keep of a frame, which must have the training frames' shape."""
        if abs(height * self.width / (width * self.height) - 1) > SHAPE_TOLERANCE:
            raise DataError(
                f"it is {width}×{height} pixels, and the model crops frames of another shape, "
                f"{self.width}×{self.height}"
            )
        rows = _span(self.top, self.bottom, height, self.height)
        return rows, _span(self.left, self.right, width, self.width)


def _span(start: int, stop: int, length: int, trained: int) -> slice:
    """Round outwards, so that it is never empty."""
    return slice(start * length // trained, -(-stop * length // trained))


@dataclass(frozen=True)
class PixelFormat:
    """The pixels that a model takes: (height, width, bands) of `dtype`.

    `(pixel − offset)·gain`, with one constant per band, lies on about 0 to 255. If only some
    bands are used, `band_numbers` lists them, counted from 1 among the images' `source_bands`.

    Transparent images are laid on a grey of `backdrop`, from 0 for black to 1 for white.
    `transparent` says that some training images were. A JPEG may be decoded at a reduced size, no
    less than `draft_margin` times the working size. With a `frame` (height, width), an image is not
    stretched to the working size: it is centred in a black frame of that many pixels, which is
    resized in its place. Any `crop` comes first.

    If the training images were georeferenced, `ground_resolution` is the height and width in
    metres of a typical one's own pixels, before resizing.
    """

    height: int
    width: int
    bands: int
    dtype: str
    offset: tuple[float, ...]
    gain: tuple[float, ...]
    band_numbers: tuple[int, ...] | None = None
    source_bands: int | None = None
    scale: IntensityRange = field(default_factory=IntensityRange)
    backdrop: float = 1.0
    draft_margin: int = 8
    frame: tuple[int, int] | None = None
    transparent: bool = False
    crop: Crop | None = None
    ground_resolution: tuple[float, float] | None = None

    def __str__(self) -> str:
        return f"{self.width}×{self.height} pixels, {counted(self.bands, 'band')}"

    @property
    def area(self) -> int:
        """Pixels in each band."""
        return self.height * self.width

    @property
    def input_bands(self) -> int:
        """The bands that an image should arrive with, before any are chosen."""
        return (self.band_numbers and self.source_bands) or self.bands

    def window(self, height: int, width: int) -> tuple[slice, slice]:
        """The rows and columns that the model sees of an image of this size."""
        return self.crop.window(height, width) if self.crop else (slice(0, height), slice(0, width))

    def resized(self, height: int, width: int) -> "PixelFormat":
        """Return this format at another working size."""
        if min(height, width) < 1 or height * width > MAX_PIXELS:
            raise OptionError(f"A working size of {width}×{height} pixels is impossible")
        return replace(self, height=int(height), width=int(width))

    def as_grey(self) -> "PixelFormat":
        """Return the one-band format for colour pixels that `is_grey` found to be all grey."""
        numbers = self.band_numbers and self.band_numbers[:1]
        return replace(
            self, bands=1, offset=self.offset[:1], gain=self.gain[:1], band_numbers=numbers
        )

    def to_working(self, pixels: np.ndarray) -> np.ndarray:
        """Scale loaded pixels, (n, H, W, C), into a new C-contiguous float32 array."""
        working = pixels.astype(np.float32, order="C")
        # Whole rows at a time: NumPy is slow to broadcast along an axis of three.
        rows = working.reshape(-1, working.shape[2] * self.bands)
        if any(self.offset):
            rows -= np.tile(np.array(self.offset, np.float32), working.shape[2])
        if any(gain != 1 for gain in self.gain):
            with np.errstate(over="ignore"):
                rows *= np.tile(np.array(self.gain, np.float32), working.shape[2])
        if self.dtype != "uint8":
            working.clip(*WORKING_LIMITS, out=working)
        return working

    def to_json(self) -> dict[str, Any]:
        """Return plain values for `json.dumps`."""
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in asdict(self).items()
        }

    @classmethod
    def from_json(cls, values: Any) -> "PixelFormat":
        """Rebuild a format from `to_json`'s values, which may have been damaged since."""
        try:
            own: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
            crop = own.get("crop")
            own["crop"] = None if crop is None else Crop.checked(crop[:4], *crop[4:])
            own["band_numbers"] = checked_band_numbers(own["band_numbers"])
            own["scale"] = IntensityRange(**own["scale"])
            pixel_format = cls(**own)
            if not pixel_format._is_consistent():
                raise ValueError("its values contradict each other")
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError) as error:
            raise ModelFileError(f"The model's pixel format is damaged: {error}") from error
        return pixel_format

    def _is_consistent(self) -> bool:
        source_bands = self.bands if self.source_bands is None else self.source_bands
        numbers = self.band_numbers
        frame = (1, 1) if self.frame is None else self.frame
        metres = (1, 1) if self.ground_resolution is None else self.ground_resolution
        counts = (self.height, self.width, self.bands, source_bands, self.draft_margin, *frame)
        return (
            all(type(count) is int and 0 < count <= MAX_PIXELS for count in counts)
            and self.height * self.width <= MAX_PIXELS
            and len(frame) == len(metres) == 2
            and all(0 < side < math.inf for side in metres)
            and all(type(edge) is int and edge <= MAX_PIXELS for edge in self.crop or ())
            and type(self.transparent) is bool
            and frame[0] * frame[1] <= MAX_PIXELS
            and 0 <= self.backdrop <= 1
            and source_bands <= MAX_BANDS
            and self.dtype in STORED_TYPES
            and len(self.offset) == len(self.gain) == self.bands
            and all(map(math.isfinite, self.offset + self.gain + astuple(self.scale)))
            and min(self.gain) > 0
            and self.scale.low < self.scale.high
            and (len(numbers) if numbers else source_bands) == self.bands
            and max(numbers or (1,)) <= source_bands
        )
