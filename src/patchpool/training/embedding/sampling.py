"""Reading the sample of a pile that an embedding is learned from."""

from typing import NamedTuple

import numpy as np

from patchpool.errors import DataError
from patchpool.images import Images, PixelFormat, is_grey, survey
from patchpool.images.batches import gather, map_pixels
from patchpool.images.loading import load_pixels
from patchpool.shards import Executor
from patchpool.training.options import Options
from patchpool.training.selection.panel import Sample

_SAMPLE_PIXELS, _SAMPLE_IMAGES = 2**28, (200, 1000)  # The first, before resizing, bounds the wait.
_SAMPLE_BYTES = 2**28

_SAMPLED, _SAMPLED_PIXELS, _FEWEST_SAMPLED = 100, 2**25, 12
_USUAL_SHARE = 0.9
_FAR_BRIGHTER = 4


class Drawn(NamedTuple):
    """A `sample` of the images at `rows`, those that could not be read, and the `rest`."""

    sample: Sample
    rows: np.ndarray
    failures: dict[int, str]
    rest: np.ndarray


def read_sample(
    images: Images, order: np.ndarray, native: PixelFormat, size: PixelFormat, executor: Executor
) -> Drawn:
    """Read the first images in `order` at the working `size`, in bounded time and memory."""
    count = min(
        np.clip(_SAMPLE_PIXELS // native.area, *_SAMPLE_IMAGES),
        max(_SAMPLE_BYTES // (4 * size.area * size.bands), 32),
    )
    rows, rest = order[:count], order[count:]
    runs = map_pixels(np.array, images.take(rows), size, executor, "", training=True)
    pixels, failed, _ = gather(runs, len(rows))
    failures = {int(rows[at]): why for at, why in failed.items()}
    rows, pixels = (np.delete(each, list(failed), axis=0) for each in (rows, pixels))
    if not len(rows):
        raise DataError(f"No image can be used. The first is {failed[0]}")
    if is_grey(pixels) and not len(rest):
        size, pixels = size.as_grey(), pixels[..., :1]
    return Drawn(Sample(size, pixels, executor.threads), rows, failures, rest)


def usual_format(images: Images, order: np.ndarray, options: Options) -> PixelFormat:
    """Survey the images. Deep ones are scaled for the usual images among the first in `order`.

    Bright ones must not set the scale that the rest are shown on. `survey` sets aside up to a
    twentieth, and only past a clear gap. A pile is less tidy, so this sets aside up to a tenth.
    """
    whole = survey(images, bands=options.bands, crop=options.crop)
    if whole.dtype == "uint8" or images.input_range:
        return whole
    sample = images.take(order[: np.clip(_SAMPLED_PIXELS // whole.area, _FEWEST_SAMPLED, _SAMPLED)])
    peaks = np.abs(load_pixels(sample, whole.resized(8, 8), training=True).extremes).max(axis=1)
    if not peaks.any():  # An image that cannot be read has zero.
        return whole
    usual = np.quantile(peaks[peaks > 0], _USUAL_SHARE, method="lower")
    if max(peaks.max(), whole.scale.high) <= _FAR_BRIGHTER * usual:
        return whole
    kept = sample.take(peaks <= _FAR_BRIGHTER * usual)
    return survey(kept, bands=options.bands, crop=options.crop)
