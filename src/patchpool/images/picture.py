"""A decoded image, and the steps that make it what a viewer shows."""

from typing import NamedTuple

import numpy as np

from patchpool.errors import DataError

ORIENTATION_TAG = 274

# For each EXIF orientation: whether to swap the axes, then the steps along rows and columns.
_TURNS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}

# Beyond this lies the usual no-data value of floats, which programs round in different ways.
_LARGEST_VALUE = np.float32(3e38)


class Draft(NamedTuple):
    """How little of an image will do. The JPEG decoder saves most of its work by it."""

    side: int
    grey: bool = False


class Picture(NamedTuple):
    """Upright pixels (H, W, C). `size` is the full (height, width), even after a draft.

    Some formats' writers mark any last band as alpha, and then `alpha_in_doubt`. The file may
    declare a `nodata` value, or mark pixels (H, W) as `hidden`. `pages_left` were not decoded.
    """

    pixels: np.ndarray
    size: tuple[int, int]
    has_alpha: bool = False
    premultiplied: bool = False
    alpha_in_doubt: bool = False
    nodata: float | None = None
    hidden: np.ndarray | None = None
    pages_left: int = 0

    @property
    def measured_bands(self) -> int:
        """All the bands if a doubtful last one looks measured, and otherwise 0.

        It does if it varies, and is mostly partial or else nowhere opaque.
        """
        if not self.alpha_in_doubt:
            return 0
        band, opaque = self.pixels[..., -1], full_value(self.pixels.dtype)
        if self.premultiplied and (self.pixels.max(axis=2) <= band).all():
            return 0
        partial = np.count_nonzero((band != 0) & (band != opaque))
        varied = band.min() < band.max() and (partial > band.size / 2 or band.max() != opaque)
        return self.pixels.shape[2] if varied else 0

    def gaps(
        self, band_numbers: tuple[int, ...] | None = None, *, with_alpha: bool = False
    ) -> np.ndarray:
        """Mark the pixels (H, W) that hold no data in the bands that are used, or are hidden."""
        bands = self.pixels[..., :-1] if self.has_alpha and not with_alpha else self.pixels
        missing = missing_pixels(bands, self.nodata, band_numbers)
        return missing if self.hidden is None else missing | self.hidden

    def flattened(
        self, band_numbers: tuple[int, ...] | None = None, backdrop: float = 1, bands: int = 0
    ) -> np.ndarray:
        """Fill any gaps in the data, and lay the image on a grey, by default white.

        Alpha is a band like any other if `band_numbers` asks for it, or if it makes up the `bands`.
        """
        count, pixels = self.pixels.shape[2], self.pixels
        is_opaque = not self.has_alpha or count in (bands, *(band_numbers or ()))
        if self.nodata is not None or self.hidden is not None:
            pixels = filled(pixels, self.gaps(band_numbers, with_alpha=is_opaque))
        if is_opaque:
            return pixels
        colours, alpha = pixels[..., :-1], pixels[..., -1:]
        white = full_value(alpha.dtype)
        if alpha.min() == white:
            return colours
        opacity = alpha / np.float32(white)
        laid = colours * (np.float32(1) if self.premultiplied else opacity)
        laid += white * backdrop * (1 - opacity)
        return cast_pixels(laid, colours.dtype)


def upright_picture(
    pixels: np.ndarray,
    orientation: int = 1,
    *,
    size: tuple[int, int] | None = None,
    has_alpha: bool = False,
) -> Picture:
    """Turn stored pixels, (H, W) or (H, W, C), as their EXIF orientation asks."""
    pixels = plain_pixels(pixels if pixels.ndim == 3 else pixels[..., None])
    height, width = size or pixels.shape[:2]
    if orientation in _TURNS:
        swap, row_step, column_step = _TURNS[orientation]
        if swap:
            pixels, height, width = pixels.swapaxes(0, 1), width, height
        pixels = pixels[::row_step, ::column_step]
    return Picture(pixels, (height, width), has_alpha)


def plain_pixels(pixels: np.ndarray) -> np.ndarray:
    """Make 1-bit pixels black and white bytes, and the byte order the machine's."""
    if pixels.dtype.kind == "b":
        return pixels * np.uint8(255)
    return pixels if pixels.dtype.isnative else pixels.astype(pixels.dtype.newbyteorder("="))


def full_value(dtype: np.dtype) -> int:
    """Return the value that means white, or opaque, in a file of this type."""
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def cast_pixels(pixels: np.ndarray, dtype: np.dtype | str) -> np.ndarray:
    """Convert to `dtype`, rounding and saturating where it is an integer type."""
    dtype = np.dtype(dtype)
    if dtype.kind != "f" and not np.can_cast(pixels.dtype, dtype):
        bounds, rounded = np.iinfo(dtype), np.rint(pixels, dtype=np.result_type(pixels, np.float32))
        pixels = rounded.clip(bounds.min, bounds.max)
    return pixels.astype(dtype, copy=False)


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
