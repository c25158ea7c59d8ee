"""A segmenter that goes on learning from its last weights as strokes come and go."""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchpool.datasets.legend import UNLABELLED
from patchpool.images import PixelFormat
from patchpool.images.windows import Pair, Window, sides, within
from patchpool.model.network_head import NetworkHead
from patchpool.painting.collage import Collage
from patchpool.painting.large import square
from patchpool.painting.strokes import CELL, Strokes, classes_in
from patchpool.segmentation import settings
from patchpool.segmentation.architecture import SCORES
from patchpool.segmentation.crops import Crops
from patchpool.segmentation.examples import Example
from patchpool.segmentation.learning import Learner
from patchpool.simd import padded
from patchpool.stored import Arrays
from patchpool.training.network.descent import Schedule

SYMMETRY = "right-angles"
BURSTS = (36, 64, 100)  # Steps after a change. The view is refreshed after each burst.
GROWN = 600  # Steps in all. New weights take more bursts, until they have had so many.
FOCUS = 0.4  # The share of the first burst's crops that are centred on the newest strokes.
_RATE, _WARM_UP = 0.01, 8
_CHUNK, _FRESHEST, _STEADIEST = 4, 0.5, 0.1  # The head on show is a moving mean of chunks of steps.
_MARGIN = 48
_MOST_CELLS, _MOST_BYTES, _CELLS_A_CLASS = 192, 2**27, 4
_MOST_FOCUSED, _WEIGHED_CROPS, _MEMORIES = 32, 48, 40
_NEVER = -1e4  # The score of a class that has no strokes.

Masks = dict[int, Strokes]
Key = tuple[int, Pair]  # An image's row, and a cell of it.


class _Steady(Schedule):
    def rate_at(self, step: int) -> float:
        return self.rate * min(step / _WARM_UP, 1)


class _Memory(NamedTuple):
    """Weights, with the strokes that they had last learned from and their count of steps."""

    masks: Masks
    values: Arrays
    age: int


class Pupil(Learner):
    """Learns up to `capacity` classes. Its atoms come from some `samples` of unlabelled pixels.

    `read(row, size, window)` gives loaded pixels, or None if the image is not of that size.
    """

    def __init__(
        self,
        samples: Sequence[np.ndarray],
        size: PixelFormat,
        read: Callable[[int, Pair, Window], np.ndarray | None],
        classes: int,
        seed: int,
        threads: int,
    ) -> None:
        self._size, self._read, self._rng = size, read, np.random.default_rng(seed)
        blank = [Example(np.array(each), np.zeros(each.shape[:2], np.uint8)) for each in samples]
        super().__init__(
            Crops(blank, size, classes, SYMMETRY, self._rng), classes, 0, 1, seed, threads
        )
        # So long a schedule makes `learn` give the mean of all the steps that it takes.
        self.descent.schedule = _Steady(2**20, _RATE, settings.DECAY)
        self.capacity, self.live = padded(classes), list[int]()
        self._masks: Masks = {}
        self._examples: dict[Key, Example] = {}
        self._first = _Memory({}, self._values(), 0)
        self._memories: deque[_Memory] = deque(maxlen=_MEMORIES)
        self._mean: Arrays = {}
        self._chunks = self.age = 0

    def _values(self) -> Arrays:
        return {name: own.copy() for name, own in self.descent.values.items()}

    def study(self, masks: Masks) -> bool:
        """Take the strokes as they now are, and say if any differ. `live` lists their classes."""
        before, changed = self._masks, _differences(self._masks, masks)
        if not changed:
            return False
        self._memories.append(_Memory(before, self._values(), self.age))
        self._forget(masks, changed)
        self._masks, self._chunks = masks, 0
        self._choose_examples([changed[at] for at in self._rng.permutation(len(changed))])
        held = (classes_in(masks[row].cells[place]) for row, place in self._examples)
        self.live = sorted(set[int]().union(*held))
        if len(self.live) > 1:
            count = self.live[-1] + 1
            self._crops = Collage(
                list(self._examples.values()), self._size, count, SYMMETRY, self._rng
            )
            self._everywhere = self._crops.centres
            self._focus = self._newest(before, changed if len(changed) <= _MOST_FOCUSED else [])
            self.weigh_classes(self._crops.draw(_WEIGHED_CROPS, self._rng)[1], count)
        return True

    def _forget(self, masks: Masks, changed: list[Key]) -> None:
        """Go back to weights that never saw what is now erased, since nothing would unteach it."""

        def saw_erased(memory: _Memory) -> bool:
            return any(
                ((_at(memory.masks, key) != UNLABELLED) & (_at(masks, key) == UNLABELLED)).any()
                for key in changed
                if key[0] in memory.masks
            )

        if saw_erased(self._memories[-1]):
            while self._memories and saw_erased(self._memories[-1]):
                self._memories.pop()
            _, values, self.age = self._memories[-1] if self._memories else self._first
            for name, own in values.items():
                self.descent.values[name][...] = own

    def _choose_examples(self, changed: list[Key]) -> None:
        """Keep the newest cells that fit in memory, and some of each class however old."""
        masks, size = self._masks, self._size
        cell_bytes = (CELL + 2 * _MARGIN) ** 2 * (size.bands * np.dtype(size.dtype).itemsize + 1)
        every = ((row, place) for row, strokes in masks.items() for place in strokes.cells)
        waiting = [
            (row, place)
            for row, place in dict.fromkeys([*changed, *self._examples, *every])
            if row in masks and place in masks[row].cells
        ]
        needed, holders = [], Counter[int]()
        for row, place in waiting:
            own = classes_in(masks[row].cells[place])
            if any(holders[each] < _CELLS_A_CLASS for each in own):
                needed.append((row, place))
                holders.update(own)
        most = max(min(_MOST_CELLS, _MOST_BYTES // cell_bytes), len(needed))
        chosen, stale = set(list(dict.fromkeys([*needed, *waiting]))[:most]), set(changed)
        # In order, so that each image is decoded once.
        new = sorted(key for key in chosen if key in stale or key not in self._examples)
        made = self._examples | {key: self._example(key) for key in new}
        self._examples = {key: found for key in waiting if key in chosen and (found := made[key])}

    def _framed(self, key: Key, cell: np.ndarray, fill: int) -> tuple[Window, np.ndarray]:
        """Give a cell's window with a margin, and the cell's values within that."""
        own, seen = (square(*key[1], CELL, self._masks[key[0]].size, m) for m in (0, _MARGIN))
        framed = np.full(sides(seen), fill, cell.dtype)
        framed[within(own, seen)] = cell[within(own, own)]
        return seen, framed

    def _example(self, key: Key) -> Example | None:
        seen, labels = self._framed(key, _at(self._masks, key), UNLABELLED)
        if known := self._examples.get(key):
            return Example(known.pixels, labels)
        pixels = self._read(key[0], self._masks[key[0]].size, seen)
        return None if pixels is None else Example(np.array(pixels), labels)

    def _newest(self, before: Masks, changed: list[Key]) -> np.ndarray:
        """List the pixels that have just been painted, as `Crops` lists its centres."""
        found = [np.zeros((0, 3), int)]
        for at, key in enumerate(self._examples):
            if key in changed:
                now = _at(self._masks, key)
                is_new = (now != _at(before, key)) & (now != UNLABELLED)
                places = np.argwhere(self._framed(key, is_new, False)[1])
                found.append(np.c_[np.full(len(places), at), places])
        return np.concatenate(found)

    def practise(self, steps: int, focus: float, stop: Callable[[], bool] = bool) -> None:
        """Take some steps, or fewer if told to `stop`. A share of them `focus` on new strokes."""
        centres = self._crops.centres = self._everywhere
        if focus and len(self._focus):
            extra = self._rng.integers(len(self._focus), size=int(focus * 2**14))
            others = self._rng.integers(len(centres), size=2**14 - len(extra))
            self._crops.centres = np.r_[self._focus[extra], centres[others]]
        for _ in range(steps // _CHUNK):
            head = self.learn(self._crops, self.descent.done + _CHUNK, lambda _: None)
            self._chunks, self.age = self._chunks + 1, self.age + _CHUNK
            share = np.float32(np.clip(3 / self._chunks, _STEADIEST, _FRESHEST))
            mean = self._mean if self._chunks > 1 else head.parameters
            self._mean = {
                k: mean[k] + share * (own - mean[k]) for k, own in head.parameters.items()
            }
            if stop():
                break

    def head(self, classes: int) -> NetworkHead:
        """Give what it has learned, for so many classes. Those with no strokes are never found."""
        bias = np.full_like(learned := self._mean[name := f"{SCORES}.bias"], _NEVER)
        bias[self.live] = learned[self.live]
        return replace(self._head, parameters=self._mean | {name: bias}, outputs=classes)


def _at(masks: Masks, key: Key) -> np.ndarray:
    return masks.get(key[0], Strokes((0, 0))).at(key[1])


def _differences(old: Masks, new: Masks) -> list[Key]:
    empty = Strokes((0, 0))
    return [
        (row, place)
        for row in sorted(old.keys() | new.keys())
        if old.get(row) is not new.get(row)
        for place in old.get(row, empty).differences(new.get(row, empty))
    ]
