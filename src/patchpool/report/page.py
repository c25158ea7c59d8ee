"""A model's results on labelled images, as one HTML page that needs no network."""

from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.evaluation.scoring import Evaluation, evaluate
from patchpool.files import PathLike, check_extension, check_writable, write_text
from patchpool.images import Images
from patchpool.model.model import Model
from patchpool.report.gallery import Results
from patchpool.report.rendering import render
from patchpool.report.sections import sections
from patchpool.shards import Executor


def write_report(
    model: Model,
    images: Images,
    labels: Any,
    path: PathLike,
    executor: Executor,
    *,
    held_out: bool,
    skip_unreadable: bool = False,
    groups: np.ndarray | None = None,
) -> Evaluation:
    """Evaluate a model, write the page, and return the evaluation.

    Parameters
    ----------
    model : Model
    images, labels
        Labels match the model's classes by name; a regressor's are numbers, and a segmenter's
        are the masks that `read_dataset` lists.
    path : path
        The HTML file to write.
    executor : Executor
    held_out : bool
        Whether the images are known to have played no part in training. The page says which.
    skip_unreadable : bool
        Go on without images that cannot be read, and count them on the page.
    groups : array, optional
        Images that share a value are not counted as independent in the intervals.
    """
    check_extension(path, "report")
    check_writable(path)
    found = evaluate(
        model, Dataset(images, labels, groups), executor, skip_unreadable=skip_unreadable
    )
    for text in found.metrics["warnings"]:
        progress.warn(text)
    write_text(path, model_page(model, images, found, executor, held_out))
    return found


def model_page(
    model: Model, images: Images, found: Evaluation, executor: Executor, held_out: bool
) -> str:
    """Draw an evaluation of `images`, with the sections that the task's template lays out."""
    held_out = held_out and not found.metrics["duplicates"]
    values = sections(model.task, Results(model, images, found, executor))
    known = {"model": model, "metrics": found.metrics, "held_out": held_out}
    return render(f"{model.task.kind}.html", **known, **values)
