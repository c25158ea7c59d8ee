"""The detector's task."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypedDict

import numpy as np
from PIL import Image

from patchpool.errors import DataError, OptionError
from patchpool.images.objects import PixelSize, least_pixels
from patchpool.messages import counted, number_text, percent
from patchpool.progress import Caution
from patchpool.stats.curves import against_the_rest, roc_area
from patchpool.stats.groups import GroupSums
from patchpool.stats.intervals import (
    Proportion,
    accuracy_of,
    error_rates,
    exact_interval,
    independent_scores,
    proportion,
)
from patchpool.stats.thresholds import HeldOut, Threshold, score_for_false_alarms, score_for_recall
from patchpool.stored import require
from patchpool.tasks.anomalies.findings import (
    REASONS,
    UNFAMILIAR_SCORE,
    Finding,
    familiar,
    fault_text,
)
from patchpool.tasks.anomalies.good_names import counted_as_flawed, good_classes
from patchpool.tasks.anomalies.regions import without_specks
from patchpool.tasks.groups import Errors, GroupTable, over_groups
from patchpool.tasks.labels import class_name
from patchpool.tasks.task import (
    MOST_LISTED,
    Predictions,
    Table,
    Task,
    Truth,
    Values,
    error_rows,
    flags_most,
    lowest,
    recall_row,
    threshold_rows,
)

DEFAULT_FALSE_ALARMS = 0.01
_COLUMNS = ["label", "score", "boxes", "error", "unfamiliar", "reason"]
_NAMES = ["good", "anomaly"]
_ROUNDING = 5e-4  # So that an image whose score set the threshold still passes in another runtime.
_ALLOWED = {
    "none": "only what the good images show",
    "any angle": "subjects at any angle",
    "any light": "the good images' range of light",
    "mirror": "mirror images",
    "upside down": "subjects upside down",
}


class _Estimate(TypedDict):
    images: int
    auroc: float | None
    misses: Proportion
    false_alarms: Proportion


@dataclass(frozen=True, eq=False)
class Detection(Task):
    """One score, which marks an anomaly above the threshold. Class 0 is good, and class 1 is not.

    `good` names the training classes that were good. A flaw passes if it is smaller than
    `min_area`, which is so many `least_cells` of the map.
    """

    kind, noun = "detector", "an anomaly detector"
    takes = frozenset({"threshold", "good", "masks", "objects", "sort", "colour"})
    refusals: ClassVar[dict[str, str]] = Task.refusals | {
        "adapt": "A detector cannot be adapted. It needs no labels, so train it again"
    }
    reading: ClassVar[Values] = {"default_label": "good"}
    headline = ("auroc", "pixel_auroc", "aupro")
    blank: ClassVar[Values] = {"label": None, "score": None}
    estimate_type, threshold_title = _Estimate, "Score"
    sides, reviewable = ("good", "flawed"), False
    threshold: Threshold
    good: tuple[str, ...] = ("good",)
    pixel_size: str | None = None
    min_area: float | str | None = None
    least_cells: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(names=_NAMES, classes=np.array(_NAMES))
        self._least_pixels()  # It refuses what cannot be read.

    def _least_pixels(self) -> float:
        return least_pixels(self.min_area, self.pixel_size)

    def on_map(self, map_shape: tuple[int, int], image_size: tuple[int, int]) -> Self:
        """Turn `min_area` into the cells of a map that covers images of this size."""
        if (share := self._least_pixels() / math.prod(image_size)) >= 1:
            raise OptionError(f"A `min_area` of {self.min_area} is more than a whole image")
        return replace(self, least_cells=float(share * math.prod(map_shape)))

    def record(self) -> Values:
        own = {"limit": self.threshold.value, "good": self.good, "least_cells": self.least_cells}
        return {"detection": own | self.parameters()}

    @classmethod
    def load(cls, record: Values, outputs: int) -> Self:
        own = record["detection"]
        rule, good = Threshold.load(own | {"positive": 1}, "limit"), tuple(map(str, own["good"]))
        require(0 <= own["least_cells"] < np.inf, "least area")
        return cls(rule, good, own["pixel_size"], own["min_area"], float(own["least_cells"]))

    def describe(self) -> Values:
        own = self.parameters()
        threshold = {"score": self.threshold.value} | {
            k: own.pop(k) for k in ("false_alarms", "recall")
        }
        return {"classes": self.names, "good": list(self.good), "threshold": threshold} | own

    def parameters(self) -> Values:
        rule, area = self.threshold, self.min_area
        return {
            "false_alarms": rule.false_alarms,
            "recall": rule.recall,
            "min_area": area if area is None or isinstance(area, str) else float(area),
            "pixel_size": self.pixel_size,
        }

    def reviewed(self, measured: np.ndarray, map_shape: tuple[int, int]) -> np.ndarray:
        """Mark unfamiliar frames, and pass flaws that are too small."""
        unfamiliar, threshold = measured[:, -1] > 0, self.threshold.value
        measured[:, 0] = 2 * unfamiliar
        for at in np.flatnonzero(measured[:, 1] > threshold) if self.least_cells else ():
            _, cells = measured[at, 2:-1].reshape(2, *map_shape)
            cells[...] = without_specks(cells, threshold, self.least_cells)
            measured[at, 1] = UNFAMILIAR_SCORE if unfamiliar[at] else cells.max()
        return measured

    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[None, np.ndarray]:
        return None, (scores[:, 0] > self.threshold.value).astype(np.intp)

    def finding(self, found: Predictions, at: int) -> Finding:
        """Give one image's score with its map. Its row, mask and objects share one outlining."""
        if (self, at) not in found.worked_out:
            found.worked_out[self, at] = self._finding(found, at)
        return found.worked_out[self, at]

    def _finding(self, found: Predictions, at: int) -> Finding:
        heat, details = found.maps[at], found.details[at]
        maps = heat, details[:-1].reshape(heat.shape).astype(np.float32), found.placements[at]
        verdict = float(found.scores[at, 0]), self.threshold.value, REASONS[int(details[-1])]
        return Finding(*verdict, *maps, PixelSize.of(self.pixel_size))

    def row(self, found: Predictions, at: int) -> Values:
        finding = self.finding(found, at)
        return {
            "label": self.names[finding.anomalous],
            "anomalous": finding.anomalous,
            "score": finding.score,
            "threshold": finding.threshold,
            "boxes": [list(box) for box in finding.boxes],
            "unfamiliar": finding.unfamiliar,
            "reason": finding.reason,
        }

    def mask_picture(self, found: Predictions, at: int) -> Image.Image:
        return Image.fromarray(self.finding(found, at).mask * np.uint8(255))

    def object_rows(self, found: Predictions, at: int) -> list[tuple[Any, ...]]:
        return [each.values() for each in self.finding(found, at).flaws]

    def line(self, row: Values) -> str:
        if row["reason"]:
            return f"{row['label']} ({fault_text(row['reason'])})"
        places = "; ".join(" ".join(map(str, box)) for box in row["boxes"])
        return f"{row['label']} (score {row['score']:.3g}){places and ', at '}{places}"

    def cells(self, row: Values) -> Values:
        boxes = json.dumps(row["boxes"]) if row.get("boxes") else None
        return {name: row.get(name) for name in _COLUMNS} | {"boxes": boxes}

    def tile_values(self, found: Predictions) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        return self.answer(found.scores)[1], {"score": found.scores[:, 0].astype(np.float32)}

    @classmethod
    def check_test(cls, labels: np.ndarray, test: np.ndarray, good: Sequence[Any]) -> None:
        good_classes(test, known=good_classes(labels, good))

    def truth(self, labels: np.ndarray, good: Sequence[Any] = ()) -> Truth:
        distinct, strata = np.unique(labels, return_inverse=True)
        names, good = list(map(class_name, distinct)), good_classes(labels, good, self.good)
        flawed = np.array([name not in good for name in names], int)[strata]
        return Truth(flawed, strata, names, counted_as_flawed(names, good))

    def metrics(
        self, truth: np.ndarray, scores: np.ndarray, units: np.ndarray, whole: bool = False
    ) -> Values:
        flawed, rejected = truth == 1, self.answer(scores)[1] == 1
        area = roc_area(flawed, scores[:, 0])
        return {"images": len(scores), "auroc": area} | error_rates(flawed, rejected, units)

    def figures(self, truth: Truth, scores: np.ndarray, units: np.ndarray) -> Values:
        flawed, rejected, by_kind = truth.values == 1, self.answer(scores)[1] == 1, {}
        for kind in np.unique(truth.strata[flawed]):
            beside_good = (own := truth.strata == kind) | ~flawed
            area = roc_area(own[beside_good], scores[beside_good, 0])
            by_kind[truth.names[kind]] = proportion(rejected[own], units[own]) | {"auroc": area}
        undefined = {} if flawed.any() else {"precision": None, "f1": None}
        return against_the_rest(flawed, rejected, scores[:, 0]) | undefined | {"by_kind": by_kind}

    def summary(self, truth: np.ndarray, scores: np.ndarray) -> tuple[float, Values]:
        return accuracy_of(self.answer(scores)[1] == truth)

    def cautions(self, metrics: Values) -> list[Caution]:
        return flags_most(metrics, "anomaly")

    def shortfall(self, metrics: Values, expected: Values) -> list[Caution]:
        found, most = metrics["false_alarms"], expected["false_alarms"]["interval"][1]
        text = (
            f"It flags {percent(found['rate'])} of these good images, where training expected at "
            f"most {percent(most)}. Add good images like these, and train again."
        )
        return [Caution(text, "shortfall")] * (found["interval"][0] > most)

    def group_values(self, found: Predictions) -> np.ndarray:
        return np.c_[self.answer(found.scores)[1], found.scores[:, 0]]

    def group_table(self, sums: GroupSums, unreadable: np.ndarray, errors: Errors) -> GroupTable:
        """A part fails if any view does. It passes only if every view could be read."""
        failed = sums.totals[:, 0].astype(int)
        labels = np.where(failed, _NAMES[1], np.where(unreadable, "", _NAMES[0]))
        counts = {"count_good": sums.images - failed, "count_anomaly": failed}
        return GroupTable({"label": labels, **counts, "score": sums.highest[:, 1]})

    def over_groups(
        self, truth: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> Values | None:
        """A part is flawed if any view shows a flaw, so no group's labels are in doubt."""
        flawed, worst = np.hsplit(GroupSums.of(groups, np.c_[truth, scores[:, 0]]).highest, 2)
        right = self.answer(worst)[1] == flawed[:, 0]
        return over_groups(right, flawed, worst, np.zeros(len(right), bool))

    def estimate(self, held: HeldOut, whole: bool) -> Values:
        """Errors are too few to show how far the images of a unit agree, so their ranks do."""
        expected = super().estimate(held, whole)
        for name, own in (("false_alarms", held.truth == 0), ("misses", held.truth == 1)):
            if own.any():
                worth = independent_scores(held.scores[own, 0], held.units[own])
                interval = exact_interval(expected[name]["rate"] * worth, worth)
                expected[name]["interval"] = list(interval)
        return expected

    def own_target(self, label: Any = None) -> tuple[float | None, float | None]:
        recall, false_alarms = super().own_target()
        return recall, None if recall else false_alarms or DEFAULT_FALSE_ALARMS

    def for_thresholds(self) -> Self:
        return replace(self, least_cells=0.0)

    def positive(self, label: Any, truth: Any) -> int:
        if len(truth) and truth.all():
            raise DataError("A threshold needs some good images, and these are all flawed")
        return 1

    def threshold_scores(self, held: HeldOut, positive: int) -> np.ndarray:
        return np.where(familiar(held.scores[:, 0]), held.scores[:, 0].astype(float), np.inf)

    def with_threshold(
        self, held: HeldOut, positive: int, recall: float | None, false_alarms: float | None
    ) -> Self:
        scores, flawed = held.scores[:, 0], held.truth == 1
        # Unfamiliar frames are rejected at any threshold, so they have no say in it.
        good, known = (scores[own & familiar(scores)] for own in (~flawed, flawed))
        if len(good) * 2 <= np.count_nonzero(~flawed):
            raise DataError(
                "Most of the good images are unfamiliar frames, which no threshold would pass. "
                "Take them as the training images were taken, or train again"
            )
        if recall is None:
            value = score_for_false_alarms(good, false_alarms or 0)
        elif len(known):
            value = score_for_recall(known, good, recall)
        else:
            raise DataError(
                "This detector saw no flawed image, so it has no recall. Use `false_alarms`"
            )
        value = min(value + _ROUNDING, UNFAMILIAR_SCORE - 1)
        return replace(self, threshold=Threshold(1, value, recall, false_alarms))

    def with_value(self, positive: int, value: float) -> Self:
        if not abs(value) < UNFAMILIAR_SCORE:
            raise OptionError(
                f"`score` must be below {UNFAMILIAR_SCORE:,.0f}, an unfamiliar frame's score, "
                f"not {value:g}"
            )
        return replace(self, threshold=Threshold(1, value, None))

    def model_rows(self, model: Values) -> list[tuple[str, str]]:
        good, flawed = map(int, model["class_images"])
        in_pixels = f"{number_text(self._least_pixels())} pixels"
        rows = [
            ("Trained on", counted(good, "good image") + f" and {flawed:,} flawed" * bool(flawed)),
            *threshold_rows(f"an anomaly above a score of {self.threshold.value:.3g}", model),
            ("Pixel size", self.pixel_size or ""),
            ("Passes", f"flaws smaller than {in_pixels}" * bool(self.least_cells)),
            ("Ignores", f"{percent(model['ignored'])} of the frame" * bool(model["ignored"])),
            ("Frames", "not checked; train again for that" * (not model["checks_frames"])),
        ]
        return [row for row in rows if row[1]]

    def symmetry_row(self, symmetry: str) -> tuple[str, str]:
        allowed = (_ALLOWED.get(name, name) for name in symmetry.split(", "))
        return "Allows for", ", ".join(allowed)

    def score_rows(self, metrics: Values) -> list[tuple[str, str]]:
        areas = zip(("AUROC", "Pixel AUROC", "AUPRO"), map(metrics.get, self.headline), strict=True)
        return error_rows(metrics) + [(t, percent(area)) for t, area in areas if area is not None]

    def brief_rows(self, metrics: Values) -> list[tuple[str, str]]:
        rows = self.score_rows(metrics | {"pixel_auroc": None, "aupro": None})
        unknown = ("Misses", "not known, since none of these images is flawed")
        return rows + [unknown] * (not metrics["misses"]["of"])

    def weakest(self, metrics: Values) -> Table:
        kinds = metrics.get("by_kind", {})
        names = lowest({name: own["rate"] for name, own in kinds.items()})
        return Table("The flaws most often missed", [recall_row(n, kinds[n]) for n in names], "<><")

    def score_tables(self, metrics: Values) -> list[Table]:
        kinds = sorted(metrics.get("by_kind", {}).items(), key=lambda pair: pair[1]["rate"])
        rows = [recall_row(*each) for each in kinds[:MOST_LISTED]]
        return [Table("Recall by kind of flaw:", rows, "<><")]
