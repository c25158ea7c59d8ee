"""Everything that the painting page can ask for or change. Any thread may call it."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.datasets.legend.legend import value_text
from patchpool.errors import OptionError, PatchPoolError
from patchpool.files import check_writable
from patchpool.images.collection import ListedImages
from patchpool.images.windows import Window, within
from patchpool.labelling.editing import Done
from patchpool.labelling.saver import Saver
from patchpool.messages import counted, some_of
from patchpool.model.outlining import Segmenter
from patchpool.painting import drawing, saving
from patchpool.painting.classes import CLASSES_FILE
from patchpool.painting.editing import Editor
from patchpool.painting.folder import list_canvases
from patchpool.painting.large import square
from patchpool.painting.maps import View
from patchpool.painting.pixels import MOST_LEVELS, TILE, Pixels
from patchpool.painting.strokes import Strokes
from patchpool.painting.tutor import Tutor
from patchpool.shards import Executor, open_executor
from patchpool.tasks.regions import Segmentation
from patchpool.training.options import SegmenterOptions

Values = dict[str, Any]

_LONGEST_WAIT = 1  # Seconds. A browser has few connections, so none is held for long.
_MOST_STOPS = 8.0  # Of brightness and contrast.


class Studio:
    """A folder's images, their strokes, the live model, and the one that is saved at the end."""

    def __init__(
        self,
        folder: str,
        output: str | None,
        options: SegmenterOptions,
        executor: Executor,
        input_range: Any = None,
        exclude: Sequence[str] = (),
    ) -> None:
        self.folder, self.canvases = Path(folder), list_canvases(folder, exclude)
        check_writable(self.folder / CLASSES_FILE)
        self._options, self._threads = options, executor.threads
        self.pixels = Pixels([each.image for each in self.canvases], options.bands, input_range)
        self.editor = Editor(self.folder, self.canvases, self.pixels, executor)
        self._task()  # It refuses bad units now, and not at the first stroke.
        if failures := list(self.editor.failures.values()):
            progress.warn(f"{counted(len(failures), 'mask')} cannot be used: {some_of(failures)}.")
        self.tutor = Tutor(lambda: self.editor.now, self.pixels, options, executor.threads)
        self.saver = Saver(output, self._train)
        self._changing = threading.Lock()
        self._shown, self._revision = self.editor.now, 0

    def _task(self) -> Segmentation:
        options, legend = self._options, self.editor.now.classes.legend
        return Segmentation(legend, options.pixel_size, options.min_area, options.split_touching)

    def _checked_row(self, row: Any) -> int:
        if type(row) is not int or not 0 <= row < len(self.canvases):
            raise OptionError("There is no such image")
        return row

    def about(self) -> Values:
        """What never changes."""
        size = self.pixels.format
        return {
            "names": [each.path for each in self.canvases],
            "bands": list(size.band_numbers or range(1, size.bands + 1)),
            "folder": str(self.folder.absolute()),
            "tile": TILE,
            "levels": MOST_LEVELS,
        }

    def open(self, row: int) -> Values:
        """An image's size, or an error that says why it cannot be painted on."""
        self.pixels.size(self._checked_row(row))  # Decoding holds no lock.
        with self._changing:
            return {"size": self.editor.strokes(row).size}

    def edit(self, change: Callable[[Editor], Done], row: int | None = None) -> Values:
        """Make a change to the files as they now are."""
        with self._changing:
            try:
                self.editor.refresh(row if row is None else self._checked_row(row))
                return change(self.editor)._asdict()
            finally:
                if self.editor.now is not self._shown:
                    self._shown, self._revision = self.editor.now, self._revision + 1
                    self.tutor.wake()

    def _stamp(self) -> list[Any]:
        return [self._revision, self.tutor.drawn, self.tutor.doing]

    def state(self, tab: str, view: Values | None = None, since: Any = None) -> Values:
        """Say what a tab shows, and learn how things stand once they differ from the last stamp."""
        shown, tutor = view and self._view(**view), self.tutor
        self.edit(lambda _: Done(None), shown.row if shown else None)
        if shown:
            tutor.watch(str(tab), shown)
        with tutor.changed:
            tutor.changed.wait_for(lambda: self._stamp() != since, _LONGEST_WAIT)
            stamp, (classes, masks) = self._stamp(), (painting := self.editor.now)
        holders = Counter(number for strokes in masks.values() for number in strokes.classes)
        doubts, task = tutor.doubts, self._task()
        census, is_exact = tutor.maps.census(shown.row) if shown else (np.zeros((2, 256)), True)
        (side, unit), classified = task.measuring.size, int(census[0].sum())
        is_fresh = tutor.taught is painting and not (
            shown and tutor.model and tutor.maps.stale(shown, tutor.first_edition, 1)
        )
        return {
            "stamp": stamp,
            "classes": [
                {
                    "name": classes.slots[at].name,
                    "images": holders[at],
                    "colour": value_text(classes.slots[at].colour),
                    "area": float(census[0, at] * side**2),
                    "share": float(census[0, at] / max(classified, 1)),
                    "count": None if at == task.measuring.background else int(census[1, at]),
                }
                for at in classes.order
            ],
            "unit": unit,
            "classified": classified,
            "exact": is_exact,
            "fresh": is_fresh,
            "painted": sorted(masks),
            "suggested": sorted(doubts, key=lambda row: -doubts[row])[:2],
            "failure": tutor.failure or (shown and tutor.unusable.get(shown.row)) or "",
            "job": self.saver.status,
        }

    def _view(self, row: int, box: list[float], level: int) -> View | None:
        """`box` is the top, left, bottom and right of what is on the screen."""
        try:
            size = self.pixels.size(self._checked_row(row))
        except PatchPoolError:
            return None  # Opening it has said why.
        top, left, bottom, right = np.clip(box, 0, size * 2).astype(int).tolist()
        return View(row, np.s_[top:bottom, left:right], int(np.clip(level, 0, MOST_LEVELS)))

    def tile(self, layer: str, row: int, level: int, y: int, x: int, **look: str) -> bytes:
        """Draw one tile of the image, its strokes, its classes, their outlines, or the doubt."""
        size = self.pixels.size(self._checked_row(row))
        if level > MOST_LEVELS or not all(
            at * TILE << level < n for at, n in zip((y, x), size, strict=True)
        ):
            raise OptionError("There is no such tile")
        window, painting = square(y, x, TILE << level, size), self.editor.now
        colours = painting.classes.legend.colours
        if layer == "image":
            return self._image(self.pixels.tile(row, level, (y, x)), **look)
        if layer == "strokes":
            strokes = painting.masks.get(row, Strokes(size))
            return drawing.draw_classes(strokes.read(window, 1 << level), colours)
        if layer == "outlines":  # An outline may lie on the edge of a tile.
            seen = square(y, x, TILE << level, size, 1 << level)
            classes = drawing.outlines(self.tutor.maps.read(row, seen, level)[0])
            return drawing.draw_classes(classes[_halved(within(window, seen), level)], colours)
        classes, confidence = self.tutor.maps.read(row, window, level)
        if layer == "doubt":
            return drawing.draw_doubt(confidence)
        if layer != "classes":
            raise OptionError("There is no such layer")
        return drawing.draw_classes(classes, colours)

    def _image(
        self, pixels: np.ndarray, bands: str = "0", brightness: str = "0", contrast: str = "0"
    ) -> bytes:
        chosen, stops = list(map(int, bands.split(","))), (float(brightness), float(contrast))
        if len(chosen) not in (1, 3) or not all(abs(each) <= _MOST_STOPS for each in stops):
            raise OptionError("An image is shown by one band or three, and within the sliders")
        return drawing.draw_image(pixels, self.pixels.format, chosen, *stops)

    def _train(self) -> tuple[Segmenter, Values]:
        with self._changing:
            for row in range(len(self.canvases)):
                self.editor.refresh(row)
            classes, masks = self.editor.now
        rows = sorted(masks)
        images = ListedImages(self.canvases[row].image for row in rows)
        files = np.fromiter((self.canvases[row].mask() for row in rows), object)
        data = Dataset(images.in_range(self.pixels.input_range), files)
        with open_executor(threads=self._threads) as executor:
            strokes = [masks[row] for row in rows]
            model = saving.learn(data, strokes, classes, self._options, executor)
        expected = model.record.expected
        estimate = expected and {"rate": expected["mean_iou"], "interval": expected["interval"]}
        return model, {"images": len(rows), "estimate": estimate, "warnings": model.record.warnings}


def _halved(window: Window, level: int) -> Window:
    rows, columns = (slice(span.start >> level, -(-span.stop >> level)) for span in window)
    return rows, columns
