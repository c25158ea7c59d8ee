"""The working sizes that training may choose among."""

import math

from patchpool.images import PixelFormat
from patchpool.training.options import MIN_SIZE, Options
from patchpool.training.presets import BUDGETS

BASE_SIDE = 64
_SMALLEST_PAPER_SIDE = 16  # The paper's patches stay inside the image, so a tiny one is enlarged.
_NEARLY_SQUARE = 1.08
_READ_LARGE_BELOW = 3000  # Images. So few are cheaper to keep large than to decode again.


def with_side(native: PixelFormat, side: float) -> PixelFormat:
    """Resize to the area of a square of `side`, keeping the aspect."""
    factor = side / math.sqrt(native.height * native.width)
    height, width = (max(round(n * factor), MIN_SIZE) for n in (native.height, native.width))
    return native.resized(height, width)


def squared_up(pixels: PixelFormat) -> PixelFormat:
    """The square of about the same area: only a square is unchanged by a quarter turn."""
    side = round(math.sqrt(pixels.height * pixels.width))
    return pixels.resized(side, side)


def working_sizes(native: PixelFormat, options: Options) -> list[PixelFormat]:
    """List the sizes to choose among: the likeliest, larger ones in order, then a smaller."""
    side = math.sqrt(native.height * native.width)
    smallest = _SMALLEST_PAPER_SIDE if options.preset == "paper" else MIN_SIZE
    longest, sides = max(native.height, native.width), [min(max(side, smallest), BASE_SIDE)]
    square = options.symmetry == "right-angles"
    if options.size is not None:
        sides = [options.size * (1 if square else side / longest)]
    elif options.preset != "paper":
        square |= longest < _NEARLY_SQUARE * side
        while (
            larger := min(2 * sides[-1], side, BUDGETS[options.preset].largest_side)
        ) > 1.3 * sides[-1]:
            sides.append(larger)
        if side >= 0.75 * BASE_SIDE:
            sides.append(BASE_SIDE / 2)
    sizes = [with_side(native, each) for each in sides]
    return [squared_up(size) for size in sizes] if square else sizes


def first_size(native: PixelFormat, options: Options, images: int) -> PixelFormat:
    """The size to decode at before the search has chosen."""
    sizes = working_sizes(native, options)[: 2 if images < _READ_LARGE_BELOW else 1]
    return max(sizes, key=lambda size: size.area)
