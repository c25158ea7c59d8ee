"""The page's figures and charts, as plain values."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from patchpool.evaluation.scoring import Evaluation
from patchpool.report.pictures import data_url, shaded
from patchpool.stats.curves import against_the_rest
from patchpool.tasks.classes.metrics import commonest_confusions, reliability
from patchpool.tasks.task import UNKNOWN

# The plotting area, inside the template's 360×270 view box.
_ACROSS = (60.0, 340.0)
_UP = (224.0, 12.0)
_MOST_TABULATED = 20  # Past this many classes, the confusion matrix is a picture.
_MOST_LISTED = 1000
_CONFUSIONS = 10
_FEWEST_POINTS = 4  # Of a curve that says anything.
_MOST_LINES = 6
_MOST_DOTS = 1000
_MOST_SCATTERS = 6


@dataclass(frozen=True)
class Axis:
    """A titled scale from its first tick to its last. `style` formats the ticks."""

    title: str
    ticks: np.ndarray
    style: str

    @classmethod
    def over(cls, title: str, values: np.ndarray, style: str = ",.12g") -> "Axis":
        """Choose round ticks that span `values`."""
        low, high = float(np.min(values)), float(np.max(values))
        if low == high:
            low, high = min(0, low), max(0, high) or float(low == 0)
        locator = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10], integer=style == ",.0f")
        return cls(title, np.asarray(locator.tick_values(low, high)) + 0.0, style)

    def place(self, values: np.ndarray, span: tuple[float, float]) -> list[float]:
        """Give the values' positions along `span`."""
        return np.interp(values, self.ticks[[0, -1]], span).round(1).tolist()

    def marks(self, span: tuple[float, float]) -> list[tuple[float, str]]:
        """Give each tick's position and label."""
        labels = [format(tick, self.style) for tick in self.ticks]
        return list(zip(self.place(self.ticks, span), labels, strict=True))


def chart(
    across: Axis,
    up: Axis,
    x: np.ndarray,
    y: np.ndarray,
    radii: np.ndarray | float = 3.0,
    *,
    joined: bool = False,
) -> dict[str, object]:
    """Describe dots for the template: `joined` by a line, or else beside the diagonal."""
    sizes = np.broadcast_to(radii, len(x)).round(1).tolist()
    return {
        "x_title": across.title,
        "y_title": up.title,
        "x_marks": across.marks(_ACROSS),
        "y_marks": up.marks(_UP),
        "dots": list(zip(across.place(x, _ACROSS), up.place(y, _UP), sizes, strict=True)),
        "joined": joined,
    }


def class_tables(found: Evaluation, names: list[str]) -> dict[str, Any]:
    """The confusion matrix, the commonest confusions, and each class's figures."""
    confusion = np.array(found.metrics["confusion"])
    sizes, classes = confusion.sum(axis=1), confusion.shape[1]
    many = len(sizes) > _MOST_TABULATED
    recalls, figures = found.metrics["recalls"], found.metrics["class_figures"]
    order = np.lexsort([[each or 0 for each in recalls], sizes == 0]) if many else range(len(sizes))
    rows = [
        {
            "name": names[each],
            "unseen": each >= classes,
            "images": sizes[each],
            "recall": recalls[each],
            "interval": found.metrics["by_class"][each]["interval"],
            "precision": figures[each]["precision"]
            if confusion[:, each : each + 1].any()
            else None,
            "f1": figures[each]["f1"] if each < classes else None,
        }
        for each in order[:_MOST_LISTED]
    ]
    return {"rows": rows, "unlisted": len(sizes) - len(rows)} | confusion_table(confusion, names)


def confusion_table(confusion: np.ndarray, names: list[str]) -> dict[str, Any]:
    """The matrix, as cells or else as a picture, and the commonest confusions."""
    shares, many = confusion / confusion.sum(axis=1).clip(1)[:, None], len(names) > _MOST_TABULATED
    cells = (list(zip(*row, strict=True)) for row in zip(confusion, shares, strict=True))
    commonest = commonest_confusions(confusion, _CONFUSIONS)
    return {
        "matrix": [] if many else list(zip(names, cells, strict=True)),
        "columns": names[: confusion.shape[1]],
        "picture": data_url(shaded(np.sqrt(shares[:_MOST_LISTED]))) if many else None,
        "commonest": [(names[truth], names[answer], count) for truth, answer, count in commonest],
    }


def calibration_chart(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, object]:
    """Accuracy against confidence, with dots as large as their bins."""
    bins = reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == truth)
    return _reliability_chart(bins, "Confidence", "Accuracy")


def tag_calibration_chart(probabilities: np.ndarray, truth: np.ndarray) -> dict[str, object]:
    """How often a tag is there against its probability, over all the known tags."""
    bins = reliability(probabilities[truth != UNKNOWN], truth[truth != UNKNOWN] == 1)
    return _reliability_chart(bins, "Probability", "Has the tag")


def _reliability_chart(bins: np.ndarray, *titles: str) -> dict[str, object]:
    counts, confidence, accuracy = bins[:, bins[0] > 0]
    across, up = (Axis(title, np.linspace(0, 1, 5), ".0%") for title in titles)
    return chart(across, up, confidence, accuracy, 2.5 + 7.5 * np.sqrt(counts / counts.max()))


def curve_charts(curves: list[dict[str, Any] | None]) -> list[dict[str, object]]:
    """The ROC curves and the precision-recall curves, with a line for each class's `curves`."""
    charts = []
    for kind, titles in (
        ("roc", ("False alarms", "Recall")),
        ("precision_recall", ("Recall", "Precision")),
    ):
        across, up = (Axis(title, np.linspace(0, 1, 5), ".0%") for title in titles)
        lines = [
            chart(across, up, *np.array(list(each[kind].values())), joined=True)
            for each in curves
            if each
        ]
        charts += [
            first | {"dots": [], "lines": [each["dots"] for each in lines]} for first in lines[:1]
        ]
    return charts


def class_curves(found: Evaluation, names: list[str]) -> dict[str, Any]:
    """The curves of the positive class, or of the weakest few. Perfect ones say nothing."""
    figures = found.metrics["class_figures"]
    drawn = [at for at, each in enumerate(figures) if each["curves"] and each["auroc"] < 1]
    if found.metrics["positive"] is not None:
        drawn = [at for at in drawn if found.truth.names[at] == found.metrics["positive"]]
    drawn = sorted(drawn, key=lambda at: figures[at]["average_precision"])[:_MOST_LINES]
    return {
        "charts": curve_charts([figures[at]["curves"] for at in drawn]),
        "legend": [(names[at], figures[at]) for at in drawn],
    }


def tag_curves(found: Evaluation, tags: dict[int, dict[str, Any]]) -> dict[str, Any]:
    """The curves of the first few `tags`, which map numbers to figures, but for perfect ones."""
    drawn = [at for at, own in tags.items() if own["auroc"] not in (None, 1)][:_MOST_LINES]
    truth, scores = found.truth.values, found.predictions.scores
    known = {at: truth[:, at] != UNKNOWN for at in drawn}
    pairs = ((truth[own, at] == 1, scores[own, at]) for at, own in known.items())
    return {
        "charts": curve_charts([against_the_rest(has, has, own)["curves"] for has, own in pairs]),
        "legend": [(tags[at]["name"], tags[at]) for at in drawn],
    }


def scatter_charts(found: Evaluation, names: list[str]) -> list[dict[str, object]]:
    """A regressor's predictions against the truth, for the first few outputs."""
    step, charts = -(-len(found.kept) // _MOST_DOTS), []
    for output, name in enumerate(names[:_MOST_SCATTERS]):
        pair = found.truth.values[::step, output], found.predictions.scores[::step, output]
        axes = (Axis.over(f"{side} {name}", np.array(pair)) for side in ("True", "Predicted"))
        charts.append(chart(next(axes), next(axes), *pair, 2.2))
    return charts


def history_charts(history: list[dict[str, Any]]) -> list[dict[str, object]]:
    """Accuracy and atoms during selection. A chart that says nothing is left out."""
    titles = {"features": "Features", "atoms": "Atoms in use", "accuracy": "Accuracy"}
    charts = []
    for pair in (("features", "accuracy"), ("atoms", "accuracy"), ("features", "atoms")):
        points = np.array([[at[key] for key in pair] for at in history if set(pair) <= set(at)])
        if len(points) < _FEWEST_POINTS or not np.ptp(points[:, 0]):
            continue
        if pair[1] == "atoms" and not np.ptp(points[:, 1]):
            continue
        across, up = (
            Axis.over(titles[key], values, ".1%" if key == "accuracy" else ",.0f")
            for key, values in zip(pair, points.T, strict=True)
        )
        charts.append(chart(across, up, points[:, 0], points[:, 1], 2.5, joined=True))
    return charts
