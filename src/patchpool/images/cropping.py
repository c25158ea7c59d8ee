"""A region of interest, which frames of another size keep in proportion."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

from patchpool.errors import DataError, OptionError

SHAPE_TOLERANCE = 0.01  # Of the ratio of a frame's sides, which resizing rounds.


class Crop(NamedTuple):
    """Edges, with the last two excluded, in pixels of frames that are `width` by `height`."""

    left: int
    top: int
    right: int
    bottom: int
    width: int
    height: int

    @classmethod
    def checked(cls, edges: Sequence[int], width: int, height: int) -> "Crop":
        """Validate the `crop` option."""
        try:
            left, top, right, bottom = map(operator.index, edges)
        except (TypeError, ValueError):
            left = top = right = bottom = 0
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            raise OptionError(
                f"`crop` takes the left, top, right and bottom of a region within the frames, "
                f"which are {width} pixels wide and {height} high, and not {edges}"
            )
        return cls(left, top, right, bottom, width, height)

    def window(self, height: int, width: int) -> tuple[slice, slice]:
        """The rows and columns to keep of a frame, which must have the training frames' shape."""
        if abs(height * self.width / (width * self.height) - 1) > SHAPE_TOLERANCE:
            raise DataError(
                f"it is {width}×{height} pixels, and the model crops frames of another shape, "
                f"{self.width}×{self.height}"
            )
        rows = _span(self.top, self.bottom, height, self.height)
        return rows, _span(self.left, self.right, width, self.width)


def _span(start: int, stop: int, length: int, trained: int) -> slice:
    """Round outwards, so that it is never empty."""
    return slice(start * length // trained, -(-stop * length // trained))
