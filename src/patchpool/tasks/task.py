"""What every task provides, and the one type of prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np
from PIL import Image

from patchpool.errors import OptionError
from patchpool.images.objects import COLUMNS
from patchpool.images.placement import Placement
from patchpool.messages import counted, percent, some_of
from patchpool.progress import Caution
from patchpool.stats.groups import GroupSums
from patchpool.stats.thresholds import HeldOut, Threshold
from patchpool.stored import require
from patchpool.tasks.groups import Errors, GroupTable, OverGroups

UNKNOWN = -1
MOST_LISTED = 20  # Classes, in the terminal.
_MOST_WEAK = 3
Values = dict[str, Any]  # Plain values, fit for JSON.


@dataclass(frozen=True, eq=False)
class Predictions:
    """Answers for a run of images. Rows listed in `failures` mean nothing.

    A task may have no `probabilities` or no `decisions`. A decision is a class number, or UNKNOWN,
    or else a row of 0 and 1 for the tags.
    `novelty` above 1 marks an image that is unlike the training images. A dense model's `maps`
    (images, rows, columns) lie in the images as the `placements` say. Others have no cells.
    Only the task reads the `details`, of which each image has a row or an object.
    It keeps in `worked_out` what several outputs would otherwise each derive from them.
    """

    scores: np.ndarray
    probabilities: np.ndarray | None
    decisions: np.ndarray | None
    novelty: np.ndarray
    failures: dict[int, str]
    maps: np.ndarray
    placements: list[Placement]
    details: np.ndarray
    worked_out: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def unfamiliar(self) -> np.ndarray:
        """Which images are unlike the training images."""
        return self.novelty > 1

    def marks(self, at: int) -> Values:
        """Say how unlike the training images one image is."""
        return {"unfamiliar": bool(self.novelty[at] > 1), "novelty": float(self.novelty[at])}


class Truth(NamedTuple):
    """Labels as a task compares them: `values`, and `strata` that number the `names`."""

    values: np.ndarray
    strata: np.ndarray
    names: list[str]
    warnings: Sequence[str] = ()

    def take(self, rows: np.ndarray) -> "Truth":
        """Select images."""
        return self._replace(values=self.values[rows], strata=self.strata[rows])


class Table(NamedTuple):
    """Rows of text under a title, with each column to the left ("<") or the right (">")."""

    title: str
    rows: Sequence[Sequence[str]]
    alignment: str = "<<"


class Task(ABC):
    """One meaning of a model's scores. Kinds are frozen dataclasses.

    Attributes
    ----------
    kind, noun
        Its name in files, JSON and the report's template; and in a sentence.
    takes
        Of the options that only some tasks have, those that it does. `refusals` word some others.
    reading
        Options of `read_dataset` for its labels.
    headline
        The metrics that `train --json` repeats at its top level.
    blank
        The row of an image that cannot be used.
    estimate_type
        What a stored estimate must hold.
    threshold_title, sides
        What a threshold is a value of, and the images below and above it.
    class_noun
        What it calls one of its `classes`.
    reviewable
        Whether `review` can judge its kind of label.
    classes, names
        The labels that it decides among, if any; and each class or output as text.
    """

    kind: ClassVar[str]
    noun: ClassVar[str]
    takes: ClassVar[frozenset[str]]
    refusals: ClassVar[dict[str, str]] = {
        "masks": "`masks` needs a segmenter or a detector. For this model, use patchpool explain",
        "objects": "`objects` needs a segmenter or a detector",
        "min_area": "`min_area` is for a segmenter. A detector takes it in training",
        "pixel_size": "`pixel_size` is for a segmenter. A detector takes it in training",
        "good": "`good` applies only to an anomaly detector",
    }
    reading: ClassVar[Values] = {}
    headline: ClassVar[tuple[str, ...]]
    blank: ClassVar[Values]
    estimate_type: ClassVar[type]
    object_columns: ClassVar[tuple[str, ...]] = COLUMNS
    threshold_title: ClassVar[str] = "Probability"
    group_measure: ClassVar[str] = "Accuracy"
    class_noun: ClassVar[str] = "class"
    sides: ClassVar[tuple[str, str]] = ("other", "positive")
    reviewable: ClassVar[bool] = True
    classes: np.ndarray
    names: list[str]
    threshold: Threshold | None

    def allow(self, **options: Any) -> None:
        """Refuse any of these options that is set, and that this task does not take."""
        for name in (name for name, given in options.items() if given and name not in self.takes):
            raise OptionError(self.refusals.get(name, f"`{name}` does not apply to {self.noun}"))

    @property
    def answers(self) -> list[Any]:
        """The labels that an image is sorted under, and that a tile is drawn as."""
        return self.classes.tolist()

    # The file.

    @abstractmethod
    def record(self) -> Values:
        """Give its part of the file's record."""

    @classmethod
    @abstractmethod
    def load(cls, record: Values, outputs: int) -> Self:
        """Undo `record`, or raise ValueError."""

    def check_estimate(self, metrics: Values) -> None:
        """Raise unless a stored estimate can be printed."""
        try:
            msgspec.convert(metrics, self.estimate_type)
            msgspec.convert(metrics.get("over_groups"), OverGroups | None)
        except msgspec.ValidationError as error:
            raise ValueError(f"its estimate cannot be right: {error}") from error

    def knows(self, truth: np.ndarray) -> np.ndarray:
        """Mark the images whose truth is among its classes, or raise if it has the wrong shape."""
        require(truth.ndim == 1, "held-out scores")
        return np.isin(truth, range(len(self.classes)))

    @abstractmethod
    def describe(self) -> Values:
        """Give its part of what `inspect --json` prints."""

    @abstractmethod
    def parameters(self) -> Values:
        """Give the estimator's parameters that it shows."""

    # Prediction.

    def reviewed(self, measured: np.ndarray, map_shape: tuple[int, int]) -> np.ndarray:
        """Apply any rules of its own to the rows of `Model.measure`."""
        return measured

    @abstractmethod
    def answer(self, scores: np.ndarray, min_confidence: float = 0) -> tuple[Any, Any]:
        """Give the probabilities and the decisions for scores (images, outputs)."""

    def explained(self, scores: np.ndarray) -> np.ndarray:
        """Choose the output that each image's heat map is of: its answer, or else the first."""
        decisions = self.answer(scores)[1]
        return np.zeros(len(scores), int) if decisions is None else decisions

    @abstractmethod
    def row(self, found: Predictions, at: int) -> Values:
        """Give what `predict --json` prints of one image, but for its path."""

    def answers_in(self, row: Values) -> list[str]:
        """Name those of its `answers` that a row gives."""
        return [row["label"]] if row.get("label") else []

    def mask_picture(self, found: Predictions, at: int) -> Image.Image:
        """Draw one image's mask as it is saved, if it takes `masks`."""
        raise NotImplementedError

    def object_rows(self, found: Predictions, at: int) -> list[tuple[Any, ...]]:
        """Give the `object_columns` of each of an image's objects, if it takes `objects`."""
        raise NotImplementedError

    def with_measuring(self, **given: Any) -> Self:
        """Change how objects are measured, by options that it takes."""
        return self

    @abstractmethod
    def line(self, row: Values) -> str:
        """Word a row for a person."""

    @abstractmethod
    def cells(self, row: Values) -> Values:
        """Give a row's cells by the names of the CSV's columns, but for its path."""

    def tile_values(self, found: Predictions) -> tuple[np.ndarray | int, dict[str, np.ndarray]]:
        """Give each tile's class number in a scan by tiles, and its values by columns' names."""
        raise NotImplementedError

    def tile_tags(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Mark the tiles that have each tag, if it has tags, from values (tiles, columns)."""
        return {}

    # Evaluation.

    @classmethod
    @abstractmethod
    def check_test(cls, labels: np.ndarray, test: np.ndarray, good: Sequence[Any]) -> None:
        """Say now what is wrong with a test set's labels, before training on `labels`."""

    @abstractmethod
    def truth(self, labels: np.ndarray, good: Sequence[Any] = ()) -> Truth:
        """Check labels, and match them to its own."""

    @abstractmethod
    def metrics(
        self, truth: np.ndarray, scores: np.ndarray, units: np.ndarray, whole: bool = False
    ) -> Values:
        """Score images, of which those that share a value in `units` are not independent.

        If they stand for the `whole` task, a class that they lack counts as missed.
        """

    def figures(self, truth: Truth, scores: np.ndarray, units: np.ndarray) -> Values:
        """Give the further figures that `evaluate` prints."""
        return {}

    @abstractmethod
    def summary(self, truth: np.ndarray, scores: np.ndarray) -> tuple[float, Values]:
        """Give one group's figures, after a key by which the worst group sorts first."""

    @abstractmethod
    def cautions(self, metrics: Values) -> list[Caution]:
        """Say where figures look better than they are."""

    @abstractmethod
    def shortfall(self, metrics: Values, expected: Values) -> list[Caution]:
        """Say if new images did clearly worse than training expected."""

    # Groups of images, such as a patient's.

    @abstractmethod
    def group_values(self, found: Predictions) -> np.ndarray:
        """Give what is summed over each group: (images, values)."""

    @abstractmethod
    def group_table(self, sums: GroupSums, unreadable: np.ndarray, errors: Errors) -> GroupTable:
        """Give the columns of `--by-group`, from those sums, which lack the `unreadable` images."""

    def over_groups(
        self, truth: np.ndarray, scores: np.ndarray, groups: np.ndarray
    ) -> Values | None:
        """Score its call for each of the numbered groups, if it makes one and they have labels."""
        return None

    # Thresholds, for a task that takes `threshold`.

    def estimate(self, held: HeldOut, whole: bool) -> Values:
        """Give the metrics of kept scores."""
        return self.metrics(held.truth, held.scores.astype(float), held.units, whole)

    def own_target(self, label: Any = None) -> tuple[float | None, float | None]:
        """Give the recall or the false alarms that a new threshold is for, unless it is told."""
        rule = self.threshold
        return (rule.recall, rule.false_alarms) if rule else (None, None)

    def for_thresholds(self) -> Self:
        """Give the task without any rule by which the present threshold changes a score."""
        return self

    def positive(self, label: Any, truth: Any) -> int:
        """Find the class that a threshold is for, given some images' classes."""
        raise NotImplementedError

    def sides_of(self, truth: np.ndarray, positive: int) -> tuple[np.ndarray, np.ndarray]:
        """Mark the images that have a class, and those that do not, by truths or by decisions."""
        return truth == positive, truth != positive

    def threshold_scores(self, held: HeldOut, positive: int) -> np.ndarray:
        """Give the values that a threshold is compared with. Infinity is above every one."""
        raise NotImplementedError

    def with_threshold(
        self, held: HeldOut, positive: int, recall: float | None, false_alarms: float | None
    ) -> Self:
        """Choose a threshold for one of the two targets."""
        raise NotImplementedError

    def with_value(self, positive: int, value: float) -> Self:
        """Set a threshold by hand."""
        raise NotImplementedError

    # Wording.

    @classmethod
    def label_summary(cls, labels: np.ndarray) -> str:
        """Count a data set's classes, to follow the count of its images."""
        names, counts = np.unique(labels, return_counts=True)
        each = [f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)]
        classes = "1 class" if len(names) == 1 else f"{len(names):,} classes"
        if len(names) > MOST_LISTED:
            classes += f" of {counts.min():,} to {counts.max():,} images"
        return f" in {classes}: {some_of(each, MOST_LISTED)}"

    @abstractmethod
    def model_rows(self, model: Values) -> list[tuple[str, str]]:
        """Word what `describe` says of it."""

    @abstractmethod
    def score_rows(self, metrics: Values) -> list[tuple[str, str]]:
        """Word its metrics, the one that matters most first."""

    def brief_rows(self, metrics: Values) -> list[tuple[str, str]]:
        """Word only the metrics that a user acts on."""
        return self.score_rows(metrics)

    def weakest(self, metrics: Values) -> Table:
        """Word the few classes that it does worst on, under a title with no colon."""
        return Table("", [])

    def error_rows(self, metrics: Values) -> list[tuple[str, str]]:
        """Word the misses and false alarms of any thresholds."""
        return error_rows(metrics)

    def size_row(self, size: str, bands: str) -> tuple[str, str]:
        """Word the images that it takes."""
        return "Size", f"{size}, {bands}"

    def held_out_text(self, expected: Values) -> str:
        """Word what an estimate was made on."""
        if expected.get("folds", 1) > 1:
            return f"cross-validating {counted(expected['images'], 'image')}"
        return counted(expected["images"], "held-out image")

    def symmetry_row(self, symmetry: str) -> tuple[str, str]:
        """Word the changes of an image that it takes no notice of."""
        return "Symmetry", symmetry

    def group_text(self, figures: Values) -> str:
        """Word a `summary`, which is of the `group_measure`."""
        return percent(figures["accuracy"])

    def headings(
        self, found: Predictions, output: int, total: str, shown: Callable[[str], str]
    ) -> tuple[str, str]:
        """Title one image's heat map of one output, whose sum is `total`. Names are `shown`."""
        which = "" if len(self.names) == 1 else f" of output {output}"
        return f"What raises and lowers the prediction{which}", f"Prediction {total}"

    def score_tables(self, metrics: Values) -> list[Table]:
        """Word any figures by class."""
        return []


def interval_text(bounds: Sequence[float]) -> str:
    """Word the interval of a rate."""
    return f"95% interval {percent(bounds[0])} to {percent(bounds[1])}"


def error_rows(metrics: Values) -> list[tuple[str, str]]:
    """Word any misses and false alarms."""
    rows = []
    for title, name in (("Misses", "misses"), ("False alarms", "false_alarms")):
        if (errors := metrics.get(name)) and errors["of"]:
            rate = f"{percent(errors['rate'])} ({interval_text(errors['interval'])})"
            rows.append((title, f"{errors['count']:,} of {errors['of']:,}, {rate}"))
    return rows


def threshold_rows(answer: str, model: Values) -> list[tuple[str, str]]:
    """Word a threshold, given what it answers, and how far its target is confirmed."""
    recall, alarms = model["threshold"]["recall"], model["threshold"]["false_alarms"]
    if recall is None and alarms is None:
        return [("Threshold", f"{answer}, set by hand")]
    text = f"{answer}, for {target_text(recall, alarms)}"
    if not (confirmed := model.get("expected") and model.get("confirmed")):
        shown = model.get("recall_shown", True)
        return [("Threshold", text + " (too few images to confirm it)" * (not shown))]
    known = f"false alarms of at most {percent(confirmed['false_alarms'])}"
    if more := confirmed["more_images"]:
        known += f"; {counted(more, 'more image')} that pass would confirm {100 * alarms:g}%"
    return [("Threshold", text), ("Confirmed", known)]


def target_text(recall: float | None, false_alarms: float | None) -> str:
    """Word what a threshold is chosen for."""
    if false_alarms is None:
        return f"a recall of {recall:g}"
    return f"false alarms of {100 * false_alarms:g}%"


def recall_row(name: str, own: Values) -> tuple[str, str, str]:
    """Word the proportion of one class that was caught."""
    caught = f"caught {own['count']:,} of {own['of']:,}" if own["of"] else "none held out"
    return name, percent(own["rate"]), caught


def lowest(rates: Mapping[str, float | None]) -> list[str]:
    """Name the few with the lowest rates, the worst first. A perfect rate is no weakness."""
    short = {name: rate for name, rate in rates.items() if rate is not None and rate < 1}
    return sorted(short, key=short.__getitem__)[:_MOST_WEAK]


def flags_most(metrics: Values, name: str) -> list[Caution]:
    """Say if a threshold for the class of this `name` takes in most other images."""
    if ((alarms := metrics["false_alarms"]["rate"]) or 0) <= 0.5:
        return []
    text = (
        f"The threshold flags most images: it answers {name!r} for {percent(alarms)} of "
        f"the other images. Ask for a lower `recall`, or add images of {name!r}."
    )
    return [Caution(text, "threshold")]


def only_guesses(how: str) -> list[Caution]:
    """Say that a model does no better than always answering one thing."""
    advice = "Check the labels, then add images, or try a larger `size` if the differences are tiny"
    return [Caution(f"The model does no better than always answering {how}. {advice}.", "guessing")]


def falls_short(how: str, hoped: str) -> list[Caution]:
    """Say that a score is clearly worse than the estimate."""
    text = (
        f"{how} the estimate from training, {hoped}. These images differ from the training "
        "images, as another day's, slide's or camera's would. Give groups when you train, and add "
        "such images."
    )
    return [Caution(text, "shortfall")]
