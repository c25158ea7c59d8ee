"""Finding a scene's objects a block at a time, and joining those that cross the blocks' borders."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import find_objects
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from patchpool import progress
from patchpool.datasets.legend import UNLABELLED
from patchpool.images.objects import Measured, PixelSize, measure_objects, number_objects
from patchpool.images.placement import Box
from patchpool.images.windows import Window, blocks, widened, within
from patchpool.scenes.canvas import Canvas
from patchpool.tasks.regions.outline import Measuring

_BLOCK = 1024
_WIDEST_CLUMP = 512  # Splitting needs a clump whole, and so a margin as wide.
_FEW_POINTS = 64


class Found(NamedTuple):
    """An object of class `number`, `measured` in the scene's pixels, with any traced `polygons`."""

    number: int
    measured: Measured
    polygons: list[Any]


class _Part(NamedTuple):
    """As much of an object as has been seen. Its two farthest pixels are among its `corners`."""

    found: Found
    corners: np.ndarray


def _hull(points: np.ndarray) -> np.ndarray:
    # Qhull refuses points on one line unless it may joggle them.
    few = len(points) <= _FEW_POINTS
    return points if few else points[ConvexHull(points, qhull_options="QJ").vertices]


def _corners(inside: np.ndarray, box: Box) -> np.ndarray:
    rows = np.flatnonzero(inside.any(axis=1))
    ends = inside.argmax(axis=1), inside.shape[1] - 1 - inside[:, ::-1].argmax(axis=1)
    return _hull(np.vstack([np.c_[columns[rows], rows] for columns in ends]) + box[:2])


def _joined(parts: Sequence[_Part]) -> _Part:
    if len(parts) == 1:
        return parts[0]
    each = [part.found.measured for part in parts]
    boxes, areas = np.array([own.box for own in each]), [own.area for own in each]
    x, y, score = np.average([(own.x, own.y, own.score) for own in each], 0, areas).tolist()
    corners = _hull(np.vstack([part.corners for part in parts]))
    box = Box(*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
    whole = Measured(box, x, y, sum(areas), float(pdist(corners).max() + 1), each[0].unit, score)
    polygons = [polygon for part in parts for polygon in part.found.polygons]
    return _Part(Found(parts[0].found.number, whole, polygons), corners)


class SceneObjects:
    """Counts each class's objects, and passes all but the background's to `write`, if it is given.

    `trace(labels, block)` gives the polygons of each object that a block's `labels` number.
    """

    def __init__(
        self,
        measuring: Measuring,
        classes: Canvas,
        confidence: Canvas,
        write: Callable[[list[Found]], None] | None = None,
        trace: Callable[[np.ndarray, Window], dict[int, list[Any]]] | None = None,
    ) -> None:
        self._measuring, self._classes, self._confidence = measuring, classes, confidence
        self._write, self._trace = write, trace
        self._counts, self._left_whole = np.zeros(measuring.classes, int), False
        # Objects that reach a block's border, under numbers that are never used twice.
        self._parts, self._same, self._used = dict[int, _Part](), list[list[int]](), 0

    def count(self) -> list[int]:
        """Go through the scene once. Only the objects along one row of blocks are in memory."""
        size = self._classes.size
        every, above = list(blocks(size, _BLOCK, _BLOCK)), np.zeros(size[1], np.int64)
        with progress.task("Counting objects", len(every)) as advance:
            for rows, row_of_blocks in groupby(every, lambda block: block[0]):
                below, left = np.zeros_like(above), above[:0]
                for block in row_of_blocks:
                    below[block[1]], left = self._add(block, above, left)
                    advance(1)
                above = self._settle(below * (rows.stop < size[0]))
        if self._left_whole:
            progress.warn(f"Clumps over {_WIDEST_CLUMP} pixels across were not split.")
        return self._counts.tolist()

    def _numbered(self, seen: np.ndarray, kept: Window) -> tuple[np.ndarray, np.ndarray]:
        """Number the objects of every class together, and give each one's class."""
        labels, numbers, measuring = np.zeros(seen.shape, np.int32), [0], self._measuring

        def add(own: np.ndarray, count: int, number: int) -> None:
            np.add(own, len(numbers) - 1, out=labels, where=own > 0)
            numbers.extend([number] * count)

        for number in np.flatnonzero(np.bincount(seen[kept].ravel())[:UNLABELLED]).tolist():
            clumps, count = number_objects(seen == number)
            add(clumps, count, number)
            if measuring.split_touching and number != measuring.background:
                sides = [
                    max(span.stop - span.start for span in box) for box in find_objects(clumps)
                ]
                most = _WIDEST_CLUMP if max(self._classes.size) > _BLOCK else _BLOCK
                is_small = (np.array([0, *sides]) <= most)[clumps]
                self._left_whole |= not is_small[kept].all()
                add(*measuring.numbered(np.where(is_small, seen, UNLABELLED), number), number)
        return labels, np.array(numbers)

    def _add(
        self, block: Window, above: np.ndarray, left: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take in a block, given the objects next to it. Give those of its last row and column."""
        size, margin = self._classes.size, 1 + (_WIDEST_CLUMP + 1) * self._measuring.split_touching
        rows, columns = kept = within(block, window := widened(block, margin, size))
        labels, numbers = self._numbered(self._classes[window], kept)
        own = np.ascontiguousarray(labels[kept])
        sizes = np.bincount(own.ravel(), minlength=len(numbers))
        is_here, is_open = (sizes > 0) & (np.arange(len(sizes)) > 0), np.zeros(len(sizes), bool)
        is_open[np.r_[own[0], own[-1], own[:, 0], own[:, -1]]] = True
        is_open[0] = False
        names = (self._used + np.arange(len(sizes))) * is_open
        self._used += len(sizes)

        # The pixels just outside were numbered twice: by their own blocks, and now.
        around = widened(block, 1, size)
        if block[0].start:
            self._link(names[labels[rows.start - 1, within(around, window)[1]]], above[around[1]])
        if block[1].start:
            self._link(names[labels[rows, columns.start - 1]], left)

        is_whole = is_here & ~is_open
        self._counts += np.bincount(numbers[is_whole], minlength=len(self._counts))
        is_listed = is_here & (numbers != self._measuring.background) & bool(self._write)
        polygons = self._trace(own * is_listed[own], block) if self._trace else {}
        scores = np.bincount(own.ravel(), self._confidence[block].ravel(), len(sizes))
        is_measured, whole, (top, start) = is_open | is_listed, [], (s.start for s in block)
        measured = measure_objects(
            own * is_measured[own], (scores / 255 / sizes.clip(1))[1:], PixelSize()
        )
        for label, each in zip(np.flatnonzero(is_measured).tolist(), measured, strict=True):
            x0, y0, x1, y1 = each.box
            box = Box(x0 + start, y0 + top, x1 + start, y1 + top)
            placed = each._replace(box=box, x=each.x + start, y=each.y + top)
            found = Found(int(numbers[label]), placed, polygons.get(label, []))
            if is_open[label]:
                corners = _corners(own[y0:y1, x0:x1] == label, box)
                self._parts[int(names[label])] = _Part(found, corners)
            else:
                whole.append(found)
        self._list(whole)
        return names[own[-1]], names[own[:, -1]]

    def _link(self, names: np.ndarray, earlier: np.ndarray) -> None:
        self._same += np.unique(np.c_[names, earlier][names > 0], axis=0).tolist()

    def _settle(self, last_row: np.ndarray) -> np.ndarray:
        """Join the parts, and let go of the objects that end above this row. Give it renumbered."""
        sets, groups = DisjointSet(self._parts), defaultdict(list)
        for pair in self._same:
            sets.merge(*pair)
        for name, part in self._parts.items():
            groups[sets[name]].append(part)
        roots = [name and sets[name] for name in last_row.tolist()]
        joined = {root: _joined(parts) for root, parts in groups.items()}
        self._parts, self._same = {root: joined.pop(root) for root in set(roots) - {0}}, []
        ended = [part.found for part in joined.values()]
        np.add.at(self._counts, np.array([each.number for each in ended], int), 1)
        self._list(ended)
        return np.array(roots, np.int64)

    def _list(self, objects: list[Found]) -> None:
        listed = [each for each in objects if each.number != self._measuring.background]
        if self._write and listed:
            self._write(listed)
