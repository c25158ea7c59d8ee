"""Masks that were drawn as shapes, whose classes have names and need no working out."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from patchpool.images.picture import Draft, Picture, upright_picture
from patchpool.images.windows import Pair, Window

BLANK_PLACE = 255


class Look(NamedTuple):
    """What a set of drawn masks share: any class that lies round the shapes, and any colours."""

    background: str | None
    colours: dict[str, tuple[int, ...]]


@dataclass(slots=True)
class DrawnMask:
    """A mask of some `shape`, which is unlabelled but for the `window` that is `packed`.

    There, each pixel holds its label's place among the `counts` of each label's pixels, or else
    BLANK_PLACE. Masks of one `group` belong on one side of any split.
    """

    name: str
    shape: Pair
    window: Window
    packed: bytes
    counts: dict[str, int]
    look: Look
    group: str

    def painted(self, values: Sequence[int]) -> np.ndarray:
        """Give each label's pixels its item of `values`, as uint8 (H, W)."""
        table, mask = (
            np.full(256, BLANK_PLACE, np.uint8),
            np.full(self.shape, BLANK_PLACE, np.uint8),
        )
        table[: len(values)] = values
        places = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        mask[self.window] = table[places].reshape(mask[self.window].shape)
        return mask

    def picture(self, draft: Draft | None = None) -> Picture:
        return upright_picture(self.painted(range(len(self.counts))))


def are_drawn(masks: Any) -> bool:
    """Whether all of some masks were drawn as shapes."""
    return all(isinstance(mask, DrawnMask) for mask in masks)


def drawn_groups(masks: Any) -> list[str] | None:
    """Give the groups that such masks know themselves to be in."""
    return [mask.group for mask in masks] if are_drawn(masks) else None
