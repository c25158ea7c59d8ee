"""The detector's task."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypedDict

import numpy as np

from patchpool.errors import DataError
from patchpool.messages import counted, percent
from patchpool.progress import Caution
from patchpool.stats.curves import against_the_rest, roc_area
from patchpool.stats.intervals import (
    Proportion,
    accuracy_of,
    error_rates,
    exact_interval,
    independent_scores,
    proportion,
)
from patchpool.stats.thresholds import HeldOut, Threshold, score_for_false_alarms, score_for_recall
from patchpool.tasks.anomalies.findings import Finding
from patchpool.tasks.anomalies.good_names import counted_as_flawed, good_classes
from patchpool.tasks.labels import class_name
from patchpool.tasks.task import (
    MOST_LISTED,
    Predictions,
    Table,
    Task,
    Truth,
    Values,
    error_rows,
    recall_row,
    rejects_most,
    threshold_row,
)

DEFAULT_FALSE_ALARMS = 0.01
_COLUMNS = ["label", "score", "boxes", "error"]
_NAMES = ["good", "anomaly"]


class _Estimate(TypedDict):
    images: int
    auroc: float | None
    misses: Proportion
    false_alarms: Proportion


@dataclass(frozen=True, eq=False)
class Detection(Task):
    """One score, which marks an anomaly above the threshold. Class 0 is good, and class 1 is not.

    `good` names the training classes that were good parts.
    """

    kind, noun = "detector", "an anomaly detector"
    takes = frozenset({"threshold", "good", "masks", "sort", "colour"})
    refusals: ClassVar[dict[str, str]] = {
        "adapt": "A detector cannot be adapted. It needs no labels, so train it again"
    }
    reading: ClassVar[Values] = {"default_label": "good"}
    headline = ("auroc", "pixel_auroc", "aupro")
    blank: ClassVar[Values] = {"label": None, "score": None}
    estimate_type, threshold_title = _Estimate, "Score"
    sides = ("good", "flawed")
    threshold: Threshold
    good: tuple[str, ...] = ("good",)

    def __post_init__(self) -> None:
        vars(self).update(names=_NAMES, classes=np.array(_NAMES))

    def record(self) -> Values:
        rule = self.threshold
        return {"detection": {"limit": rule.value} | self.parameters() | {"good": self.good}}

    @classmethod
    def load(cls, record: Values, outputs: int) -> Self:
        own = record["detection"]
        return cls(Threshold.load(own | {"positive": 1}, "limit"), tuple(map(str, own["good"])))

    def describe(self) -> Values:
        threshold = {"score": self.threshold.value} | self.parameters()
        return {"classes": self.names, "good": list(self.good), "threshold": threshold}

    def parameters(self) -> Values:
        return {"false_alarms": self.threshold.false_alarms, "recall": self.threshold.recall}

    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[None, np.ndarray]:
        return None, (scores[:, 0] > self.threshold.value).astype(np.intp)

    def finding(self, found: Predictions, at: int) -> Finding:
        """Give one image's score with its map."""
        score = float(found.scores[at, 0])
        return Finding(score, self.threshold.value, found.maps[at], found.placements[at])

    def row(self, found: Predictions, at: int) -> Values:
        finding = self.finding(found, at)
        return {
            "label": self.names[finding.anomalous],
            "anomalous": finding.anomalous,
            "score": finding.score,
            "threshold": finding.threshold,
            "boxes": [list(box) for box in finding.boxes],
        }

    def mask(self, found: Predictions, at: int) -> np.ndarray:
        return self.finding(found, at).mask

    def line(self, row: Values) -> str:
        places = "; ".join(" ".join(map(str, box)) for box in row["boxes"])
        return f"{row['label']} (score {row['score']:.3g}){places and ', at '}{places}"

    def cells(self, row: Values) -> Values:
        boxes = json.dumps(row["boxes"]) if row.get("boxes") else None
        return {name: row.get(name) for name in _COLUMNS} | {"boxes": boxes}

    @classmethod
    def is_own_table(cls, header: Sequence[str], rows: Iterable[dict[str, str]]) -> bool:
        own = (row["label"] == ("" if row["error"] else _NAMES[bool(row["boxes"])]) for row in rows)
        return header == _COLUMNS and all(own)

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
        return rejects_most(metrics, "anomaly")

    def shortfall(self, metrics: Values, expected: Values) -> list[Caution]:
        found, most = metrics["false_alarms"], expected["false_alarms"]["interval"][1]
        text = (
            f"It rejects {percent(found['rate'])} of these good parts, where training expected at "
            f"most {percent(most)}. Add good images like these, and train again."
        )
        return [Caution(text, "shortfall")] * (found["interval"][0] > most)

    def estimate(self, held: HeldOut, whole: bool) -> Values:
        """Errors are too few to show how far the images of a unit agree, so their ranks do."""
        expected = super().estimate(held, whole)
        for name, own in (("false_alarms", held.truth == 0), ("misses", held.truth == 1)):
            if own.any():
                worth = independent_scores(held.scores[own, 0], held.units[own])
                interval = exact_interval(expected[name]["rate"] * worth, worth)
                expected[name]["interval"] = list(interval)
        return expected

    def positive(self, label: Any, held: HeldOut) -> int:
        return 1

    def threshold_scores(self, held: HeldOut, positive: int) -> np.ndarray:
        return held.scores[:, 0].astype(float)

    def with_threshold(
        self, held: HeldOut, positive: int, recall: float | None, false_alarms: float | None
    ) -> Self:
        scores, flawed = held.scores[:, 0], held.truth == 1
        if recall is None:
            value = score_for_false_alarms(scores[~flawed], false_alarms or 0)
        elif flawed.any():
            value = score_for_recall(scores[flawed], recall)
        else:
            raise DataError(
                "This detector saw no flawed image, so it has no recall. Use `false_alarms`"
            )
        return replace(self, threshold=Threshold(1, value, recall, false_alarms))

    def model_rows(self, model: Values) -> list[tuple[str, str]]:
        good, flawed = map(int, model["class_images"])
        return [
            ("Trained on", counted(good, "good image") + f" and {flawed:,} flawed" * bool(flawed)),
            threshold_row(f"an anomaly above a score of {self.threshold.value:.3g}", model),
        ]

    def score_rows(self, metrics: Values) -> list[tuple[str, str]]:
        areas = zip(("AUROC", "Pixel AUROC", "AUPRO"), map(metrics.get, self.headline), strict=True)
        return error_rows(metrics) + [(t, percent(area)) for t, area in areas if area is not None]

    def score_tables(self, metrics: Values) -> list[Table]:
        kinds = sorted(metrics.get("by_kind", {}).items(), key=lambda pair: pair[1]["rate"])
        rows = [recall_row(*each) for each in kinds[:MOST_LISTED]]
        return [Table("Recall by kind of flaw:", rows, "<><")]
