"""The scale of the training data, and the rule for images that come on another.

An image is converted only where its type and values leave no doubt: bytes, floats from 0 to 1,
and 16-bit data too bright to be 14-bit. Any other is taken as it is if its values resemble the
training data's, and is refused if not. Each image is judged alone.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from patchpool import progress
from patchpool.errors import OptionError
from patchpool.messages import counted, some_of

Range = tuple[float, float]  # Low and high

STORED_TYPES = ("uint8", "uint16", "int16", "float32")
STANDARD_RANGES = ((0, 1), (0, 255), (0, 65535))
LARGEST_14_BIT = 2**14 - 1
# Resampling, noise and colour conversion take floats a little outside 0 to 1.
UNIT_BOUNDS = (-0.3, 1.5)
# This share of an image may be out of bounds, as hot pixels and glints are.
_OUTLIER_SHARE = 0.01
# Up to this share of a set's images, if they are this many times as bright as all the others, have
# no say in its scale. A smaller set than this does not show what is usual.
_FEW_IMAGES, _FAR_BRIGHTER, _SMALLEST_SET = 0.05, 3, 8


@dataclass(frozen=True)
class IntensityRange:
    """What the values of the training images were like.

    `low` to `high` is their nominal range, such as 0 to 4095, onto which a stated input range is
    mapped. An image is on another scale if much of it lies outside `floor` to `ceiling`, or if
    its largest magnitude is under `least_peak`, or under `least_converted_peak` if it came in
    another type.
    """

    low: float = 0.0
    high: float = 255.0
    floor: float = -64.0
    ceiling: float = 510.0
    least_peak: float = 0.0
    least_converted_peak: float = 0.0

    def own_extremes(self, image: np.ndarray) -> tuple[float, float]:
        """An image's least and greatest values, apart from any lone pixels beyond the limits."""
        within = (image >= self.floor) & (image <= self.ceiling)
        # With half the share that is allowed, another such image will pass too.
        values = image[within] if 1 - within.mean() <= _OUTLIER_SHARE / 2 else image
        return float(values.min()), float(values.max())

    def admitting(self, extremes: np.ndarray) -> "IntensityRange":
        """Widen the limits for images like those with these least and greatest values, (n, 2)."""
        peaks = np.abs(extremes).max(axis=1)
        if not len(extremes := extremes[peaks > 0]):
            return self
        least, greatest = float(extremes.min()), float(extremes.max())
        span = greatest - least
        return replace(
            self,
            floor=min(self.floor, least + max(UNIT_BOUNDS[0] * span, -abs(least))),
            ceiling=max(self.ceiling, greatest + span / 2),
            least_peak=min(self.least_peak, float(peaks[peaks > 0].min()) / 2),
        )


def far_brighter(peaks: np.ndarray) -> np.ndarray:
    """Mark the few images, if any, whose largest magnitudes dwarf those of all the others."""
    most = math.ceil(_FEW_IMAGES * len(peaks)) if len(peaks) >= _SMALLEST_SET else 0
    top = np.sort(peaks)[-most - 1 :]
    below_gaps = top[:-1][(top[1:] > _FAR_BRIGHTER * top[:-1]) & (top[:-1] > 0)]
    return peaks > below_gaps.min(initial=np.inf)


def admitting_all(
    scale: IntensityRange, extremes: np.ndarray, names: Sequence[str]
) -> IntensityRange:
    """Widen `scale` to pass every training image, and name any that seem to be on another."""
    peaks = np.abs(extremes).max(axis=1)
    if (odd := far_brighter(peaks) & (peaks > 2 * max(-scale.low, scale.high))).any():
        progress.warn(
            f"The values of {counted(int(odd.sum()), 'image')} "
            f"({some_of([names[at] for at in odd.nonzero()[0]])}) lie far outside the others' "
            f"range, {scale.low:.6g} to {scale.high:.6g}, so the model will not refuse their like. "
            "If they are on another scale, convert or remove them."
        )
    return scale.admitting(extremes)


def stored_type(dtype: np.dtype) -> str:
    """Name the type in which pixels of `dtype` are kept."""
    return dtype.name if dtype.name in STORED_TYPES else "float32"


def checked_range(input_range: Sequence[float] | None) -> Range | None:
    """Validate the `input_range` option."""
    if input_range is None:
        return None
    try:
        low, high = map(float, input_range)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 1e-30 < high - low < 1e38:
        raise OptionError(f"`input_range` takes a low and a higher number, not {input_range}")
    return low, high


def match_range(
    pixels: np.ndarray,
    extremes: np.ndarray,
    scale: IntensityRange,
    dtype: str,
    input_range: Range | None,
    training: bool,
) -> tuple[np.ndarray, float, dict[int, str]]:
    """Decide how each image of (n, H, W, C) comes onto `scale`, whose type is `dtype`.

    `extremes` (n, 2) are their least and greatest values. Returns a factor for each image, a shift
    to add after it, and reasons for those refused.
    """
    lows, highs = extremes.T
    peaks = np.maximum(-lows, highs)
    finite = peaks <= np.finfo(np.float32).max
    refused = dict.fromkeys(np.flatnonzero(~finite).tolist(), "it has NaN or infinite pixels")
    factors = np.ones(len(pixels))
    if input_range:
        factor = (scale.high - scale.low) / (input_range[1] - input_range[0])
        return factors * factor, scale.low - factor * input_range[0], refused

    same_type = stored_type(pixels.dtype) == dtype
    if same_type and (training or dtype == "uint8"):
        return factors, 0.0, refused
    least_peak = scale.least_peak
    if not same_type:
        factors = _conversion_factors(pixels.dtype, lows, highs, scale)
        least_peak = max(least_peak, scale.least_converted_peak)
    doubtful = peaks * factors <= least_peak
    for i in np.flatnonzero((lows * factors < scale.floor) | (highs * factors > scale.ceiling)):
        values = pixels[i] * factors[i]
        doubtful[i] |= np.mean((values < scale.floor) | (values > scale.ceiling)) > _OUTLIER_SHARE
    for i in np.flatnonzero(doubtful & finite & (peaks > 0)):  # Black is black on any scale.
        refused[int(i)] = (
            f"its {pixels.dtype} values, {lows[i]:.6g} to {highs[i]:.6g}, seem to be on another "
            f"scale than the training images' ({dtype}, {scale.low:.6g} to {scale.high:.6g}); "
            "state the matching range with `input_range`"
        )
    return factors, 0.0, dict(sorted(refused.items()))


def _conversion_factors(
    found: np.dtype, lows: np.ndarray, highs: np.ndarray, scale: IntensityRange
) -> np.ndarray:
    """Return the factor for each image of another type, or 0 where none can be trusted."""
    standard = (scale.low, scale.high) in STANDARD_RANGES
    if found == np.uint8:
        # Bytes can hold small counts as they are, but not 12-bit data.
        return np.full(len(lows), scale.high / 255 if standard else float(scale.high <= 255))
    if found == np.uint16 and standard and scale.high < 65535:
        return np.where(highs > LARGEST_14_BIT, scale.high / 65535, 0.0)
    if found.kind == "f":
        unit = (lows >= UNIT_BOUNDS[0]) & (highs <= UNIT_BOUNDS[1])
        return np.where(unit, scale.high if standard else 0.0, 1.0)
    return np.ones(len(lows))
