"""The classifier's task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from patchpool import progress
from patchpool.errors import DataError, OptionError
from patchpool.messages import percent, some_of
from patchpool.progress import Caution
from patchpool.stats.calibration import log_softmax
from patchpool.stats.curves import against_the_rest
from patchpool.stats.groups import GroupSums
from patchpool.stats.intervals import accuracy_of
from patchpool.stats.thresholds import (
    HeldOut,
    Threshold,
    probability_for_false_alarms,
    probability_for_recall,
)
from patchpool.stored import is_real, require
from patchpool.tasks.classes import metrics as scoring
from patchpool.tasks.classes.groups import class_figures, class_table, votes
from patchpool.tasks.groups import Errors, GroupTable
from patchpool.tasks.labels import class_name, class_number, is_good_name, number_labels
from patchpool.tasks.task import (
    MOST_LISTED,
    UNKNOWN,
    Predictions,
    Table,
    Task,
    Truth,
    Values,
    error_rows,
    falls_short,
    flags_most,
    interval_text,
    only_guesses,
    threshold_rows,
)

_COLUMNS = ["label", "probability", "unknown", "unfamiliar", "error"]
_CROSSED_REACH = 1.4  # On random labels, folds err together, which about doubles the variance.


@dataclass(frozen=True, eq=False)
class Classification(Task):
    """One score for each class. Probabilities are the softmax of scores / `temperature`.

    `counts` is the weight of each class among the images that the head has learned from. Any
    `threshold` is on its class's probability. Unless it was chosen for recall, that class is
    never answered below it, even where it is the likeliest.
    """

    kind, noun = "classifier", "a classifier"
    takes = frozenset(
        {"adapt", "threshold", "positive", "class", "min_confidence", "sort"}
        | {"colour", "probability_band", "partial_fit"}
    )
    headline = ("accuracy", "balanced_accuracy", "calibration_error", "auroc")
    blank: ClassVar[Values] = {"label": None, "probability": None}
    estimate_type = scoring.Estimate
    classes: np.ndarray
    counts: np.ndarray
    temperature: float = 1.0
    threshold: Threshold | None = None

    def __post_init__(self) -> None:
        vars(self)["names"] = [class_name(each) for each in self.classes]

    def record(self) -> Values:
        return {
            "classes": self.classes.tolist(),
            "class_counts": self.counts.tolist(),
            "temperature": self.temperature,
            "threshold": self.threshold and self.threshold.record("probability"),
        }

    @classmethod
    def load(cls, record: Values, outputs: int) -> Self:
        classes, counts = np.array(record["classes"]), np.array(record["class_counts"], float)
        require(classes.shape == (outputs,) and is_real(counts, outputs), "classes")
        require(0 < record["temperature"] < np.inf, "temperature")
        if (rule := record["threshold"]) is not None:
            rule = Threshold.load(rule, "probability")
            require(0 <= rule.positive < outputs and 0 <= rule.value <= 1, "threshold")
        return cls(classes, counts, float(record["temperature"]), rule)

    def check_estimate(self, metrics: Values) -> None:
        super().check_estimate(metrics)
        require(len(metrics.get("by_class", self.names)) == len(self.names), "estimate")

    def describe(self) -> Values:
        rule = self.threshold
        return {
            "classes": self.names,
            "temperature": self.temperature,
            "assumed_shares": (self.counts / self.counts.sum()).tolist(),
            "threshold": rule
            and rule.record("probability") | {"positive": self.names[rule.positive]},
        }

    def parameters(self) -> Values:
        if not ((rule := self.threshold) and rule.recall):
            return {}
        return {"positive": self.classes[rule.positive].item(), "recall": rule.recall}

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Calibrate scores (images, classes)."""
        return np.exp(self.log_probabilities(scores))

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Their logarithms, which are finite even where they round to 0."""
        return log_softmax(scores / self.temperature)

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """Give scores as scikit-learn's `decision_function` does: of two classes, the gap."""
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def right(self, truth: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Give 1 for each image that is answered rightly, and 0 for the others."""
        return 1.0 * (decisions == truth)

    def answer(
        self, scores: np.ndarray, min_confidence: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        probabilities = self.probabilities(scores)
        rule, allowed = self.threshold, probabilities
        if rule and rule.recall is None:
            allowed = np.where(np.arange(len(self.classes)) == rule.positive, -1, probabilities)
        decisions = allowed.argmax(axis=1)
        decisions[probabilities.max(axis=1) < min_confidence] = UNKNOWN
        if rule:  # The promised recall holds whatever the confidence.
            decisions[probabilities[:, rule.positive] >= rule.value] = rule.positive
        return probabilities, decisions

    def row(self, found: Predictions, at: int) -> Values:
        assert found.probabilities is not None and found.decisions is not None
        probabilities, chosen = found.probabilities[at].tolist(), int(found.decisions[at])
        return {
            "label": "unknown" if chosen == UNKNOWN else self.names[chosen],
            "probability": max(probabilities) if chosen == UNKNOWN else probabilities[chosen],
            "unknown": chosen == UNKNOWN,
            **found.marks(at),
            "probabilities": dict(zip(self.names, probabilities, strict=True)),
        }

    def line(self, row: Values) -> str:
        if row["unknown"]:
            likeliest = max(row["probabilities"], key=row["probabilities"].get)
            return f"unknown (perhaps {likeliest}, {row['probability']:.1%})"
        return f"{row['label']} ({row['probability']:.1%})"

    def cells(self, row: Values) -> Values:
        # The prefix keeps a class apart from other columns, and from formulas.
        chances = {f"p_{name}": row.get("probabilities", {}).get(name) for name in self.names}
        return {name: row.get(name) for name in _COLUMNS} | chances

    def tile_values(self, found: Predictions) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        chances, decisions = found.probabilities, found.decisions
        assert chances is not None and decisions is not None
        shown = np.where(decisions == UNKNOWN, chances.argmax(axis=1), decisions)
        return shown, {"probability": chances[np.arange(len(shown)), shown].astype(np.float32)}

    @classmethod
    def check_test(cls, labels: np.ndarray, test: np.ndarray, good: Sequence[Any]) -> None:
        if unseen := sorted(map(str, set(test) - set(labels))):
            progress.note(f"Test classes with no training images: {some_of(unseen)}.")

    def truth(self, labels: np.ndarray, good: Sequence[Any] = ()) -> Truth:
        if labels.size != len(labels):
            raise DataError(f"This model gives one class, and the labels have shape {labels.shape}")
        numbers, unseen = number_labels(self.classes, labels)
        return Truth(numbers, numbers, self.names + unseen)

    def metrics(
        self, truth: np.ndarray, scores: np.ndarray, units: np.ndarray, whole: bool = False
    ) -> Values:
        probabilities, decisions = self.answer(scores)
        positive = self.threshold.positive if self.threshold else None
        required = (self.counts > 0) & whole
        return scoring.classification_metrics(
            truth, decisions, probabilities, positive, units, required
        )

    def figures(self, truth: Truth, scores: np.ndarray, units: np.ndarray) -> Values:
        """Give each class's figures against the rest, and their means or the positive class's."""
        (probabilities, decisions), count = self.answer(scores), len(self.names)
        rows = [
            against_the_rest(truth.values == at, decisions == at, chances, count <= MOST_LISTED)
            for at, chances in enumerate(probabilities.T)
        ]
        positive, means = self._positive_of_two(self.counts) if count == 2 else None, Values()
        for name in (name for name in rows[0] if name != "curves"):
            own = [row[name] for row in (rows if positive is None else [rows[positive]])]
            known = [each for each in own if each is not None]
            means[name] = float(np.mean(known)) if known else None
        return means | {
            "unseen_classes": truth.names[count:],
            "positive": None if positive is None else self.names[positive],
            "class_figures": rows,
        }

    def summary(self, truth: np.ndarray, scores: np.ndarray) -> tuple[float, Values]:
        return accuracy_of(self.answer(scores)[1] == truth)

    def cautions(self, metrics: Values) -> list[Caution]:
        if self.threshold and (found := flags_most(metrics, self.names[self.threshold.positive])):
            return found
        sizes = [each["of"] for each in metrics["by_class"][: len(self.names)]]
        present, share = sum(map(bool, sizes)), max(sizes) / metrics["images"]
        # Classes that are untested, or that the model lacks, lower any answer's balanced accuracy.
        chance = metrics["balanced_accuracy"] / (sum(filter(None, metrics["recalls"])) or 1)
        reach = _CROSSED_REACH if metrics.get("folds", 1) > 1 else 1

        def beats(name: str, interval: str, guessing: float) -> bool:
            return metrics[name] - guessing > reach * (metrics[name] - metrics[interval][0])

        if (
            present < 2
            or beats("accuracy", "interval", share)
            or beats("balanced_accuracy", "balanced_interval", chance)
        ):
            return []
        return only_guesses(
            f"{self.names[sizes.index(max(sizes))]!r}, as far as these images can show. That alone "
            f"would score {percent(share)}"
        )

    def shortfall(self, metrics: Values, expected: Values) -> list[Caution]:
        if metrics["interval"][1] >= expected["interval"][0]:
            return []
        found = f"The accuracy, {percent(metrics['accuracy'])}, is clearly below"
        return falls_short(found, percent(expected["accuracy"]))

    def group_values(self, found: Predictions) -> np.ndarray:
        """Every image has a vote, however unsure, as the held-out images had."""
        return votes(*self.answer(found.scores))

    def group_table(self, sums: GroupSums, unreadable: np.ndarray, errors: Errors) -> GroupTable:
        answered = self.answer(errors.held.scores.astype(float))[1] if errors.held else None
        return class_table(self.names, sums, answered, errors)

    def over_groups(
        self, truth: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> Values | None:
        return class_figures(truth, votes(*self.answer(scores)), groups)

    def _positive_of_two(self, sizes: np.ndarray) -> int:
        """The class that a threshold is for, or else the flaw, or else the rarer."""
        if self.threshold:
            return self.threshold.positive
        return min((1, 0), key=lambda each: (is_good_name(self.names[each]), sizes[each]))

    def positive(self, label: Any, truth: Any) -> int:
        if label is not None:
            positive = class_number(self.classes, label)
        elif self.threshold or len(self.names) == 2:
            positive = self._positive_of_two(self.counts)
        else:
            raise OptionError("Name the class that must not be missed with `positive`")
        if len(truth) and (truth == positive).all():
            raise DataError(f"The images are all {self.names[positive]!r}. Another class is needed")
        return positive

    def threshold_scores(self, held: HeldOut, positive: int) -> np.ndarray:
        return self.probabilities(held.scores.astype(float))[:, positive]

    def with_threshold(
        self, held: HeldOut, positive: int, recall: float | None, false_alarms: float | None
    ) -> Self:
        chances = self.probabilities(held.scores.astype(float))
        if recall is not None:
            if positive not in held.truth:
                raise DataError(f"No image is {self.names[positive]!r}, so there is no recall")
            value = probability_for_recall(chances, self.counts, held, positive, recall)
        else:
            others = chances[held.truth != positive, positive]
            value = probability_for_false_alarms(others, false_alarms or 0)
        return replace(self, threshold=Threshold(positive, value, recall, false_alarms))

    def with_value(self, positive: int, value: float) -> Self:
        return replace(self, threshold=Threshold.at_probability(positive, value))

    def model_rows(self, model: Values) -> list[tuple[str, str]]:
        rows = [("Classes", f"{len(self.names):,}: {some_of(self.names, MOST_LISTED)}")]
        if rule := model["threshold"]:
            answer = f"{rule['positive']} at a probability of at least {rule['probability']:.3g}"
            rows += threshold_rows(answer, model)
        shares = model["assumed_shares"]
        mix = [f"{name} {percent(share)}" for name, share in zip(self.names, shares, strict=True)]
        even = "that the classes are equally common"
        even += " (--class-weight none follows the training images)" * ("class_weight" in model)
        assumed = even if np.ptp(shares) < 1e-9 else some_of(mix, 6)
        return [*rows, ("Probabilities", f"assume {assumed}")]

    def brief_rows(self, metrics: Values) -> list[tuple[str, str]]:
        bounds, unseen = metrics.get("balanced_interval"), metrics.get("unseen_classes")
        balanced = f" ({interval_text(bounds)})" if bounds else ""
        rows = [
            ("Accuracy", f"{percent(metrics['accuracy'])} ({interval_text(metrics['interval'])})"),
            ("Balanced accuracy", percent(metrics["balanced_accuracy"]) + balanced),
            *error_rows(metrics),
        ]
        if unseen:
            listed = some_of(unseen, MOST_LISTED)
            rows.append(("Unseen classes", f"{listed} (not in the model, so always wrong)"))
        return rows

    def score_rows(self, metrics: Values) -> list[tuple[str, str]]:
        calibration = ("Calibration error", f"{metrics['calibration_error']:.3f}")
        return [*self.brief_rows(metrics), calibration, *scoring.figure_rows(metrics)]

    def weakest(self, metrics: Values) -> Table:
        return scoring.weakest_table(metrics, self.names + metrics.get("unseen_classes", []))

    def headings(
        self, found: Predictions, output: int, total: str, shown: Callable[[str], str]
    ) -> tuple[str, str]:
        chances, (answer,) = self.answer(found.scores)
        other = f" The model's answer is “{shown(self.names[answer])}”." * int(answer != output)
        verdict = f"Probability {chances[0, output]:.1%}. Score {total}{other}"
        return f"Evidence for and against “{shown(self.names[output])}”", verdict

    def score_tables(self, metrics: Values) -> list[Table]:
        names, by_class = self.names + metrics.get("unseen_classes", []), metrics.get("by_class")
        if "confusion" not in metrics:  # An estimate, which lists every class that was trained.
            return [scoring.recall_table(by_class, names, self.counts.tolist())] if by_class else []
        recalls = scoring.recall_table(
            metrics["by_class"], names, [*map(sum, metrics["confusion"])]
        )
        return [recalls, scoring.confusion_table(np.array(metrics["confusion"]), names)]
