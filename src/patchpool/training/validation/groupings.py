"""Finding groups that nobody gave: a table's column, a field of the names, or runs of files.

Images of one slide, patient or day are alike, so folds drawn at random say nothing of other ones.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from patchpool.datasets.copies import joined
from patchpool.datasets.labels import extract
from patchpool.datasets.subjects import subjects_of
from patchpool.images import Images
from patchpool.training.selection.blocks import Weighing
from patchpool.training.selection.selector import Selection
from patchpool.training.splits import FOLDS, Split
from patchpool.training.validation.scores import Scores, refit

_MOST_FIELDS = 12
_ENOUGH_SCORED = 3000
_TELLING = 0.75  # The share of the classes' entropy that a field must explain.
_NEARLY_WORST = 0.75  # Of the greatest harm.
_BY_CHANCE = (0.01, 0.1)  # An amount and a share of the error. More calls for a closer look.


@dataclass(frozen=True)
class Grouping:
    """The groups that a `pattern` finds in the names, or in a table's `column`, or else runs."""

    pattern: str | None = None
    column: str | None = None

    def record(self) -> dict[str, str]:
        """Give any option that would ask for these groups."""
        options = {"group_from": self.pattern, "group_column": self.column}
        return {name: value for name, value in options.items() if value is not None}

    def cut(self, split: Split, images: Images, runs: int) -> tuple[Split, list[np.ndarray]]:
        """Make these groups the units of a split, and deal them into folds."""
        if self.column is not None:
            groups = subjects_of(images)[self.column]
        elif self.pattern is not None:
            groups = _values(self.pattern, images.names)
        else:
            return split, split.folds(runs=runs * FOLDS)
        split = replace(split, units=joined(split.units, groups))
        return split, split.folds()

    def scores(self, selection: Selection) -> Scores:
        """Hold out these groups in turn. In a large set, the first few folds are enough."""
        data = selection.data
        split, folds = self.cut(data.split, data.images.source, data.targets.runs_in_a_fold)
        enough = np.searchsorted(np.cumsum([fold.sum() for fold in folds]), _ENOUGH_SCORED) + 1
        return refit(replace(selection, data=replace(data, split=split)), folds[:enough])


def _values(pattern: str, names: list[str]) -> np.ndarray:
    return np.array(extract(pattern, names, "`group_from`", required=False))


def _patterns(path: str) -> Iterator[str]:
    """Spell each field of a path as `group_from` takes it, the most readable first."""
    name = path.rpartition("/")[2]
    for word, separator in re.findall(r"([A-Za-z]+)([\W_]?)\d", name)[:_MOST_FIELDS]:
        yield word + (separator if separator in "-_ " else re.escape(separator)) + r"(\d+)"
    for skipped in range(min(len(re.findall(r"[^\W_]+", name)), _MOST_FIELDS)):
        yield rf"^(?:[^\W_]+[\W_]+){{{skipped}}}([^\W_]+)" if skipped else r"^([^\W_]+)"
        yield rf"([^\W_]+)(?:[\W_]+[^\W_]+){{{skipped + 1}}}$"
    yield r"^(.+)[\W_][^\W_]+\.\w+$"  # All but a last counter.
    for depth in range(1, min(path.count("/"), _MOST_FIELDS) + 1):
        yield "([^/]+)" + "/[^/]+" * depth + "$"


def _entropy(*columns: np.ndarray) -> float:
    shares = np.unique(columns, axis=1, return_counts=True)[1] / len(columns[0])
    return float(-shares @ np.log(shares))


def _follows_the_class(values: np.ndarray, classes: np.ndarray) -> bool:
    """Whether a field nearly tells the class, and one value covers half of a typical class.

    Patients tell their diagnoses too, but there are many of them in each.
    """
    told = _entropy(classes) + _entropy(values) - _entropy(classes, values)
    commonest = sum(np.bincount(values[classes == each]).max() for each in np.unique(classes))
    return told > _TELLING * _entropy(classes) + 1e-9 and commonest > len(classes) / 2


def _fields(names: list[str], classes: np.ndarray) -> Iterator[str]:
    """Offer each field that every name has, that images share, and that is not the class's."""
    tried = set()
    for pattern in _patterns(names[0]):
        values, firsts, own = np.unique(_values(pattern, names), True, True)
        shared = values[0] and 1 < len(values) <= len(names) / 2
        if shared and not _follows_the_class(own, classes) and firsts[own].tobytes() not in tried:
            tried.add(firsts[own].tobytes())
            yield pattern


def _columns(images: Images, classes: np.ndarray) -> Iterator[str]:
    """Offer each of a table's columns such as `patient_id`, unless it only names the class."""
    for title, values in subjects_of(images).items():
        if not _follows_the_class(np.unique(values, return_inverse=True)[1], classes):
            yield title


def suspect_groupings(weighing: Weighing) -> list[Grouping]:
    """List the column and the field that it hurts a trial most to hold out, and then runs.

    The comparison is with folds of the same sizes and classes, since fewer images hurt as well.
    A field and runs are listed only if they may hurt. A column always is, since its title speaks
    for it, and the trial's sample may have too few images of one subject to show any harm.
    """
    trial, source = weighing.trial, weighing.trial.data.images.source
    names = (images := source.take(trial.rows)).names

    def usable_folds(grouping: Grouping) -> list[np.ndarray]:
        folds = grouping.cut(trial.split, images, trial.targets.runs_in_a_fold)[1]
        return folds if sum(map(np.count_nonzero, folds)) >= len(names) / 2 else []

    def harm(grouping: Grouping) -> float:
        if not (folds := usable_folds(grouping)):
            return 0
        held, mixed = (
            trial.verdict(weighing.gram, weighing.ridge, each)
            for each in (folds, trial.split.shuffled(folds))
        )
        # The model may yet find what the trial did not, so a trial at chance clears nothing.
        return trial.excess(held, mixed, _BY_CHANCE) if trial.shows_signal(mixed) else 1

    titles = [] if trial.data.grouped else _columns(images, trial.split.strata)
    columns = filter(usable_folds, (Grouping(column=title) for title in titles))
    worst_column = sorted(columns, key=harm, reverse=True)[:1]
    fields = [] if trial.data.grouped else _fields(names, trial.split.strata)
    harms = {pattern: harm(Grouping(pattern)) for pattern in fields}
    # Several patterns may spell nearly the same groups, and the first is the most readable.
    harmful = (each for each in harms if harms[each] > _NEARLY_WORST * max(harms.values()))
    # The pattern is offered to the user, so it must also fit the names that the trial lacks.
    fitting = (Grouping(each) for each in harmful if all(_values(each, source.names)))
    return [*worst_column, *islice(fitting, 1), *filter(harm, [Grouping()])]
