"""What a segmenter's estimate is made on: whole images or groups, or blocks of one image."""

from typing import NamedTuple

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.legend import UNLABELLED
from patchpool.evaluation.overlap import ClassMask
from patchpool.images import as_images
from patchpool.segmentation import settings
from patchpool.segmentation.examples import Example, class_counts

_BLOCKS, _LEAST_BLOCK = 25, 24
_GAP = 0.25  # Of a block's side. Labels this near to a held-out block would give its own away.


class Holdout(NamedTuple):
    """The examples to learn from at first, and the images to judge by, if there are any.

    The groups of `judged` are its units. If it is made of `blocks`, they are already shrunk.
    """

    learning: list[Example]
    judged: Dataset | None
    blocks: bool = False


def choose_units(
    counts: np.ndarray, costs: np.ndarray, share: float, rng: np.random.Generator
) -> list[int]:
    """Hold out a `share` of the units, given their class `counts`, within a total cost of 1.

    Each class is held out where that can be, but most of the units that show it are left to learn.
    """
    present, chosen = counts > 0, list[int]()
    wanted = min(max(round(share * len(counts)), 1 + (len(counts) > 4)), len(counts) - 1)
    spare = np.floor(present.sum(axis=0) * max(share, 0.5))
    order = rng.permutation(len(counts))
    shown = order[present[order].argmax(axis=0)][np.argsort(present.sum(axis=0), kind="stable")]
    for unit in dict.fromkeys([*shown.tolist(), *order.tolist()]):
        if len(chosen) == wanted or (len(chosen) > 2 and costs[chosen].sum() >= 1):
            break
        if (present[unit] <= spare).all():
            chosen.append(unit)
            spare -= present[unit]
    return sorted(chosen)


def hold_out_images(
    data: Dataset,
    examples: list[list[Example]],
    counts: np.ndarray,
    areas: np.ndarray,
    share: float,
    rng: np.random.Generator,
) -> Holdout:
    """Hold out some of the units that `data` has as its groups. The others have a row an image."""
    units = np.unique(np.asarray(data.groups), return_inverse=True)[1]
    costs = np.maximum(areas / settings.MOST_HELD_OUT_PIXELS, 1 / settings.MOST_HELD_OUT)
    by_unit = np.zeros((units.max() + 1, counts.shape[1]), int)
    np.add.at(by_unit, units, counts)
    held = np.isin(units, choose_units(by_unit, np.bincount(units, costs), share, rng))
    # Of large groups, a sample is enough.
    judged = rng.permutation(np.flatnonzero(held))
    judged = np.sort(judged[np.cumsum(costs[judged]) <= 1 + 3 * costs.max()])
    learning = [each for row in np.flatnonzero(~held) for each in examples[row]]
    return Holdout(learning, data.take(judged) if len(judged) else None)


def hold_out_blocks(
    examples: list[Example], classes: int, share: float, rng: np.random.Generator
) -> Holdout:
    """Hold out blocks, and the labels near them. Each is judged with its surroundings in view."""
    area = sum(each.labels.size for each in examples)
    side = max(int((area / _BLOCKS) ** 0.5), _LEAST_BLOCK)
    corners = [
        (at, top, left)
        for at, each in enumerate(examples)
        for top in range(0, each.labels.shape[0], side)
        for left in range(0, each.labels.shape[1], side)
        if (each.labels[top : top + side, left : left + side] != UNLABELLED).any()
    ]

    def window(block: int, margin: int = 0) -> tuple[slice, slice]:
        _, top, left = corners[block]
        rows, columns = (slice(max(at - margin, 0), at + side + margin) for at in (top, left))
        return rows, columns

    counts = [
        class_counts(examples[c[0]].labels[window(b)], classes) for b, c in enumerate(corners)
    ]
    learning = [each._replace(labels=each.labels.copy()) for each in examples]
    images, masks = [], []
    for block in choose_units(np.array(counts), np.zeros(len(corners)), share, rng):
        pixels, labels = examples[at := corners[block][0]]
        learning[at].labels[window(block, int(_GAP * side))] = UNLABELLED
        alone, seen = np.full_like(labels, UNLABELLED), window(block, settings.CROP)
        alone[window(block)] = labels[window(block)]
        images.append(pixels[seen])
        masks.append(ClassMask(alone[seen].copy()))
    left = sum(class_counts(each.labels, classes) for each in learning)
    if not images or np.count_nonzero(left) < np.count_nonzero(sum(counts)):
        return Holdout(examples, None)
    return Holdout(
        learning, Dataset(as_images(images), np.array(masks), np.arange(len(masks))), True
    )
