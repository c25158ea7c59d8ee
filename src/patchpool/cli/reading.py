"""Reading a data set for a command."""

from dataclasses import replace
from typing import Any

from patchpool import progress
from patchpool.cli.flags import Range, Values
from patchpool.datasets import Dataset, read_dataset
from patchpool.errors import DataError, OptionError
from patchpool.images.formats import TABLE_SUFFIXES
from patchpool.model.model import Model


def read_aloud(path: str, input_range: Range = None, **reading: Any) -> Dataset:
    """List a data set, say what was understood, and state its images' range."""
    if reading.get("polygons") is not None and not reading.get("segment"):
        raise OptionError("`polygons` are labels for a segmenter, which is trained with --segment")
    dataset = read_dataset(path, **reading)
    for note in dataset.notes:
        progress.note(note)
    test = dataset.test and replace(dataset.test, images=dataset.test.images.in_range(input_range))
    return replace(dataset, images=dataset.images.in_range(input_range), test=test)


def read_test_set(model: Model, path: str, input_range: Range, reading: Values) -> Dataset:
    """List the test split, with labels of the kind that `model` predicts."""
    model.task.allow(regression=reading["regression"], tags=reading["tags"])
    return read_aloud(path, input_range, split="test", **reading | model.task.reading)


def read_companion(
    path: str, data: str, training: Dataset, input_range: Range, reading: Values
) -> Dataset:
    """List the test set that comes with `data`, with those of its flags that can apply."""
    is_table, was_table = (name.lower().endswith(TABLE_SUFFIXES) for name in (path, data))
    if is_table != was_table:
        reading = {
            name: reading[name]
            for name in reading
            if name in ("regression", "tags", "zip_encoding", "default_label", "segment")
        }
    if (
        "images" in reading
    ):  # A test set's ids may be those of the training images, in another folder.
        try:
            names = read_dataset(path, split="test", **reading).images.names
        except DataError:
            names = training.images.names
        if len(set(names) & set(training.images.names)) > len(names) / 2:
            reading = reading | {"images": None}
    return read_aloud(path, input_range, split="test", **reading)
