"""Tags as training and scoring compare them: 1, 0 or UNKNOWN, for each image and each tag."""

from collections import Counter
from typing import Any

import numpy as np

from patchpool.datasets.tag_matrix import TagMatrix
from patchpool.errors import DataError
from patchpool.messages import some_of
from patchpool.tasks.labels import class_name
from patchpool.tasks.task import UNKNOWN, Truth

NO_TAG = "no tag"


class TagList(tuple[Any, ...]):
    """One image's tags, which print as a person would list them."""

    def __str__(self) -> str:
        return "; ".join(map(str, self)) or NO_TAG


def tag_lists(classes: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Give each image's `TagList`."""
    return np.fromiter((TagList(classes[own == 1].tolist()) for own in marks), object, len(marks))


def tags_of(labels: TagMatrix) -> np.ndarray:
    """Give the tags' names, or their numbers if they have none."""
    if labels.columns is None:
        return np.arange(labels.shape[1])
    names = list(map(class_name, labels.columns))
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise DataError(f"There are several columns for the tag {name!r}")
    are_numbers = all(isinstance(each, int | np.integer) for each in labels.columns)
    return np.array(labels.columns if are_numbers else names)


def marks_of(labels: np.ndarray) -> np.ndarray:
    """Turn a matrix with NaN into one with UNKNOWN."""
    return np.nan_to_num(np.asarray(labels), nan=UNKNOWN).astype(np.int8)


def rarest_tags(marks: np.ndarray) -> np.ndarray:
    """Give each image's rarest tag or, if it has none, the number after the last."""
    order = np.r_[np.argsort((marks == 1).sum(axis=0), kind="stable"), marks.shape[1]]
    return order[np.c_[marks == 1, np.ones(len(marks), bool)][:, order].argmax(axis=1)]


def matched(classes: np.ndarray, labels: Any) -> Truth:
    """Line labels up with a model's tags: by name if they have names, and otherwise by place."""
    given, names = TagMatrix.of(labels), list(map(class_name, classes))
    own, warnings = list(map(class_name, tags_of(given))), []
    places = TagMatrix.of(given, own).places(names)
    if given.columns is not None and max(places) >= 0:
        given = TagMatrix.of(given, own).under(names)
        if unseen := [name for at, name in enumerate(own) if at not in places]:
            warnings.append(f"Not scored, since the model lacks them: the tags {some_of(unseen)}.")
    elif given.columns is not None and classes.dtype.kind != "i":
        raise DataError(f"The labels' tags ({some_of(own)}) are not the model's ({some_of(names)})")
    elif len(own) != len(names):
        raise DataError(f"The model has {len(names):,} tags, and the labels have {len(own):,}")
    elif given.columns is not None:
        warnings.append("The model's tags have no names, so the columns are taken in their order.")
    marks = marks_of(given)
    if not (known := (marks != UNKNOWN).any(axis=0)).any():
        raise DataError("Every tag of these images is unknown, so there is nothing to score")
    if absent := [name for name, is_known in zip(names, known, strict=True) if not is_known]:
        warnings.append(f"Not scored, since the labels lack them: the tags {some_of(absent)}.")
    return Truth(marks, rarest_tags(marks), names, warnings)
