"""Dropping a scene's small objects a block at a time, as if its map were in memory whole."""

import numpy as np

from patchpool import progress
from patchpool.datasets.legend import UNLABELLED
from patchpool.errors import OptionError
from patchpool.images.objects import number_objects
from patchpool.images.windows import Pair, Window, blocks, widened, within
from patchpool.scenes.canvas import Canvas
from patchpool.tasks.regions.outline import Measuring, Outline

_BLOCK = 1024
_MARGINS = (64, 256, 1024)  # Each is tried until the block's specks are seen whole.


def check_least_area(measuring: Measuring, size: Pair) -> None:
    """Refuse specks so large that no margin would hold them."""
    most = (_MARGINS[-1] // 2) ** 2
    if measuring.least_pixels > most and max(size) > _BLOCK + _MARGINS[-1]:
        raise OptionError(
            f"In a scene so large, `min_area` can be {most:,} pixels at most, and not "
            f"{measuring.least_pixels:,.0f}. Filter the table of `objects` instead"
        )


def _is_enough(
    classes: np.ndarray, window: Window, block: Window, size: Pair, measuring: Measuring
) -> bool:
    """Whether no chain of specks leads from the block to a side where the window cuts the map.

    An object that is cut there may only seem small, and a speck's fate rests on those it touches.
    """
    specks = np.zeros(classes.shape, bool)
    for number in set(np.unique(classes).tolist()) - {measuring.background, UNLABELLED}:
        inside = classes == number
        specks |= inside & (number_objects(inside, least_pixels=measuring.least_pixels)[0] == 0)
    chains = number_objects(specks)[0]
    cut = [
        chains.take(end, axis)
        for axis, span in enumerate(window)
        for end, is_cut in ((0, span.start > 0), (-1, span.stop < size[axis]))
        if is_cut
    ]
    own = chains[within(block, window)]
    return not cut or not np.isin(own[own > 0], np.concatenate(cut)).any()


def drop_scene_specks(measuring: Measuring, classes: Canvas, cleaned: Canvas) -> None:
    """Copy the `classes` to `cleaned`, with each speck given the class around it."""
    every, is_exact = list(blocks(classes.size, _BLOCK, _BLOCK)), True
    with progress.task("Dropping specks", len(every)) as advance:
        for block in every:
            for margin in _MARGINS:
                seen = classes[window := widened(block, margin, classes.size)]
                if _is_enough(seen, window, block, classes.size, measuring):
                    break
            else:
                is_exact = False
            # The confidence is left as it is.
            cleaned[block] = measuring.cleaned(Outline(seen, seen)).classes[within(block, window)]
            advance(1)
    if not is_exact:
        progress.warn(
            f"Objects under `min_area` run on for over {_MARGINS[-1]:,} pixels, alone or side by "
            "side. Parts of them may have taken different classes."
        )
