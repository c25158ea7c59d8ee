"""The working size that training starts from, and the others that the search may try."""

import math

from patchpool.images import PixelFormat
from patchpool.training.options import MIN_SIZE, Options
from patchpool.training.presets import PRESETS

_PAPER_SIDES = (16, 64)  # The paper's patches stay inside the image, so a tiny one is enlarged.
_WHOLE_BLOCKS = 16  # Sides that are multiples of this leave no overlap between cells.


def side_of(size: PixelFormat) -> float:
    """The side of the square of the same area."""
    return math.sqrt(size.area)


def with_side(native: PixelFormat, side: float, multiple: int = 1) -> PixelFormat:
    """Resize to about the area of a square of `side`, keeping the aspect."""
    factor = side / side_of(native) / multiple
    height, width = (
        max(round(n * factor) * multiple, MIN_SIZE) for n in (native.height, native.width)
    )
    return native.resized(height, width)


def squared_up(size: PixelFormat) -> PixelFormat:
    """The square of about the same area: only a square is unchanged by a quarter turn."""
    side = round(side_of(size))
    return size.resized(side, side)


def at_most(native: PixelFormat, side: float, square: bool = False) -> PixelFormat:
    """The images' own size or, if that is larger than a square of `side`, about that area."""
    shape = squared_up(native) if square else native
    if side_of(native) <= side:
        return with_side(shape, max(side_of(shape), MIN_SIZE))
    return with_side(shape, side, int(min(side // 8, _WHOLE_BLOCKS)))


def first_size(native: PixelFormat, options: Options, square: bool = False) -> PixelFormat:
    """The size that the options give, or else the preset's usual one."""
    square |= options.symmetry == "right-angles"
    if options.size is not None:
        shrinkage = 1 if square else side_of(native) / max(native.height, native.width)
        size = with_side(native, options.size * shrinkage)
    elif options.preset == "paper":
        size = with_side(native, min(max(side_of(native), _PAPER_SIDES[0]), _PAPER_SIDES[1]))
    else:
        return at_most(native, PRESETS[options.preset].side, square)
    return squared_up(size) if square else size
