"""Reading a data set for a command."""

from dataclasses import replace
from typing import Any

from patchpool import progress
from patchpool.cli.flags import Range, Values
from patchpool.datasets import Dataset, read_dataset
from patchpool.errors import OptionError
from patchpool.model.model import Model
from patchpool.model.task import Regression


def read_aloud(path: str, input_range: Range = None, **reading: Any) -> Dataset:
    """List a data set, say what was understood, and state its images' range."""
    dataset = read_dataset(path, **reading)
    for note in dataset.notes:
        progress.note(note)
    test = dataset.test and replace(dataset.test, images=dataset.test.images.in_range(input_range))
    return replace(dataset, images=dataset.images.in_range(input_range), test=test)


def read_test_set(model: Model, path: str, input_range: Range, reading: Values) -> Dataset:
    """List the test split, with labels of the kind that `model` predicts."""
    regression = isinstance(model.task, Regression)
    if reading["regression"] and not regression:
        raise OptionError("--regression does not apply: this model is a classifier")
    return read_aloud(path, input_range, split="test", **reading | {"regression": regression})
