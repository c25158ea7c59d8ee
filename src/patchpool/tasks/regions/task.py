"""The segmenter's task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypedDict

import numpy as np
from PIL import Image

from patchpool.datasets.legend.legend import Legend, value_text
from patchpool.images.objects import COLUMNS, PixelSize, least_pixels
from patchpool.messages import counted, number_text, percent, some_of
from patchpool.progress import Caution
from patchpool.stats.groups import GroupSums
from patchpool.stored import require
from patchpool.tasks.groups import Errors, GroupTable, columns_by_class
from patchpool.tasks.regions.metrics import TALLIES, mean_iou, overlap_metrics
from patchpool.tasks.regions.outline import Census, Measuring
from patchpool.tasks.task import (
    MOST_LISTED,
    Predictions,
    Table,
    Task,
    Truth,
    Values,
    falls_short,
    interval_text,
    lowest,
)

_BACKGROUND_NAMES = ("background", "bg", "ground", "none")
_MISSED = 0.05  # An IoU below which a class is hardly ever found.


class _ClassEstimate(TypedDict):
    pixels: int
    iou: float | None
    iou_interval: tuple[float, float] | None
    dice: float | None
    area_error: float | None
    area_bias: float | None


class _Estimate(TypedDict):
    images: int
    mean_iou: float
    interval: tuple[float, float]
    pixel_accuracy: float
    by_class: dict[str, _ClassEstimate]


@dataclass(frozen=True, eq=False)
class Segmentation(Task):
    """A score for each class at each pixel. The `legend` names the classes, and draws their masks.

    In its `Predictions`, `scores` are each class's share of an image, and `details` hold each
    image's `Census`. In `metrics`, `scores` are each image's flattened tallies.
    """

    kind, noun = "segmenter", "a segmenter"
    takes = frozenset({"class", "masks", "objects", "min_area", "pixel_size", "split_touching"})
    refusals: ClassVar[dict[str, str]] = Task.refusals | {
        "threshold": "A segmenter has no threshold: each pixel gets its likeliest class",
        "adapt": "A segmenter cannot be adapted. Add strokes on some new images, and train again",
    }
    reading: ClassVar[Values] = {"segment": True}
    headline = ("mean_iou",)
    blank: ClassVar[Values] = {"areas": None, "counts": None}
    reviewable = False
    object_columns = ("class", *COLUMNS)
    estimate_type, group_measure = _Estimate, "Mean IoU"
    legend: Legend
    pixel_size: str | None = None
    min_area: float | str | None = None
    split_touching: bool = False

    def __post_init__(self) -> None:
        names = list(self.legend.names)
        vars(self).update(names=names, classes=np.array(names), threshold=None)
        _ = self.measuring  # It refuses what cannot be read.

    @cached_property
    def measuring(self) -> Measuring:
        """Its rules for objects. The background is the class so named, or else of zero or black."""
        named = [name.casefold() in _BACKGROUND_NAMES for name in self.names]
        marked = named if any(named) else [not np.any(value) for value in self.legend.values]
        size, least = PixelSize.of(self.pixel_size), least_pixels(self.min_area, self.pixel_size)
        background = marked.index(True) if any(marked) else None
        return Measuring(len(self.names), background, size, least, bool(self.split_touching))

    def with_measuring(self, **given: Any) -> Self:
        return replace(self, **given)

    def record(self) -> Values:
        return {"legend": self.legend.record(), "measuring": self.parameters()}

    @classmethod
    def load(cls, record: Values, outputs: int) -> Self:
        task = cls(Legend.load(record["legend"]), **record["measuring"])
        require(len(task.names) == outputs, "classes")
        return task

    def describe(self) -> Values:
        colours = [value_text(colour) for colour in self.legend.palette]
        values = [v if isinstance(v, int) else value_text(v) for v in self.legend.values]
        own = {"classes": self.names, "values": values, "colours": colours, "threshold": None}
        return own | self.parameters()

    def parameters(self) -> Values:
        area = self.min_area
        return {
            "min_area": area if area is None or isinstance(area, str) else float(area),
            "pixel_size": self.pixel_size,
            "split_touching": bool(self.split_touching),
        }

    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[None, None]:
        return None, None

    def predictions(self, found: Sequence[Census | None], failures: dict[int, str]) -> Predictions:
        """Gather some images' answers."""
        details = np.fromiter(found, object, len(found))
        pixels = np.array([each.pixels if each else [1] * len(self.names) for each in found])
        shares, none = pixels / pixels.sum(axis=1, keepdims=True), np.zeros((len(found), 0))
        return Predictions(shares, None, None, np.zeros(len(found)), failures, none, [], details)

    def row(self, found: Predictions, at: int) -> Values:
        census, (side, unit) = found.details[at], self.measuring.size
        areas = [float(f"{n * side**2:.9g}") if self.pixel_size else n for n in census.pixels]
        return {
            "areas": dict(zip(self.names, areas, strict=True)),
            "shares": dict(zip(self.names, found.scores[at].tolist(), strict=True)),
            "counts": dict(zip(self.names, census.objects, strict=True)),
            "unit": unit,
        }

    def mask_picture(self, found: Predictions, at: int) -> Image.Image:
        return self.legend.picture(found.details[at].outline.classes)

    def object_rows(self, found: Predictions, at: int) -> list[tuple[Any, ...]]:
        measured = self.measuring.objects(found.details[at].outline)
        return [(self.names[number], *each.values()) for number, each in measured]

    def line(self, row: Values) -> str:
        def worded(name: str) -> str:
            area = f"{number_text(row['areas'][name])} {row['unit']}², " * bool(self.pixel_size)
            objects = counted(row["counts"][name], "object")
            return f"{name} {percent(row['shares'][name])} ({area}{objects})"

        others = [name for at, name in enumerate(self.names) if at != self.measuring.background]
        present = [worded(name) for name in others if row["areas"][name]]
        return some_of(present, MOST_LISTED) or f"only {self.names[self.measuring.background or 0]}"

    def cells(self, row: Values) -> Values:
        own = {
            f"{figure}_{name}": (row[f"{figure}s"] or {}).get(name)
            for figure in ("area", "count")
            for name in self.names
        }
        return own | {"unit": row.get("unit"), "error": row.get("error")}

    @classmethod
    def check_test(cls, labels: np.ndarray, test: np.ndarray, good: Sequence[Any]) -> None:
        """Masks can be checked only against the legend, which training finds."""

    def truth(self, labels: np.ndarray, good: Sequence[Any] = ()) -> Truth:
        return Truth(labels, np.zeros(len(labels), int), self.names)

    def metrics(
        self, truth: np.ndarray, scores: np.ndarray, units: np.ndarray, whole: bool = False
    ) -> Values:
        return overlap_metrics(scores.reshape(len(scores), TALLIES, -1), units, self.names)

    def summary(self, truth: np.ndarray, scores: np.ndarray) -> tuple[float, Values]:
        overlap = float(mean_iou(scores.sum(axis=0).reshape(TALLIES, -1)))
        return overlap, {"mean_iou": overlap}

    def cautions(self, metrics: Values) -> list[Caution]:
        by_class = metrics["by_class"].items()
        missed = [name for name, own in by_class if own["pixels"] and own["iou"] < _MISSED]
        text = f"The model hardly ever finds {some_of(missed)}. Check those masks, and label more."
        return [Caution(text, "guessing")] * bool(missed)

    def shortfall(self, metrics: Values, expected: Values) -> list[Caution]:
        if metrics["interval"][1] >= expected["interval"][0]:
            return []
        how = f"The mean IoU of {percent(metrics['mean_iou'])} is well below"
        return falls_short(how, percent(expected["mean_iou"]))

    def group_values(self, found: Predictions) -> np.ndarray:
        none = [0] * 2 * len(self.names)
        return np.array([[*each.pixels, *each.objects] if each else none for each in found.details])

    def group_table(self, sums: GroupSums, unreadable: np.ndarray, errors: Errors) -> GroupTable:
        (pixels, objects), (side, unit) = np.hsplit(sums.totals.astype(int), 2), self.measuring.size
        figures = {
            "area": pixels * side**2 if self.pixel_size else pixels,
            "share": pixels / pixels.sum(axis=1, keepdims=True).clip(1),
            "count": objects,
        }
        return GroupTable(
            columns_by_class(self.names, figures) | {"unit": np.full(len(pixels), unit)}
        )

    @classmethod
    def label_summary(cls, labels: np.ndarray) -> str:
        return " with masks" if len(labels) > 1 else " with a mask"

    def model_rows(self, model: Values) -> list[tuple[str, str]]:
        rules = self.measuring
        rows = [
            ("Classes", some_of(self.names, MOST_LISTED)),
            ("Detail", f"one place in {model['shrink']} pixels" * (model["shrink"] > 1)),
            ("Pixel size", self.pixel_size or ""),
            ("Drops", f"objects under {rules.least_pixels:,.0f} pixels" * bool(rules.least_pixels)),
            ("Splits", "round objects that touch" * rules.split_touching),
        ]
        return [row for row in rows if row[1]]

    def size_row(self, size: str, bands: str) -> tuple[str, str]:
        return "Images", f"any size at the training images' scale, {bands}"

    def held_out_text(self, expected: Values) -> str:
        text = super().held_out_text(expected)
        if expected.get("blocks"):
            text = counted(expected["images"], "held-out block")
        return f"the few labelled pixels of {text}" if expected.get("labelled", 1) < 0.5 else text

    def score_rows(self, metrics: Values) -> list[tuple[str, str]]:
        return [
            ("Mean IoU", f"{percent(metrics['mean_iou'])} ({interval_text(metrics['interval'])})"),
            ("Pixels right", percent(metrics["pixel_accuracy"])),
        ]

    def weakest(self, metrics: Values) -> Table:
        overlaps = {name: own["iou"] for name, own in metrics["by_class"].items()}
        rows = [(name, percent(overlaps[name])) for name in lowest(overlaps)]
        return Table("The lowest IoU, or overlap with the true masks", rows, "<>")

    def group_text(self, figures: Values) -> str:
        return percent(figures["mean_iou"])

    def score_tables(self, metrics: Values) -> list[Table]:
        def cells(name: str, own: Values) -> tuple[str, ...]:
            bounds, bias = own["iou_interval"], own["area_bias"]
            interval = " to ".join(map(percent, bounds)) if bounds else "–"
            areas = percent(own["area_error"]), "–" if bias is None else f"{bias:+.1%}"
            return name, percent(own["iou"]), interval, percent(own["dice"]), *areas

        weakest = sorted(metrics["by_class"].items(), key=lambda pair: pair[1]["iou"] or 0)
        header = ("Class", "IoU", "95% interval", "Dice", "Area error", "Area bias")
        rows = [header, *(cells(*each) for each in weakest[:MOST_LISTED])]
        return [Table("By class, the weakest first:", rows, "<>>>>>")]
