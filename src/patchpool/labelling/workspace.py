"""Everything that the labelling page can ask for or change. Any thread may call it."""

import io
import threading
from collections import Counter
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from patchpool import progress
from patchpool.datasets import find_images
from patchpool.errors import DataError, OptionError
from patchpool.images.batches import load_all
from patchpool.labelling.label_table import LabelTable, checked_name
from patchpool.labelling.pile import Pile
from patchpool.labelling.teacher import BATCH, Teacher
from patchpool.messages import counted, percent, some_of
from patchpool.model.storage import save_model
from patchpool.report import pictures
from patchpool.shards import Executor, open_executor
from patchpool.training.options import Options
from patchpool.training.pipeline import train

PAGE = 60
Values = dict[str, Any]


def _fits_a_table(key: str) -> bool:
    return (
        "\\" not in key
        and key == key.rstrip()
        and not any("\ud800" <= each <= "\udfff" for each in key)
    )


class Workspace:
    """A folder's images, their labels, and the model that is saved at the end."""

    def __init__(
        self,
        folder: str,
        labels: str | None,
        output: str | None,
        options: Options,
        input_range: Any,
        resources: Values,
    ) -> None:
        if not Path(folder).is_dir():
            raise DataError(f"{folder}: it is not a folder of images")
        self.table = LabelTable(Path(labels or Path(folder) / "labels.csv"))
        images = find_images(folder).in_range(input_range)
        keys = [self.table.key(name) for name in images.names]
        if unfit := [key for key in keys if not _fits_a_table(key)]:
            progress.note(
                f"Left out {counted(len(unfit), 'image')} whose name a CSV cannot hold: "
                f"{some_of(unfit)}."
            )
        self._keys = list(filter(_fits_a_table, keys))
        self.pile = Pile(images.take(np.array(list(map(_fits_a_table, keys)))), self._keys, options)
        names = (f"model{f'-{number}' * (number > 1)}.safetensors" for number in count(1))
        self.output = output or next(name for name in names if not Path(name).exists())
        self.finished, self.saved, self._resources = threading.Event(), False, resources
        self._changing, self._fitting, self._saving = (
            threading.RLock(),
            threading.Lock(),
            threading.Lock(),
        )
        self._latest: tuple[Teacher, list[str]] | None = None

    def encode(self, executor: Executor) -> None:
        """Encode the pile, those with labels first. This takes long, and nothing waits for it."""
        self.pile.encode(executor, np.array([key in self.table.labels for key in self._keys]))
        if failures := list(self.pile.failures.values()):
            progress.note(f"{counted(len(failures), 'image')} cannot be used: {some_of(failures)}.")

    def _teacher(self) -> tuple[Teacher, list[str]]:
        """Refit, unless nothing has changed. Also give the classes that its numbers stand for."""
        with self._changing:
            self.table.refresh()
            classes, given, skipped = (
                list(self.table.classes),
                self.table.labels,
                set(self.table.skipped),
            )
        numbers = {name: at for at, name in enumerate(classes)}
        labels = np.array([numbers.get(given.get(key, ""), -1) for key in self._keys])
        now = Teacher(
            self.pile,
            self.pile.ready.copy(),
            labels,
            len(classes),
            np.array([key in skipped for key in self._keys]),
        )
        with self._fitting:
            last = self._latest
            parts = ("ready", "labels", "skipped")
            if (
                last is None
                or last[1] != classes
                or any((getattr(last[0], name) != getattr(now, name)).any() for name in parts)
            ):
                last = self._latest = now, classes
            _ = last[0].proposer
        return last

    def state(self) -> Values:
        """The counts and the classes, with no refit."""
        with self._changing:
            self.table.refresh()
            sizes = Counter(filter(None, map(self.table.labels.get, self._keys)))
            return {
                "classes": [{"name": name, "images": sizes[name]} for name in self.table.classes],
                "images": len(self._keys),
                "labelled": sizes.total(),
                "encoded": int(self.pile.ready.sum()) + len(self.pile.failures),
                "table": str(self.table.path),
                "output": self.output,
            }

    def view(self, name: str, label: str | None, start: int) -> Values:
        """The sections of one view, each with its images, and the estimate."""
        teacher, classes = self._teacher()
        sections: list[tuple[str, Any]]
        if name == "clusters" and teacher.ready.any():
            sections = [
                (f"Cluster {at}, about {share:.0%} of the pile", rows)
                for at, (rows, share) in enumerate(teacher.clusters(), 1)
            ]
        elif name in ("clusters", "random"):
            sections = [("", teacher.at_random(BATCH))]
        elif name == "ask":
            sections = [("", teacher.questions())]
        elif name == "doubtful":
            sections = [("", teacher.doubtful())]
        elif name in ("proposals", "labelled"):
            chosen = [at for at, each in enumerate(classes) if label in (None, each)]
            sections = [
                (
                    classes[at],
                    teacher.proposals(at)
                    if name == "proposals"
                    else np.flatnonzero(teacher.labels == at),
                )
                for at in chosen
            ]
        else:
            raise OptionError("There is no such view")
        most, proposer = PAGE if len(sections) == 1 else BATCH, teacher.proposer

        def item(row: int) -> Values:
            found = {
                "id": row,
                "name": self._keys[row],
                "label": classes[teacher.labels[row]] if teacher.labels[row] >= 0 else None,
            }
            # A proposal would sway the labels that it is to be scored against.
            if proposer is None or not teacher.ready[row] or name == "random":
                return found
            chances = proposer.probabilities[row]
            return found | {
                "proposal": classes[chances.argmax()],
                "probability": float(chances.max()),
            }

        return {
            "sections": [
                {
                    "title": title,
                    "total": len(rows),
                    "items": [item(int(row)) for row in rows[start : start + most]],
                }
                for title, rows in sections
                if len(rows)
            ],
            "estimate": teacher.estimate(),
            "encoded": bool(teacher.ready.any()),
        }

    def _checked_row(self, row: Any) -> int:
        if type(row) is not int or not 0 <= row < len(self._keys):
            raise OptionError("There is no such image")
        return row

    def change(self, changes: list[Values]) -> Values:
        """Relabel each image that still has the label that the page last saw, and give them all.

        So a tab that is out of date, or its undo, never replaces what another has done since.
        """
        with self._changing:
            self.table.refresh()
            keys, made = [self._keys[self._checked_row(each["id"])] for each in changes], {}
            for key, each in zip(keys, changes, strict=True):
                if self.table.labels.get(key) == each["was"]:
                    label = each["label"]
                    made[key] = (
                        label
                        if label is None or label in self.table.classes
                        else checked_name(label)
                    )
            for name in filter(None, made.values()):
                self.table.add_class(name)
            self.table.write(made)
            return {
                "images": [
                    {"label": self.table.labels.get(key), "changed": key in made} for key in keys
                ]
            }

    def skip(self, rows: list[int]) -> None:
        """Ask no more about these images."""
        with self._changing:
            self.table.skipped |= {self._keys[self._checked_row(row)] for row in rows}
            self.table.write({})

    def name_class(self, name: str | None, old: str | None) -> None:
        """Add a class, rename an `old` one, or with no name remove one that has no images."""
        with self._changing:
            self.table.refresh()
            members = [
                key for key, label in self.table.labels.items() if old is not None and label == old
            ]
            name, classes = None if name is None else checked_name(name), self.table.classes
            if old is not None and (
                old not in classes or name in classes or (members and not name)
            ):
                raise OptionError(
                    "A class needs a name of its own, and only an empty one can be removed"
                )
            self.table.write(dict.fromkeys(members, name))
            if old is not None:
                classes[classes.index(old) : classes.index(old) + 1] = [name] if name else []
            elif name is not None:
                self.table.add_class(name)
            self.table.write({})

    def picture(self, row: int, side: int, heat_for: str | None) -> bytes:
        """Draw an image as a JPEG of up to this `side`, with the evidence for any class over it."""
        image, native = self.pile.images.take([self._checked_row(row)]), self.pile.native
        shown = pictures.preview(image, native, side)
        if heat_for is not None:
            teacher, classes = self._teacher()
            if teacher.proposer is None or heat_for not in classes:
                raise OptionError("A heat map needs labels of two classes")
            pixels = load_all(image, self.pile.embeddings[0].encoder.pixel_format, training=True)[0]
            shown = pictures.overlay(shown, teacher.heat(pixels, classes.index(heat_for)))
        Image.fromarray(shown).save(content := io.BytesIO(), "JPEG", quality=92, subsampling=0)
        return content.getvalue()

    def save(self) -> Values:
        """Train a model on the labels, as `train` would, and write it."""
        teacher, classes = self._teacher()
        rows, estimate = np.flatnonzero(teacher.labels >= 0), teacher.estimate()
        if len(np.unique(teacher.labels[rows])) < 2:
            raise DataError("A model needs labelled images of two or more classes")
        options = replace(self.pile.options, skip_unreadable=True)
        with (
            self._saving,
            open_executor(**self._resources) as executor,
            progress.listening(_Quiet()),
        ):
            model = train(
                self.pile.images.take(rows),
                np.array(classes)[teacher.labels[rows]],
                options,
                executor,
            ).model
            if estimate is None or estimate["of"] < len(rows):
                text = _not_at_random(estimate)
                model = replace(
                    model, record=replace(model.record, warnings=[*model.record.warnings, text])
                )
            save_model(model, self.output)
        self.saved = True
        return {"output": self.output, "images": len(rows), "warnings": model.record.warnings}


def _not_at_random(estimate: Values | None) -> str:
    text = "The training images were not drawn at random, so the estimate is not for typical ones."
    if estimate is None:
        return f"{text} Evaluate the model on some that were."
    rate = percent(estimate["rate"])
    return f"{text} On {estimate['of']:,} drawn at random, the proposals were {rate} right."


class _Quiet(progress.Listener):
    def warn(self, text: str) -> None:
        """The page shows them, from the model's record."""
