"""The one path from images to pixels, for training and prediction alike."""

from dataclasses import dataclass

import numpy as np

from patchpool.errors import DataError
from patchpool.images.bands import choose_bands, luma
from patchpool.images.collection import ArrayImages, Images
from patchpool.images.formats import MAX_PIXELS
from patchpool.images.intensity_range import Range, match_range
from patchpool.images.picture import Draft, Picture, cast_pixels
from patchpool.images.pixel_format import PixelFormat
from patchpool.images.resizing import resize_in_frame, resize_pixels
from patchpool.messages import failure_line


@dataclass(frozen=True)
class Loaded:
    """Pixels (n, height, width, bands), and a line for each image that failed, whose row is zero.

    `pixels` may be a view of the caller's array, so it must not be written to. `extremes` (n, 2)
    are each image's least and greatest values before resizing, or zero if they needed no check.
    In training, they leave out hot pixels. `sizes` (n, 2) are the images' own heights and widths.
    `with_more_pages` are the rows of files whose other pages or frames were not used.
    """

    pixels: np.ndarray
    failures: dict[int, str]
    extremes: np.ndarray
    sizes: np.ndarray
    with_more_pages: tuple[int, ...] = ()


def load_pixels(images: Images, pixel_format: PixelFormat, *, training: bool = False) -> Loaded:
    """Bring `images` to `pixel_format`, in the calling thread. No image affects another.

    `training` says that they are the set that the format was surveyed from, so that an unusually
    dark or bright one is not refused.
    """
    stated, extremes = images.input_range, np.zeros((len(images), 2))
    sizes = np.zeros((len(images), 2), int)
    sizes[:] = images.image_shape[:2] if isinstance(images, ArrayImages) else 1
    shape = (pixel_format.height, pixel_format.width, pixel_format.bands)
    if (
        isinstance(images, ArrayImages)
        and images.image_shape == shape
        and not (pixel_format.band_numbers or pixel_format.frame or pixel_format.crop)
        and _needs_no_scaling(images.dtype, pixel_format, stated)
    ):
        return Loaded(np.ascontiguousarray(images.stacked()), {}, extremes, sizes)

    pixels = np.zeros((len(images), *shape), pixel_format.dtype)
    failures, paged = {}, []
    if isinstance(images, ArrayImages):
        for start, block in images.blocks():
            out = [each[start : start + len(block)] for each in (pixels, extremes)]
            for index, reason in _convert(block, out, pixel_format, stated, training).items():
                failures[start + index] = f"{images.name(start + index)}: {reason}"
        return Loaded(pixels, failures, extremes, _placeable(sizes, failures, pixel_format))

    # A draft would hide the size that a frame is there to keep, and move a crop's edges.
    whole = pixel_format.frame or pixel_format.crop
    side = MAX_PIXELS if whole else pixel_format.draft_margin * max(shape[:2])
    draft = Draft(side, grey=pixel_format.bands == 1 and not pixel_format.band_numbers)
    for position, entry in enumerate(images.entries()):
        out = [each[position : position + 1] for each in (pixels, extremes)]
        try:
            picture = entry.picture(draft)
            image = _flattened(picture, pixel_format)
            sizes[position] = picture.size
            paged += [position] * (picture.pages_left > 0)
            if refused := _convert(image[None], out, pixel_format, stated, training):
                raise DataError(refused[0])
        except Exception as error:  # As in `naming`, damage raises errors of every type.
            failures[position] = failure_line(entry.name, error)
    sizes = _placeable(sizes, failures, pixel_format)
    return Loaded(pixels, failures, extremes, sizes, tuple(paged))


def _placeable(sizes: np.ndarray, failures: dict[int, str], wanted: PixelFormat) -> np.ndarray:
    """Give failed images a size that any crop fits, since their blank rows get maps too."""
    if wanted.crop:
        sizes[list(failures)] = wanted.crop.height, wanted.crop.width
    return sizes


def _flattened(picture: Picture, wanted: PixelFormat) -> np.ndarray:
    # If training saw no transparency, a band that looks measured stays, and the count is refused.
    bands = (not wanted.transparent and picture.measured_bands) or wanted.input_bands
    return picture.flattened(wanted.band_numbers, wanted.backdrop, bands)


def _needs_no_scaling(dtype: np.dtype, wanted: PixelFormat, stated: Range | None) -> bool:
    return dtype == np.uint8 and wanted.dtype == "uint8" and stated is None


def _convert(
    block: np.ndarray,
    outputs: list[np.ndarray],
    pixel_format: PixelFormat,
    stated: Range | None,
    training: bool,
) -> dict[int, str]:
    """Write images of one shape, (n, H, W, C), and their extremes. Say why any are left out."""
    out, extremes = outputs
    try:
        block = block[:, *pixel_format.window(*block.shape[1:3])]
        block = choose_bands(block, pixel_format.input_bands, pixel_format.band_numbers)
    except DataError as error:
        return dict.fromkeys(range(len(block)), str(error))
    refused: dict[int, str] = {}
    kept: slice | np.ndarray = slice(None)
    if not _needs_no_scaling(block.dtype, pixel_format, stated):
        found = np.c_[block.min((1, 2, 3)), block.max((1, 2, 3))].astype(float)
        factors, shift, refused = match_range(
            block, found, pixel_format.scale, pixel_format.dtype, stated, training
        )
        if refused:
            kept = np.delete(np.arange(len(block)), list(refused))
        block, factors = block[kept], factors[kept]
        found, scale = found[kept] * factors[:, None] + shift, pixel_format.scale
        if shift or (factors != 1).any():
            block = block * factors[:, None, None, None] + shift
        if training:
            for at in np.flatnonzero((found[:, 0] < scale.floor) | (found[:, 1] > scale.ceiling)):
                found[at] = scale.own_extremes(block[at])
        extremes[kept] = found
        # Into the training data's type first, so that the rest rounds as it did in training.
        block = cast_pixels(block, pixel_format.dtype)
    if len(block):
        if block.shape[3] > pixel_format.bands:
            block = luma(block)
        # Grey becomes colour here, by broadcasting.
        size, frame = (pixel_format.height, pixel_format.width), pixel_format.frame
        if frame is None:
            out[kept] = resize_pixels(block, *size)
        else:
            out[kept] = resize_in_frame(block, frame, *size, np.array(pixel_format.offset))
    return refused
