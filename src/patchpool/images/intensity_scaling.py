"""Estimating, from sampled values, the constants that bring pixels to about 0–255."""

import numpy as np

from patchpool.images.intensity_range import STANDARD_RANGES, UNIT_BOUNDS, IntensityRange, Range

_BIT_DEPTHS = (8, 10, 12, 14, 16)
_ROBUST_QUANTILES = (0.001, 0.999)
# Bands share one gain, which keeps their ratios, unless that squeezes one by more than this.
_MOST_SQUEEZE = 4
_FILL_DISTANCE = 3  # Times the range of the other values.
# Noise may take data that was never negative this far below zero, as a share of its range.
_UNDERSHOOT = -0.05


def estimate_scaling(
    values: np.ndarray, extremes: np.ndarray, dtype: str, stated: Range | None
) -> tuple[tuple[float, ...], tuple[float, ...], IntensityRange]:
    """Return each band's offset and gain, and the data's scale.

    `values` is (pixels, bands), and `extremes` is each image's least and greatest: (n, 2, bands).
    """
    least, greatest = float(extremes.min()), float(extremes.max())
    nominal = stated or _nominal_range(values, least, greatest, dtype)
    low, high = nominal or (least, greatest if greatest > least else least + max(abs(least), 1))
    lows: np.ndarray | float
    highs: np.ndarray | float
    if stated or dtype == "uint8" or (nominal in STANDARD_RANGES and _are_bytes(values, high)):
        lows, highs = low, high
    else:
        lows, highs = _robust_ranges(values, extremes, (low, high))
    ones = np.ones(values.shape[1])
    offset, gain = ones * lows, ones * 255 / (highs - lows)
    scale = _scale(extremes, dtype, low, high, is_nominal=nominal is not None)
    return tuple(offset.tolist()), tuple(gain.tolist()), scale


def _nominal_range(values: np.ndarray, least: float, greatest: float, dtype: str) -> Range | None:
    """Recognise a bit depth, or floats from 0 to 1, 255 or 65535."""
    if dtype in ("uint8", "uint16"):
        return 0.0, next(2.0**bits - 1 for bits in _BIT_DEPTHS if greatest < 2**bits)
    if dtype == "float32" and least >= 0 and greatest <= 1 and _are_bytes(values, 1):
        return 0.0, 1.0
    for _, white in STANDARD_RANGES:
        if least >= UNIT_BOUNDS[0] * white and white / 2 < greatest <= UNIT_BOUNDS[1] * white:
            return 0.0, float(white)
    return None


def _are_bytes(values: np.ndarray, white: float) -> bool:
    """Say whether these are bytes, rescaled so that 255 became `white`."""
    scaled = values * np.float64(255 / white)
    return bool(np.abs(scaled - np.rint(scaled)).max() < 1e-3 and scaled.max() > 0.5)


def _without_fill(band: np.ndarray) -> np.ndarray:
    """Leave out a least or greatest value that is far from all others, like −9999 for no data."""
    for fill in (band.min(), band.max()):
        rest = band[band != fill]
        if len(rest):
            low, high = np.quantile(rest, _ROBUST_QUANTILES)
            if max(low - fill, fill - high) > _FILL_DISTANCE * (high - low) > 0:
                band = rest
    return band


def _robust_ranges(
    values: np.ndarray, extremes: np.ndarray, whole: Range
) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Find the range that holds nearly all values: one for all bands, or one for each."""
    bands = (_without_fill(band) for band in values.astype(float).T)
    lows, highs = np.transpose([np.quantile(band, _ROBUST_QUANTILES) for band in bands])
    # In a sparse band, the few values outside the quantiles are the signal.
    sparse = lows == highs
    lows = np.where(sparse, extremes.min((0, 1)), lows)
    highs = np.where(sparse, extremes.max((0, 1)), highs)
    varies = highs - lows > 1e-30
    if not varies.any():
        return whole
    low, high = lows.min(), highs.max()
    if high - low > _MOST_SQUEEZE * (highs - lows)[varies].min():
        return lows, np.where(varies, highs, lows + (high - low))
    return whole if high - low > (whole[1] - whole[0]) * 0.75 else (low, high)


def _scale(
    extremes: np.ndarray, dtype: str, low: float, high: float, is_nominal: bool
) -> IntensityRange:
    """Set bounds that pass data like the sample, and stop the usual other scales."""
    least, greatest = min(low, float(extremes.min())), float(extremes.max())
    span = max(high, greatest) - least
    if dtype == "uint8":  # Other types are judged by the values in use, which may be few.
        ceiling = 2 * max(greatest, 1)
    else:
        ceiling = max(high, greatest) + (1 if is_nominal else 3) * span
    floor = least + UNIT_BOUNDS[0] * span if is_nominal else least - 3 * span
    if least >= 0:
        undershoot = UNIT_BOUNDS[0] if (low, high) in STANDARD_RANGES else _UNDERSHOOT
        floor = max(floor, undershoot * span)

    # A dark image is suspect only if it is darker than any sampled, and fits a smaller scale.
    top = max(-low, high)
    if dtype == "uint16":
        smaller_scale = max(top / 16, 255)  # Four bits fewer, or bytes
    elif is_nominal:
        smaller_scale = top / 200  # Divided by 255 once too often
    else:
        smaller_scale = top / 8
    peaks = np.abs(extremes).max((1, 2))
    darkest = float(peaks[peaks > 0].min()) if peaks.any() else 0.0
    least_peak, least_converted_peak = min(darkest / 2, smaller_scale), min(darkest / 4, top / 12)
    return IntensityRange(low, high, floor, ceiling, least_peak, least_converted_peak)
