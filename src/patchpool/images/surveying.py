"""Choosing a pixel format from a sample of the training images."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from patchpool import progress
from patchpool.errors import DataError, OptionError, PatchPoolError
from patchpool.images.bands import checked_band_numbers
from patchpool.images.collection import ArrayImages, Images
from patchpool.images.entries import Entry
from patchpool.images.formats import MAX_PIXELS, check_dimensions
from patchpool.images.ground import ground_resolution
from patchpool.images.intensity_range import LARGEST_14_BIT, far_brighter, stored_type
from patchpool.images.intensity_scaling import estimate_scaling
from patchpool.images.picture import Draft, Picture, full_value
from patchpool.images.pixel_format import Crop, PixelFormat
from patchpool.messages import counted, naming

_MOST_IMAGES = 200
_FEWEST_IMAGES = 8
_LOCATED_IMAGES = 15
_PIXEL_BUDGET = 16_000_000
_BACKDROPS = np.array([1, 0, 0.5])  # In order of preference.
_CLEAR_CONTRAST = 0.1
_FAINTEST_SHARE = 0.05
_LEAST_VARIATION = 0.95
_PIXELS_KEPT = 1024
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class _Glimpse(NamedTuple):
    """A sampled image: its full size, some values (pixels, bands), and its extremes (2, bands)."""

    entry: Entry
    size: tuple[int, int]
    dtype: str
    values: np.ndarray
    extremes: np.ndarray
    contrasts: np.ndarray | None  # With each of the backdrops, if it is partly transparent.
    measured_bands: int  # How many it has, if its alpha looks like one of them, or else 0.


def survey(
    images: Images,
    *,
    bands: Sequence[int] | None = None,
    crop: Sequence[int] | None = None,
    resized: bool = True,
) -> PixelFormat:
    """Find the format that suits `images`, at their median size, or that of their `crop`.

    `bands` picks bands by number, from 1. Unreadable images are left for `load_pixels` to report.
    Images that will not be `resized` keep their own resolution on the ground.
    """
    numbers, stated = checked_band_numbers(bands), images.input_range
    sample = _sample(images, numbers)
    measured = median_low(glimpse.measured_bands for glimpse in sample)
    if measured:  # The set decides, since one tile may be saturated or empty in that band.
        sample = _sample(images, numbers, bands=measured)
    if (backdrop := _best_backdrop(sample)) != 1:
        sample = _sample(images, numbers, backdrop, measured)
    source_bands = _usual_band_count(sample)
    if numbers and max(numbers) > source_bands:
        raise OptionError(
            f"`bands` asks for band {max(numbers)}, but the images have "
            f"{counted(source_bands, 'band')}"
        )
    fitting = (1, 3) if source_bands == 3 else (source_bands,)
    sample = [glimpse for glimpse in sample if glimpse.values.shape[1] in fitting]
    dtype = _usual_type(sample)

    def chosen(values: np.ndarray) -> np.ndarray:
        values = np.broadcast_to(values, (len(values), source_bands))
        return values[:, np.subtract(numbers, 1)] if numbers else values

    typical = [glimpse for glimpse in sample if glimpse.dtype == dtype]
    values = np.stack([chosen(glimpse.values) for glimpse in typical])
    extremes = np.stack([chosen(glimpse.extremes) for glimpse in typical])
    # A hot pixel, or one file of another depth, must not set the scale. Bytes have only one.
    odd = far_brighter(np.abs(extremes).max((1, 2))) & (dtype != "uint8")
    offset, gain, scale = estimate_scaling(np.vstack(values[~odd]), extremes[~odd], dtype, stated)
    scale = scale.admitting(np.reshape([scale.own_extremes(each) for each in values[odd]], (-1, 2)))
    height, width = (median_low(glimpse.size[axis] for glimpse in sample) for axis in (0, 1))
    region = None if crop is None else Crop.checked(crop, width, height)
    return PixelFormat(
        height=region.bottom - region.top if region else height,
        width=region.right - region.left if region else width,
        crop=region,
        bands=len(gain),
        dtype=dtype,
        offset=offset,
        gain=gain,
        band_numbers=numbers,
        source_bands=source_bands if numbers else None,
        scale=scale,
        backdrop=backdrop,
        transparent=any(glimpse.contrasts is not None for glimpse in sample),
        ground_resolution=_typical_resolution(sample, (height, width) if resized else None),
    )


def _typical_resolution(
    sample: list[_Glimpse], size: tuple[int, int] | None
) -> tuple[float, float] | None:
    """Metres a pixel, if the ground that a typical image covers is stretched to any `size`."""
    height, width = size or (1, 1)
    extents, sample = [], sample[:_LOCATED_IMAGES]
    for glimpse in sample:
        try:
            with naming(glimpse.entry.name):
                metres = ground_resolution(glimpse.entry)
        except PatchPoolError as error:
            progress.note(f"A scan will not know this model's scale. {error}")
            return None
        extents += [np.multiply(metres, glimpse.size if size else 1)] if metres else []
    if len(extents) <= len(sample) / 2:
        return None
    down, across = (median_low(sides) for sides in np.transpose(extents).tolist())
    # PROJ's last digits differ between machines, and a model's file should not.
    return float(f"{down / height:.5g}"), float(f"{across / width:.5g}")


def common_frame(images: Images) -> tuple[int, int] | None:
    """The height and width that hold a sample of `images`, or None if they are all of one size."""
    if isinstance(images, ArrayImages):
        return None
    sizes = np.array([glimpse.size for glimpse in _sample(images, None)])
    height, width = sizes.max(axis=0).tolist()
    varies = (sizes.min(axis=0) < _LEAST_VARIATION * sizes.max(axis=0)).any()
    return (height, width) if varies and height * width <= MAX_PIXELS else None


def _spread(length: int, count: int) -> list[int]:
    """Return distinct positions, every prefix of which is evenly spread and follows no period."""
    fractions = np.arange(4 * count) * _GOLDEN_RATIO % 1
    return list(dict.fromkeys((fractions * length).astype(int).tolist()))[:count]


def _sample(
    images: Images, band_numbers: tuple[int, ...] | None, backdrop: float = 1, bands: int = 0
) -> list[_Glimpse]:
    if not len(images):
        raise DataError("There are no images")
    sample: list[_Glimpse] = []
    errors = []
    pixels = 0
    for entry in images.take(_spread(len(images), _MOST_IMAGES)).entries():
        try:
            sample.append(_glimpse(entry, band_numbers, backdrop, bands))
        except PatchPoolError as error:
            errors.append(str(error))
            continue
        pixels += sample[-1].size[0] * sample[-1].size[1]
        if pixels > _PIXEL_BUDGET and len(sample) >= _FEWEST_IMAGES:
            break
    if not sample:
        raise DataError(f"No image could be used, of {len(errors)} tried. {errors[0]}")
    return sample


def _glimpse(
    entry: Entry, band_numbers: tuple[int, ...] | None, backdrop: float, wanted: int
) -> _Glimpse:
    with naming(entry.name):
        picture = entry.picture(Draft(side=1))
        pixels = picture.flattened(band_numbers, backdrop, wanted)
        check_dimensions(*pixels.shape)
    height, width, bands = pixels.shape
    planes = [pixels[..., band] for band in range(bands)]
    extremes = np.array([(plane.min(), plane.max()) for plane in planes], float).T
    used = extremes[:, [n - 1 for n in band_numbers if n <= bands]] if band_numbers else extremes
    if not (np.abs(used) <= np.finfo(np.float32).max).all():
        raise DataError(f"{entry.name}: it has NaN or infinite pixels")
    places = (np.arange(_PIXELS_KEPT) * _GOLDEN_RATIO % 1 * (height * width)).astype(int)
    values = pixels[np.divmod(places, width)]
    contrasts = _contrasts(picture) if bands < picture.pixels.shape[2] else None
    dtype, measured = stored_type(pixels.dtype), picture.measured_bands
    return _Glimpse(entry, picture.size, dtype, values, extremes, contrasts, measured)


def _contrasts(picture: Picture) -> np.ndarray | None:
    """How far what is drawn stands out from each backdrop, from 0 to 1."""
    step = max(picture.pixels[..., 0].size // _PIXELS_KEPT**2, 1)
    shades = picture.pixels[::step].reshape(-1, picture.pixels.shape[2])
    shades = shades / np.float32(full_value(shades.dtype))
    drawn = shades[shades[:, -1] > 0]
    if not len(drawn) or shades[:, -1].min() == 1:
        return None
    colours = drawn[:, :-1] / (drawn[:, -1:] if picture.premultiplied else 1)
    return np.array([np.abs(colours - each).max(axis=1).mean() for each in _BACKDROPS])


def _best_backdrop(sample: list[_Glimpse]) -> float:
    """White, unless some images would vanish on it: then the first grey that shows them all."""
    contrasts = [glimpse.contrasts for glimpse in sample if glimpse.contrasts is not None]
    if not contrasts:
        return 1.0
    faintest = np.quantile(contrasts, _FAINTEST_SHARE, axis=0)
    return float(_BACKDROPS[faintest.clip(max=_CLEAR_CONTRAST).argmax()])


def _usual_band_count(sample: list[_Glimpse]) -> int:
    counts = Counter(glimpse.values.shape[1] for glimpse in sample)
    if 3 in counts:  # Grey images fit among colour ones.
        counts[3] += counts.pop(1, 0)
    return counts.most_common(1)[0][0]


def _usual_type(sample: list[_Glimpse]) -> str:
    usual = Counter(glimpse.dtype for glimpse in sample).most_common(1)[0][0]
    # Bytes go into full 16-bit data without loss or doubt, which is not true the other way.
    if usual == "uint8" and any(
        glimpse.dtype == "uint16" and glimpse.extremes.max() > LARGEST_14_BIT for glimpse in sample
    ):
        return "uint16"
    return usual
