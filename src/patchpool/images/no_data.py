"""Pixels that a file declares to hold no data."""

import numpy as np

from patchpool.errors import DataError

# Beyond this lies the usual no-data value of floats, which programs round in different ways.
_LARGEST_VALUE = np.float32(3e38)


def missing_pixels(
    pixels: np.ndarray, nodata: float | None, band_numbers: tuple[int, ...] | None
) -> np.ndarray:
    """Mark the pixels that are not finite, or hold `nodata`, in the bands that are used."""
    numbers = [number for number in band_numbers or () if number <= pixels.shape[2]]
    bands = [pixels[..., number - 1] for number in numbers or range(1, pixels.shape[2] + 1)]
    missing = np.zeros(pixels.shape[:2], bool)
    if nodata is not None:
        # A shadow or a glint can put such a value in one band, so then every band must have it.
        may_be_data = nodata == 0 or pixels.dtype == np.uint8
        combine = np.logical_and if may_be_data else np.logical_or
        missing[...] = may_be_data
        for band in bands:
            combine(missing, band == nodata, out=missing)
    if pixels.dtype.kind == "f":
        for band in bands:
            missing |= ~(np.abs(band) < _LARGEST_VALUE)
    return missing


def filled(pixels: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """Mirror the image into its gaps, which then add no edge and no texture of their own."""
    if not missing.any():
        return pixels
    if missing.all():
        raise DataError("it holds no data: the file marks every pixel so")
    from scipy.ndimage import distance_transform_edt

    gaps = np.nonzero(missing)
    nearest = distance_transform_edt(missing, return_distances=False, return_indices=True)[:, *gaps]
    mirrored = (2 * nearest - gaps).clip(0, np.subtract(missing.shape, 1)[:, None])
    whole = pixels.copy()
    whole[gaps] = pixels[*np.where(missing[*mirrored], nearest, mirrored)]
    return whole
