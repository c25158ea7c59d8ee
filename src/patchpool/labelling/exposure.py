"""The scale that a pile's deep images are shown on, which a few bright ones must not set."""

import numpy as np

from patchpool.images import Images, PixelFormat, survey
from patchpool.images.loading import load_pixels
from patchpool.report.pictures import preview
from patchpool.training.options import Options

_SAMPLED, _SAMPLED_PIXELS, _FEWEST_SAMPLED = 100, 2**25, 12
_USUAL_SHARE = 0.9
_FAR_BRIGHTER = 4


def _peaks(images: Images, pixel_format: PixelFormat) -> np.ndarray:
    """Give each image's greatest magnitude, or zero if it cannot be read."""
    loaded = load_pixels(images, pixel_format.resized(8, 8), training=True)
    return np.abs(loaded.extremes).max(axis=1)


def usual_format(images: Images, order: np.ndarray, options: Options) -> PixelFormat:
    """Survey the images. Deep ones are scaled for the usual images among the first in `order`."""
    whole = survey(images, bands=options.bands, crop=options.crop)
    if whole.dtype == "uint8" or images.input_range:
        return whole
    sample = images.take(order[: np.clip(_SAMPLED_PIXELS // whole.area, _FEWEST_SAMPLED, _SAMPLED)])
    peaks = _peaks(sample, whole)
    if not peaks.any():
        return whole
    usual = np.quantile(peaks[peaks > 0], _USUAL_SHARE, method="lower")
    if max(peaks.max(), whole.scale.high) <= _FAR_BRIGHTER * usual:
        return whole
    kept = sample.take(peaks <= _FAR_BRIGHTER * usual)
    return survey(kept, bands=options.bands, crop=options.crop)


def shown(image: Images, usual: PixelFormat, options: Options, side: int) -> np.ndarray:
    """Show one image on the `usual` scale, or on its own if that would leave it mostly white."""
    picture = preview(image, usual, side)
    is_scaled = usual.dtype != "uint8" and not image.input_range
    if is_scaled and np.mean(picture == 255) > 0.5:
        return preview(image, survey(image, bands=options.bands, crop=options.crop), side)
    return picture
