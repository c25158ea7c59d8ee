"""The tagger's task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from patchpool import progress
from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError, OptionError
from patchpool.messages import counted, percent, some_of
from patchpool.progress import Caution
from patchpool.stats.calibration import sigmoid
from patchpool.stats.groups import GroupSums
from patchpool.stats.intervals import accuracy_of
from patchpool.stats.thresholds import (
    EVEN_ODDS,
    HeldOut,
    Threshold,
    probability_for_false_alarms,
    probability_for_recall,
)
from patchpool.stored import require
from patchpool.tasks.groups import Errors, GroupTable
from patchpool.tasks.labels import class_name, class_number
from patchpool.tasks.tags import metrics as scoring
from patchpool.tasks.tags.groups import tag_figures, tag_shares
from patchpool.tasks.tags.truth import NO_TAG, TagList, matched, tags_of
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
    threshold_rows,
)

_COLUMNS = ["tags", "unfamiliar", "error"]
_LEAST_CHANCE = 1e-15


@dataclass(frozen=True, eq=False)
class Tagging(Task):
    """One score for each tag. Its probability is the sigmoid of that score / `temperature`.

    A tag is answered from its own entry in `thresholds`, of which the last is the latest. Failing
    that, it is from its probability in `defaults`, or from even odds if there are none. Truths and
    decisions are (images, tags), of 1 and 0. A truth may be UNKNOWN.
    """

    kind, noun = "tagger", "a model of tags"
    takes = frozenset(
        {"tags", "threshold", "positive", "class", "sort", "colour", "probability_band"}
    )
    refusals: ClassVar[dict[str, str]] = Task.refusals | {
        "adapt": "A model of tags cannot be adapted. Tag some of the new images, and train again",
        "partial_fit": "A model of tags cannot go on learning. Call fit on all the images",
        "min_confidence": "`min_confidence` does not apply to tags. Give a tag a threshold instead",
    }
    reading: ClassVar[Values] = {"tags": True}
    headline = ("average_precision", "auroc")
    blank: ClassVar[Values] = {"tags": None}
    estimate_type, group_measure, class_noun = scoring.Estimate, "Exact matches", "tag"
    classes: np.ndarray
    temperature: float = 1.0
    thresholds: tuple[Threshold, ...] = ()
    defaults: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        latest = self.thresholds[-1] if self.thresholds else None
        vars(self).update(names=[class_name(each) for each in self.classes], threshold=latest)

    @property
    def limits(self) -> np.ndarray:
        """The probability from which each tag is answered."""
        limits = np.full(len(self.names), self.defaults or EVEN_ODDS)
        for rule in self.thresholds:
            limits[rule.positive] = rule.value
        return limits

    @property
    def answers(self) -> list[Any]:
        return [*self.names, NO_TAG]

    def record(self) -> Values:
        return {
            "classes": self.classes.tolist(),
            "temperature": self.temperature,
            "thresholds": [rule.record("probability") for rule in self.thresholds],
            "default_thresholds": list(self.defaults),
        }

    @classmethod
    def load(cls, record: Values, outputs: int) -> Self:
        classes = np.array(record["classes"])
        require(classes.shape == np.unique(classes).shape == (outputs,), "tags")
        require(0 < record["temperature"] < np.inf, "temperature")
        rules = tuple(Threshold.load(each, "probability") for each in record["thresholds"])
        require(all(0 <= r.positive < outputs and 0 <= r.value <= 1 for r in rules), "threshold")
        defaults = tuple(map(float, record.get("default_thresholds", ())))
        require(len(defaults) in (0, outputs) and all(0 < p < 1 for p in defaults), "threshold")
        return cls(classes, float(record["temperature"]), rules, defaults)

    def check_estimate(self, metrics: Values) -> None:
        super().check_estimate(metrics)
        require(metrics["by_tag"].keys() == set(self.names), "estimate")

    def knows(self, truth: np.ndarray) -> np.ndarray:
        require(truth.shape[1:] == self.classes.shape, "held-out scores")
        return np.isin(truth, (UNKNOWN, 0, 1)).min(axis=1)

    def describe(self) -> Values:
        limits = zip(self.names, self.limits.tolist(), strict=True)
        each = {
            name: {"probability": p, "recall": None, "false_alarms": None} for name, p in limits
        }
        for rule in self.thresholds:
            each[self.names[rule.positive]] |= {
                "recall": rule.recall,
                "false_alarms": rule.false_alarms,
            }
        return {"classes": self.names, "temperature": self.temperature, "threshold": each}

    def parameters(self) -> Values:
        if not ((rule := self.threshold) and rule.recall):
            return {}
        return {"positive": self.classes[rule.positive].item(), "recall": rule.recall}

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Give each tag's own probability, from scores (images, tags)."""
        return sigmoid(scores / self.temperature)

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Their logarithms, which are finite even where they round to 0."""
        return -np.logaddexp(0, -scores / self.temperature)

    def margins(self, scores: np.ndarray) -> np.ndarray:
        """Give scores as scikit-learn's `decision_function` does: above 0 for an answered tag."""
        limits = self.limits.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
        return scores - self.temperature * np.log(limits / (1 - limits))

    def right(self, truth: np.ndarray, decisions: np.ndarray) -> np.ndarray:
        """Give 1 for each image whose known tags are all right, 0 if not, and NaN if none is."""
        return np.where((truth == UNKNOWN).all(1), np.nan, scoring.wholly_right(truth, decisions))

    def answer(
        self, scores: np.ndarray, min_confidence: float = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        self.allow(min_confidence=min_confidence)
        probabilities = self.probabilities(scores)
        return probabilities, (probabilities >= self.limits).astype(np.intp)

    def explained(self, scores: np.ndarray) -> np.ndarray:
        """The likeliest of the tags that are answered or, with none, of all."""
        probabilities, decisions = self.answer(scores)
        return (probabilities + decisions).argmax(axis=1)

    def row(self, found: Predictions, at: int) -> Values:
        assert found.probabilities is not None and found.decisions is not None
        return {
            "tags": [self.names[tag] for tag in np.flatnonzero(found.decisions[at])],
            **found.marks(at),
            "probabilities": dict(zip(self.names, found.probabilities[at].tolist(), strict=True)),
        }

    def answers_in(self, row: Values) -> list[str]:
        return row["tags"] or [NO_TAG]

    def line(self, row: Values) -> str:
        tags = [f"{name} ({row['probabilities'][name]:.1%})" for name in row["tags"]]
        return ", ".join(tags) or NO_TAG

    def cells(self, row: Values) -> Values:
        chances = {f"p_{name}": row.get("probabilities", {}).get(name) for name in self.names}
        listed = str(TagList(row["tags"])) if row["tags"] else None
        return {name: row.get(name) for name in _COLUMNS} | {"tags": listed} | chances

    def tile_values(self, found: Predictions) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        chances, decisions = self.answer(found.scores)
        shown = np.where(decisions.any(axis=1), self.explained(found.scores), len(self.names))
        columns = zip(self.names, chances.T.astype(np.float32), strict=True)
        return shown, {f"p_{name}": own for name, own in columns}

    def tile_tags(self, values: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, (values >= self.limits).T, strict=True))

    @classmethod
    def check_test(cls, labels: np.ndarray, test: np.ndarray, good: Sequence[Any]) -> None:
        for text in matched(tags_of(TagMatrix.of(labels)), test).warnings:
            progress.note(text)

    def truth(self, labels: np.ndarray, good: Sequence[Any] = ()) -> Truth:
        return matched(self.classes, labels)

    def metrics(
        self, truth: np.ndarray, scores: np.ndarray, units: np.ndarray, whole: bool = False
    ) -> Values:
        return scoring.tag_metrics(truth, self.answer(scores)[1], scores, units, self.names)

    def summary(self, truth: np.ndarray, scores: np.ndarray) -> tuple[float, Values]:
        """As in `metrics`, an image with no known tag is not counted. A group of such is last."""
        right = self.right(truth, self.answer(scores)[1])
        rate, figures = accuracy_of(right[~np.isnan(right)] == 1)
        return np.inf if rate is None else rate, figures

    def cautions(self, metrics: Values) -> list[Caution]:
        by_tag, found = metrics["by_tag"], []
        for name in (self.names[rule.positive] for rule in self.thresholds):
            found += flags_most(by_tag[name], name)
        known = {name: own for name, own in by_tag.items() if own["images"]}
        if untested := [name for name, own in known.items() if own["auroc"] is None]:
            text = (
                f"The means leave out {some_of(untested)}: a tag is scored only if some of these "
                "images have it and some lack it."
            )
            found.append(Caution(text, "guessing"))
        scored = {name: own["auroc_interval"] for name, own in known.items()}
        if guessed := [name for name, bounds in scored.items() if bounds and bounds[0] <= 0.5]:
            text = (
                f"The model finds {some_of(guessed)} no better than by chance, as far as these "
                "images can show. Check those labels, and add images that have those tags."
            )
            found.append(Caution(text, "guessing"))
        return found

    def shortfall(self, metrics: Values, expected: Values) -> list[Caution]:
        """Compare AUROCs, which do not fall just because a tag is rarer here."""
        found, hoped = metrics["auroc_interval"], expected["auroc_interval"]
        if not (found and hoped) or found[1] >= hoped[0]:
            return []
        how = f"The mean AUROC, {percent(metrics['auroc'])}, is clearly below"
        return falls_short(how, percent(expected["auroc"]))

    def group_values(self, found: Predictions) -> np.ndarray:
        return self.answer(found.scores)[1]

    def group_table(self, sums: GroupSums, unreadable: np.ndarray, errors: Errors) -> GroupTable:
        answered = self.answer(errors.held.scores.astype(float))[1] if errors.held else None
        return tag_shares(self.names, sums, answered, errors)

    def over_groups(
        self, truth: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> Values | None:
        return tag_figures(truth, *self.answer(scores), groups)

    def own_target(self, label: Any = None) -> tuple[float | None, float | None]:
        own = [rule for rule in self.thresholds if rule.positive == self.positive(label, ())]
        return (own[0].recall, own[0].false_alarms) if own else (None, None)

    def sides_of(self, truth: np.ndarray, positive: int) -> tuple[np.ndarray, np.ndarray]:
        return truth[:, positive] == 1, truth[:, positive] == 0

    def positive(self, label: Any, truth: Any) -> int:
        if label is not None:
            positive = class_number(self.classes, label, self.class_noun)
        elif len(self.thresholds) == 1 or len(self.names) == 1:
            positive = self.threshold.positive if self.threshold else 0
        else:
            raise OptionError(f"Name one tag with `positive`: {some_of(self.names, MOST_LISTED)}")
        if len(truth) and not self.sides_of(truth, positive)[1].any():
            raise DataError(f"A threshold needs some images that lack {self.names[positive]!r}")
        return positive

    def threshold_scores(self, held: HeldOut, positive: int) -> np.ndarray:
        return self.probabilities(held.scores[:, positive].astype(float))

    def with_threshold(
        self, held: HeldOut, positive: int, recall: float | None, false_alarms: float | None
    ) -> Self:
        chances, (has, lacks) = (
            self.threshold_scores(held, positive),
            self.sides_of(held.truth, positive),
        )
        if recall is None:
            value = probability_for_false_alarms(chances[lacks], false_alarms or 0)
        elif has.any():  # As for two classes, whose probabilities assume this very mix.
            pairs, known = np.c_[1 - chances, chances], has | lacks
            two = HeldOut.of(pairs[known], has[known], held.units[known])
            counts = np.bincount(two.truth, minlength=2)
            value = probability_for_recall(pairs[known], counts, two, 1, recall)
        else:
            raise DataError(f"No image has the tag {self.names[positive]!r}, so there is no recall")
        return self._with(Threshold(positive, value, recall, false_alarms))

    def with_value(self, positive: int, value: float) -> Self:
        return self._with(Threshold.at_probability(positive, value))

    def _with(self, rule: Threshold) -> Self:
        others = (each for each in self.thresholds if each.positive != rule.positive)
        return replace(self, thresholds=(*others, rule))

    @classmethod
    def label_summary(cls, labels: np.ndarray) -> str:
        names, counts = tags_of(TagMatrix.of(labels)), (labels == 1).sum(axis=0)
        each = [f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)]
        return f" with {counted(len(names), 'tag')}: {some_of(each, MOST_LISTED)}"

    def model_rows(self, model: Values) -> list[tuple[str, str]]:
        rows = [("Tags", f"{len(self.names):,}: {some_of(self.names, MOST_LISTED)}")]
        for rule in self.thresholds:
            name = self.names[rule.positive]
            # The record says how far a target is confirmed only for the latest threshold.
            own = (model if rule is self.threshold else {}) | {"threshold": vars(rule)}
            worded = threshold_rows(f"a probability of at least {rule.value:.3g}", own)
            rows += [(f"{title} for {name}", text) for title, text in worded]
        return rows

    def error_rows(self, metrics: Values) -> list[tuple[str, str]]:
        names = [self.names[rule.positive] for rule in self.thresholds if metrics]
        return [
            (f"{title} of {name}", text)
            for name in names
            for title, text in error_rows(metrics["by_tag"][name])
        ]

    def score_rows(self, metrics: Values) -> list[tuple[str, str]]:
        right = metrics["exact_match"]
        figures = (
            ("Mean average precision", metrics["average_precision"], metrics["interval"]),
            ("Mean AUROC", metrics["auroc"], metrics["auroc_interval"]),
            ("Every tag right", right["rate"], right["interval"]),
        )
        return [
            (title, "undefined" if rate is None else f"{percent(rate)} ({interval_text(bounds)})")
            for title, rate, bounds in figures
        ] + self.error_rows(metrics)

    def headings(
        self, found: Predictions, output: int, total: str, shown: Callable[[str], str]
    ) -> tuple[str, str]:
        (chances,), (answered,) = self.answer(found.scores)
        verdict = f"Probability {chances[output]:.1%}, so {'not ' * (not answered[output])}tagged."
        return f"Evidence for and against “{shown(self.names[output])}”", f"{verdict} Score {total}"

    def weakest(self, metrics: Values) -> Table:
        return scoring.weakest_table(metrics["by_tag"])

    def score_tables(self, metrics: Values) -> list[Table]:
        return [scoring.tag_table(metrics["by_tag"])]
