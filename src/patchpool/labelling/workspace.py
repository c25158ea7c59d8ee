"""Everything that the labelling page can ask for or change. Any thread may call it."""

import io
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from patchpool import progress
from patchpool.errors import OptionError
from patchpool.images.batches import load_all
from patchpool.images.collection import ListedImages
from patchpool.labelling import saving, views
from patchpool.labelling.editing import Done, Editor
from patchpool.labelling.label_table import LabelTable
from patchpool.labelling.pile import Pile
from patchpool.labelling.saver import Saver
from patchpool.labelling.source import Given, Source
from patchpool.labelling.teacher import Teacher
from patchpool.messages import counted, some_of
from patchpool.model.model import Model
from patchpool.report.pictures import overlay
from patchpool.shards import Executor, open_executor
from patchpool.training.options import Options

Values = dict[str, Any]


class Moment(NamedTuple):
    """A `teacher`, with the classes that its numbers stand for and the rest of the table."""

    teacher: Teacher
    classes: list[str]
    confirmed: np.ndarray
    given: list[Given]


class Workspace:
    """A source's images, their labels, and the model that is saved at the end."""

    def __init__(
        self,
        source: Source,
        output: str | None,
        options: Options,
        input_range: Any,
        resources: Values,
    ) -> None:
        self.table = LabelTable(source)
        self._editor, self._resources = Editor(self.table), resources
        images = ListedImages(file.entry for file in source.files).in_range(input_range)
        self._names, self._paths = images.names, [file.path for file in source.files]
        self.pile = Pile(images, self._paths, options)
        self.saver = Saver(output, self._train)
        self._encoded, self._changing = threading.Event(), threading.RLock()
        self._fitting = threading.Lock()
        self._latest: tuple[tuple[int, ...], Moment] | None = None

    def encode(self, executor: Executor) -> None:
        """Encode the pile, those with labels first. This takes long, and only saving waits."""
        self.pile.encode(executor, self.moment().teacher.labels >= 0)
        self.table.unreadable = {self._names[row] for row in self.pile.failures}
        self._encoded.set()
        if failures := list(self.pile.failures.values()):
            progress.note(f"{counted(len(failures), 'image')} cannot be used: {some_of(failures)}.")

    def moment(self) -> Moment:
        """Refit, unless nothing has changed."""
        with self._changing:
            self.table.refresh()
            marks, given, classes = self.table.marks, self.table.sheet.given, self.table.classes
            ready = self.pile.ready.copy()
            version = self.table.revision, int(ready.sum()), len(self.pile.failures)
        with self._fitting:
            if self._latest is None or self._latest[0] != version:
                numbers = {name: at for at, name in enumerate(classes)}
                in_order = (marks[name] for name in self._names)
                labels, origins, skipped, confirmed = zip(*in_order, strict=True)
                own = [given[name] for name in self._names]
                teacher = Teacher(
                    self.pile,
                    ready,
                    np.array([numbers.get(label, -1) for label in labels]),
                    len(classes),
                    np.array(skipped),
                    np.array(origins),
                    np.array([each.split not in saving.TRAINING_SPLITS for each in own]),
                )
                _ = teacher.proposer
                self._latest = version, Moment(teacher, classes, np.array(confirmed), own)
            return self._latest[1]

    def _checked_row(self, row: Any) -> int:
        if type(row) is not int or not 0 <= row < len(self._names):
            raise OptionError("There is no such image")
        return row

    def _image(self, row: int) -> Values:
        mark = self.table.marks[self._names[self._checked_row(row)]]
        return {
            "id": row,
            "label": mark.label,
            "skipped": mark.skipped,
            "confirmed": mark.confirmed,
            "failure": self.pile.failures.get(row, ""),
        }

    def state(self, rows: list[int]) -> Values:
        """The counts, the classes, and what has been said of some images, with no refit."""
        with self._changing:
            self.table.refresh()
            marks, failures = [self.table.marks[name] for name in self._names], self.pile.failures
            sizes = Counter(mark.label for mark in marks)
            sizes.subtract(marks[row].label for row in failures)
            lost = [self.table.sheet.keys[name] for name in self.table.lost]
            return {
                "classes": [{"name": name, "images": sizes[name]} for name in self.table.classes],
                "usable": sizes.total(),
                "labelled": sizes.total() - sizes[""],
                "skipped": sum(mark.skipped for mark in marks),
                "unreadable": len(failures),
                "encoded": int(self.pile.ready.sum()),
                "lost": {"count": len(lost), "names": some_of(lost)},
                "table": str(self.table.path.absolute()),
                "job": self.saver.status,
                "images": [self._image(row) for row in rows],
            }

    def view(self, name: str, only: str | None = None, seen: list[int] | None = None) -> Values:
        """The sections of one view, less the images already `seen`, and the estimate."""
        teacher, classes, confirmed, _ = self.moment()
        found, sections = views.sections_of(name, teacher, classes, confirmed, only), []
        size = views.page_size(sum(len(section.rows) > 0 for section in found))
        for section in found:
            rows = np.array(section.rows, int)
            rows = rows[~np.isin(rows, seen or [])].tolist()
            with self._changing:
                items = [self._image(row) | {"name": self._paths[row]} for row in rows[:size]]
            for item in items:
                item |= views.hints(name, section, item["id"], teacher, classes)
            if items:
                sections.append({"title": section.title, "more": len(rows[size:]), "items": items})
        return {
            "sections": sections,
            "estimate": teacher.estimate(),
            "encoded": bool(teacher.ready.any()),
        }

    def edit(self, change: Callable[[Editor], Done]) -> Values:
        """Make a change to the table as it now is on disk."""
        with self._changing:
            self.table.refresh()
            return change(self._editor)._asdict()

    def mark(self, changes: list[Values]) -> Values:
        """Label, skip or confirm images, each of which is named by its `id`."""
        named = {self._names[self._checked_row(each["id"])]: each for each in changes}
        return self.edit(lambda editor: editor.mark(named))

    def picture(self, row: int, side: int, heat_for: str | None) -> bytes:
        """Draw an image as a JPEG of up to this `side`, with the evidence for any class over it."""
        image = self.pile.images.take([self._checked_row(row)])
        shown = self.pile.shown(image, side)
        if heat_for is not None:
            teacher, classes, *_ = self.moment()
            if teacher.proposer is None or heat_for not in classes:
                raise OptionError("A heat map needs labels of two classes")
            pixels = load_all(image, self.pile.embeddings[0].encoder.pixel_format, training=True)[0]
            shown = overlay(shown, teacher.heat(pixels, classes.index(heat_for)))
        Image.fromarray(shown).save(content := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return content.getvalue()

    def _train(self) -> tuple[Model, Values]:
        wanted = min(self.state([])["labelled"] + saving.MOST_IMAGES, len(self._names))
        with progress.task("Encoding", wanted) as advance:
            done = 0
            while done < wanted and not self._encoded.wait(0.1):
                before, done = done, int(self.pile.ready.sum())
                advance(done - before)
        teacher, classes, _, given = self.moment()
        lesson = saving.plan_lesson(teacher, classes, given)
        with open_executor(**self._resources) as executor:
            return saving.learn(lesson, self.pile.options, executor)
