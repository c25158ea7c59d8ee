"""Regression: the scores are the predictions, in the targets' own units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NotRequired, Self, TypedDict

import numpy as np

from patchpool.errors import DataError, OptionError
from patchpool.messages import counted, number_text
from patchpool.progress import Caution
from patchpool.stats.calibration import Calibration
from patchpool.stats.groups import GroupSums
from patchpool.stats.intervals import mean_interval
from patchpool.stats.thresholds import strays
from patchpool.tasks.groups import Errors, GroupTable, columns_by_class
from patchpool.tasks.targets import Fit, Targets
from patchpool.tasks.task import Predictions, Task, Truth, Values, falls_short, only_guesses

_LEAST_R2 = 0.05


class _Estimate(TypedDict):
    images: int
    mae: float
    rmse: float
    r2: float | None
    interval: tuple[float, float]
    folds: NotRequired[int]


def _numbers(labels: np.ndarray) -> np.ndarray:
    try:
        values = labels.astype(np.float64).reshape(len(labels), -1)
    except (TypeError, ValueError) as error:
        raise DataError(f"Regression needs numeric targets: {error}") from error
    if not np.isfinite(values).all():
        raise DataError("The targets contain NaN or infinity")
    return values


@dataclass(frozen=True, eq=False)
class Regression(Task):
    """One number for each of its `outputs`."""

    kind, noun = "regressor", "a regressor"
    takes = frozenset({"regression", "adapt", "partial_fit"})
    refusals: ClassVar[dict[str, str]] = Task.refusals | {
        "threshold": "A regressor has no threshold"
    }
    reading: ClassVar[Values] = {"regression": True}
    headline = ("mae", "rmse", "r2")
    blank: ClassVar[Values] = {"value": None}
    estimate_type, group_measure = _Estimate, "Mean absolute error"
    outputs: int

    def __post_init__(self) -> None:
        numbered = [f"value_{n + 1}" for n in range(self.outputs)]
        names = ["value"] if self.outputs == 1 else numbered
        vars(self).update(names=names, classes=np.empty(0), threshold=None)

    def record(self) -> Values:
        return {"classes": None, "class_counts": None, "temperature": 1.0, "threshold": None}

    @classmethod
    def load(cls, record: Values, outputs: int) -> Self:
        return cls(outputs)

    def describe(self) -> Values:
        return {"classes": None, "temperature": 1.0, "assumed_shares": None, "threshold": None}

    def parameters(self) -> Values:
        return {}

    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[None, None]:
        return None, None

    def row(self, found: Predictions, at: int) -> Values:
        values = found.scores[at].tolist()
        return {"value": values if len(values) > 1 else values[0]} | found.marks(at)

    def line(self, row: Values) -> str:
        return ", ".join(number_text(value, 6) for value in np.ravel(row["value"]))

    def cells(self, row: Values) -> Values:
        values = np.broadcast_to(row["value"], self.outputs).tolist()
        marks = {name: row.get(name) for name in ("unfamiliar", "error")}
        return dict(zip(self.names, values, strict=True)) | marks

    def tile_values(self, found: Predictions) -> tuple[int, dict[str, np.ndarray]]:
        return 0, dict(zip(self.names, found.scores.T, strict=True))

    @classmethod
    def check_test(cls, labels: np.ndarray, test: np.ndarray, good: Sequence[Any]) -> None:
        cls(_numbers(labels).shape[1]).truth(test)

    def truth(self, labels: np.ndarray, good: Sequence[Any] = ()) -> Truth:
        if (values := _numbers(labels)).shape[1] != self.outputs:
            raise DataError(f"The model has {self.outputs} targets, not {values.shape[1]}")
        return Truth(values, np.zeros(len(values), int), self.names)

    def metrics(
        self, truth: np.ndarray, scores: np.ndarray, units: np.ndarray, whole: bool = False
    ) -> Values:
        errors = np.abs(scores - truth).mean(axis=1)
        squared, spread = np.square(scores - truth).mean(), truth.var(axis=0).mean()
        return {
            "images": len(truth),
            "r2": float(1 - squared / spread) if spread > 0 else None,
            "rmse": float(np.sqrt(squared)),
            "mae": float(errors.mean()),
            "interval": mean_interval(errors, units),
        }

    def summary(self, truth: np.ndarray, scores: np.ndarray) -> tuple[float, Values]:
        return -(error := float(np.abs(scores - truth).mean())), {"mae": error}

    def cautions(self, metrics: Values) -> list[Caution]:
        if metrics["r2"] is None or metrics["r2"] >= _LEAST_R2:
            return []
        return only_guesses(f"the mean (R² is {metrics['r2']:.2f})")

    def shortfall(self, metrics: Values, expected: Values) -> list[Caution]:
        if metrics["interval"][0] <= expected["interval"][1]:
            return []
        found = f"The mean absolute error, {metrics['mae']:.4g}, is clearly above"
        return falls_short(found, f"{expected['mae']:.4g}")

    def group_values(self, found: Predictions) -> np.ndarray:
        return found.scores

    def group_table(self, sums: GroupSums, unreadable: np.ndarray, errors: Errors) -> GroupTable:
        means, margins = sums.means, sums.margins
        figures = {"mean": means, "low": means - margins, "high": means + margins}
        note = "The intervals allow for how a group's images vary, and not for an error they share."
        return GroupTable(columns_by_class(self.names, figures), note)

    @classmethod
    def label_summary(cls, labels: np.ndarray) -> str:
        return f", with targets from {labels.min():.12g} to {labels.max():.12g}"

    def group_text(self, figures: Values) -> str:
        return f"{figures['mae']:.4g}"

    def model_rows(self, model: Values) -> list[tuple[str, str]]:
        return [("Predicts", counted(self.outputs, "number"))]

    def score_rows(self, metrics: Values) -> list[tuple[str, str]]:
        low, high = metrics["interval"]
        return [
            ("Mean absolute error", f"{metrics['mae']:.4g} (95% interval {low:.4g} to {high:.4g})"),
            ("Root mean squared error", f"{metrics['rmse']:.4g}"),
            ("R²", "undefined" if metrics["r2"] is None else f"{metrics['r2']:.3f}"),
        ]


@dataclass(frozen=True, eq=False)
class ValueTargets(Targets):
    """`values` (outputs, images) are the labels less `centre`, over `spread`."""

    losses = ("squared", "squared", "squared")
    measured = True
    runs_in_a_fold = 10  # A set may be sorted by its target, and a long run is then a gap in it.
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, weights: np.ndarray, options: Any) -> Self:
        if options.positive is not None or options.class_weight is not None:
            raise OptionError("positive, recall and class_weight do not apply to regression")
        values = _numbers(labels)
        centre, spread = values[weights > 0].mean(axis=0), values[weights > 0].std(axis=0)
        spread[spread == 0] = 1
        return cls(((values - centre) / spread).T.astype(np.float32), weights, centre, spread)

    @property
    def outputs(self) -> int:
        return len(self.values)

    @property
    def strata(self) -> np.ndarray:
        return np.zeros(len(self.weights), int)

    @property
    def truth(self) -> np.ndarray:
        return self.values.T * self.spread + self.centre

    @property
    def ideal_scores(self) -> np.ndarray:
        return self.values.T

    def guess(self) -> np.ndarray:
        return np.average(self.ideal_scores, axis=0, weights=self.weights)

    def calibrate(self, scores: np.ndarray) -> Calibration:
        losses = np.square(scores - self.values.T).mean(axis=1)
        return Calibration(1, 0 * self.centre, losses, np.average(losses, weights=self.weights))

    def errors(self, scores: np.ndarray) -> np.ndarray:
        return np.abs(scores - self.values.T).mean(axis=1)

    def doubts(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        errors = self.errors(scores)
        return (scores * self.spread + self.centre).squeeze(), errors, strays(errors)

    def fit(self, scores: np.ndarray, own: Self) -> Fit:
        return Fit(self.spread, self.centre, self)

    def task(self, scored: Sequence[tuple[np.ndarray, Self]]) -> Task:
        return Regression(self.outputs)
