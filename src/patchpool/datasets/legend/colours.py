"""Telling the colours that a mask was painted in from those of its blurred edges and its specks."""

import colorsys
from typing import NamedTuple

import numpy as np

from patchpool.datasets.legend.values import GREY, LEAST_PATCH, channels, packed

NOISE = 48  # The farthest that compression moves a colour, as a distance in RGB.
WHITE = 255 * GREY
SEVERAL = 3  # Blurring makes at least so many colours.
# Colours that stay apart in an overlay. None is grey, since a palette of greys is read as shades.
_FIRST_COLOURS = (
    *(0xE69F00, 0x0072B2, 0x009E73, 0xCC79A7, 0xF0E442, 0xD62728, 0x56B4E9, 0x7B3294),
    *(0xA6D854, 0x8C510A, 0x00FFD0, 0xFF00FF),
)


class Seen(NamedTuple):
    """The values of a set of masks, in rising order.

    Each has its pixels in all, its most in any one mask, and whether it fills a patch in any.
    """

    values: np.ndarray
    totals: np.ndarray
    peaks: np.ndarray
    solid: np.ndarray


def display_colours(values: list[int]) -> list[int]:
    """Choose well-separated colours for class numbers. Zero is black."""
    turns = np.arange(len(values))
    wheel = [colorsys.hsv_to_rgb(t * 0.618034 % 1, 0.9 - t % 2 / 3, 1 - t % 3 / 4) for t in turns]
    spare = iter([*_FIRST_COLOURS, *packed(np.rint(np.multiply(wheel, 255)).astype(int)).tolist()])
    return [next(spare) if value else 0 for value in values]


def nearest(colours: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each colour's nearest anchor, by its position, and the distance to it."""
    own, theirs = channels(colours).astype(float), channels(anchors).astype(float)
    squares = np.square(own).sum(1)[:, None] - 2 * own @ theirs.T + np.square(theirs).sum(1)
    return squares.argmin(axis=1), np.sqrt(squares.min(axis=1))


def _is_blend(colour: int, others: list[int], reach: float) -> bool:
    """Whether a colour lies near the line between two others."""
    ends = (channels(others) - channels(colour)).astype(float)
    steps = ends[None] - ends[:, None]
    along = -(ends[:, None] * steps).sum(2) / np.square(steps).sum(2).clip(1)
    closest = ends[:, None] + along.clip(0, 1)[..., None] * steps
    return bool(np.linalg.norm(closest, axis=2).min() < reach)


def painted_colours(seen: Seen, lossy: bool) -> list[int]:
    """Pick the colours that are classes.

    One that fills a patch is. One that does not may be a thin line, and is a class if there is
    enough of it, and no blurred edge explains it.
    """
    colours, totals, peaks, solid = seen
    shares = totals / totals.sum()
    soft = ~solid & (shares < 0.1)
    blurred = lossy or np.count_nonzero(soft) >= SEVERAL
    if not blurred:
        return colours[~soft | (peaks >= LEAST_PATCH) | (shares > 0.01)].tolist()
    compressed = lossy or np.count_nonzero(soft) > 4 * len(colours) / 5
    thin = soft & (peaks >= LEAST_PATCH) & (totals > totals[soft].sum() / 50)
    if is_grey := not (colours % GREY).any():  # A thin line may never reach its full shade.
        thin = soft & np.isin(colours, (0, WHITE))
    kept: list[int] = []
    for at in sorted(np.flatnonzero(~soft | thin), key=lambda at: (soft[at], -totals[at])):
        may_be_noise = kept and (compressed or soft[at])
        if not may_be_noise or nearest(colours[at : at + 1], np.array(kept))[1] > NOISE:
            kept.append(int(colours[at]))
    reach = 2 * NOISE if lossy else NOISE / 2  # JPEG blurs hue more than it does brightness.
    for colour in colours[thin][np.argsort(totals[thin])].tolist():
        if colour in kept[1:] and _is_blend(
            colour, [each for each in kept if each != colour], reach
        ):
            kept.remove(colour)
    if is_grey and compressed:
        ends = {True: 0, False: WHITE}
        kept = [ends[c < WHITE / 2] if min(c, WHITE - c) < 16 * GREY else c for c in kept]
    return sorted(set(kept))
