"""The strokes and classes. Each change is on disk before it is answered, and can be undone.

Files are looked at again before each change, so one that another program has saved is built upon.
"""

import shutil
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchpool import progress
from patchpool.datasets.legend import UNLABELLED, survey_masks
from patchpool.errors import DataError, OptionError, PatchPoolError
from patchpool.images.entries import Entry, FileEntry
from patchpool.labelling.class_names import new_class
from patchpool.labelling.editing import Done
from patchpool.labelling.label_table import version_of
from patchpool.messages import naming
from patchpool.painting.classes import CLASSES_FILE, Classes
from patchpool.painting.folder import Canvas
from patchpool.painting.mask_files import is_painted, large_suffix, read_mask, write_mask
from patchpool.painting.pixels import Pixels
from patchpool.painting.strokes import Strokes
from patchpool.painting.windows import mask_windows
from patchpool.shards import Executor

ORIGINALS = ".original-masks"
WIDEST_BRUSH = 500
_MOST_STEPS, _MOST_POINTS = 1000, 20_000


class Painting(NamedTuple):
    """All that has been said at one moment. `masks` has the rows that hold any label."""

    classes: Classes
    masks: dict[int, Strokes]


class _Step(NamedTuple):
    classes: tuple[Classes, Classes]
    masks: dict[int, tuple[Strokes, Strokes]]


class Editor:
    """Changes `now`, which is replaced whole, so others can read it. Call it from one thread."""

    def __init__(
        self, folder: Path, canvases: list[Canvas], pixels: Pixels, executor: Executor
    ) -> None:
        self._folder, self._canvases, self._pixels = folder, canvases, pixels
        self._steps, self._numbers = dict[int, _Step](), count()
        self._versions: dict[int, object] = {}
        self._classes_version = version_of(folder / CLASSES_FILE)
        self.failures: dict[int, str] = {}
        masks = {row: mask for row, each in enumerate(canvases) if (mask := each.mask())}
        self.now = Painting(Classes.read(folder) or _surveyed(list(masks.values()), executor), {})
        with progress.task("Opening masks", len(masks)) as advance:
            for row in masks:
                self.refresh(row)
                advance(1)

    def _version(self, row: int) -> object:
        mask = self._canvases[row].mask()
        return mask and (mask.name, version_of(Path(mask.name)))

    def refresh(self, row: int | None = None) -> None:
        """Read the classes again, and any image's mask, if their files have changed."""
        if (version := version_of(self._folder / CLASSES_FILE)) != self._classes_version:
            if classes := Classes.read(self._folder):
                self.now = self.now._replace(classes=classes)
            self._classes_version = version
        if row is None or (own := self._version(row)) == self._versions.get(row):
            return
        self._versions[row], strokes = own, Strokes((0, 0))
        self.failures.pop(row, None)
        try:
            if mask := self._canvases[row].mask():
                strokes = self._named(read_mask(mask, self.now.classes.legend), mask)
        except PatchPoolError as error:
            self.failures[row] = str(error)
        self._hold(row, strokes)

    def _named(self, strokes: Strokes, mask: Entry) -> Strokes:
        if not strokes.classes <= set(self.now.classes.order):
            raise DataError(f"{mask.name}: it holds a value that is no class's")
        return strokes

    def _hold(self, row: int, strokes: Strokes) -> None:
        masks = self.now.masks | {row: strokes}
        if not strokes.cells:
            del masks[row]
        self.now = self.now._replace(masks=masks)

    def strokes(self, row: int) -> Strokes:
        """Give an image's labels. A mask that is not understood is refused, and so kept."""
        self.refresh(row)
        if row in self.failures:
            raise DataError(self.failures[row])
        size = self._pixels.size(row)
        if (strokes := self.now.masks.get(row, Strokes(size))).size != size:
            raise DataError(
                f"{self._canvases[row].path} is {size[1]}×{size[0]} pixels, but its mask is "
                f"{strokes.size[1]}×{strokes.size[0]}. A mask must have its image's size"
            )
        return strokes

    def _store(self, row: int, strokes: Strokes) -> None:
        canvas = self._canvases[row]
        if (mask := canvas.mask()) and not isinstance(mask, FileEntry):
            raise DataError(f"{canvas.path} has a mask for each object. Draw them in one, first")
        old, path = mask and Path(mask.name), canvas.file(".png")
        if self._pixels.is_large(row) and not path.exists():
            path = canvas.file(large_suffix(strokes.size, self.now.classes.legend))
        with naming(str(path)):
            if old and not is_painted(old):
                self._keep_original(old)
            if strokes.cells:
                path.parent.mkdir(parents=True, exist_ok=True)
                write_mask(path, strokes, self.now.classes)
            if old and (old != path or not strokes.cells):
                old.unlink()
        self._versions[row] = self._version(row)
        self._hold(row, strokes)

    def _keep_original(self, mask: Path) -> None:
        """Copy a mask that was made elsewhere, under a name that no earlier copy has."""
        inside = mask.is_relative_to(self._folder) and ".." not in mask.parts[-3:]
        first = self._folder / ORIGINALS / (mask.relative_to(self._folder) if inside else mask.name)
        names = (first.with_stem(first.stem + f"-{at}" * (at > 1)) for at in count(1))
        first.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(mask, next(name for name in names if not name.exists()))

    def _set_classes(self, classes: Classes) -> None:
        if classes != self.now.classes or not (self._folder / CLASSES_FILE).exists():
            classes.write(self._folder)
            self._classes_version = version_of(self._folder / CLASSES_FILE)
            self.now = self.now._replace(classes=classes)

    def _apply(self, masks: dict[int, Strokes], classes: Classes | None = None) -> Done:
        before, after = self.now.classes, classes or self.now.classes
        pairs = {row: (self.strokes(row), new) for row, new in masks.items()}
        pairs = {row: pair for row, pair in pairs.items() if pair[0].cells != pair[1].cells}
        if not pairs and before == after:
            return Done(None)
        # However this is cut short, every value in a mask has its class.
        self._set_classes(before if len(after.order) < len(before.order) else after)
        for row, (_, new) in pairs.items():
            self._store(row, new)
        self._set_classes(after)
        self._steps[number := next(self._numbers)] = _Step((before, after), pairs)
        self._steps.pop(number - _MOST_STEPS, None)
        return Done(number)

    def paint(self, row: int, points: list[list[float]], width: float, name: str | None) -> Done:
        """Draw a stroke of a class through points (y, x). With no `name`, erase."""
        label = UNLABELLED if name is None else self.now.classes.number(name)
        strokes, line = self.strokes(row), np.array(points, float)
        is_line = line.ndim == 2 and line.shape[1] == 2 and len(line) <= _MOST_POINTS
        if not (is_line and (np.abs(line) < 2**22).all() and 1 <= width <= WIDEST_BRUSH):
            raise OptionError("That is not a stroke")
        return self._apply({row: strokes.brushed(line, width, label)})

    def undo(self, number: int) -> Done:
        """Revert a step, but nothing that was done since. To redo it, undo this step."""
        if (step := self._steps.get(number)) is None:
            return Done(None, 1)
        before, after = step.classes
        classes = self.now.classes if before == after else before
        masks = {row: self.strokes(row).reverted(*pair) for row, pair in step.masks.items()}
        changed = {row: strokes for row, (strokes, _) in masks.items()}
        used = set[int]().union(*(each.classes for each in (self.now.masks | changed).values()))
        if (before != after and self.now.classes != after) or not used <= set(classes.order):
            return Done(None, 1)
        done = self._apply(changed, classes)
        return done._replace(refused=sum(not is_whole for _, is_whole in masks.values()))

    def add_class(self, name: str) -> Done:
        """Put a class at the end of the list."""
        classes = self.now.classes
        return self._apply({}, classes.adding(new_class(name, classes.names)))

    def rename_class(self, old: str, name: str) -> Done:
        """No mask changes."""
        classes = self.now.classes
        number = classes.number(old)
        return self._apply({}, classes.named(number, new_class(name, classes.names, old)))

    def merge_class(self, old: str, into: str) -> Done:
        """Give all of one class's strokes to another, and remove it."""
        number, other = map(self.now.classes.number, (old, into))
        if number == other:
            raise OptionError("A class cannot be merged into itself")
        masks = {row: self.strokes(row).relabelled(number, other) for row in self._holders(number)}
        return self._apply(masks, self.now.classes.named(number, ""))

    def remove_class(self, old: str) -> Done:
        """Remove a class that has no strokes."""
        if self._holders(number := self.now.classes.number(old)):
            raise OptionError(f"“{old}” has strokes. Erase them, or merge it into another class")
        return self._apply({}, self.now.classes.named(number, ""))

    def order_classes(self, names: list[str]) -> Done:
        """Put these classes first, in this order."""
        classes = self.now.classes
        order = tuple(dict.fromkeys([*map(classes.number, names), *classes.order]))
        return self._apply({}, replace(classes, order=order))

    def _holders(self, number: int) -> list[int]:
        for row in range(len(self._canvases)):
            self.refresh(row)
        return [row for row, strokes in self.now.masks.items() if number in strokes.classes]


def _surveyed(masks: list[Entry], executor: Executor) -> Classes:
    if not masks:
        return Classes()
    parts: list[Entry] = []
    for mask in masks:
        with suppress(PatchPoolError):  # Its own image will say so.
            windows = mask_windows(mask)
            parts += [mask] if windows is None else [own for _, own in windows]
    return Classes.of(survey_masks(parts or masks, executor=executor).legend)
