"""`predict`'s work on each run of images: its rows, and any masks and sorted copies."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from patchpool.cli.derived_files import derived_paths, write_mask
from patchpool.cli.rows import Row, finding_rows, prediction_rows
from patchpool.cli.sorting import Sorter
from patchpool.errors import OptionError
from patchpool.images import Images
from patchpool.model.detector import Detector
from patchpool.model.findings import Finding, stream_findings
from patchpool.model.model import Model
from patchpool.model.prediction import stream_predictions
from patchpool.shards import Executor
from patchpool.threads import run_in_threads


def check_answering(
    model: Model | Detector, min_confidence: float, sort: str | None, masks: str | None
) -> None:
    """Refuse flags that this kind of model cannot obey."""
    if min_confidence:
        model.classification("min_confidence")
    if not isinstance(model, Detector):
        if masks is not None:
            raise OptionError(
                "--masks needs an anomaly detector. For this model, use patchpool explain"
            )
        if sort is not None:
            model.classification("sort")


def answer_runs(
    model: Model | Detector,
    images: Images,
    executor: Executor,
    min_confidence: float,
    sort: str | None,
    masks: str | None,
    inputs: Sequence[str | None],
) -> Generator[list[Row], None, None]:
    """Yield the rows of successive runs, once their files are written."""
    sorter = None if sort is None else Sorter(sort, model.task.names, images, inputs)
    paths, done = [] if masks is None else derived_paths(images.names, masks, inputs), 0
    runs: Any
    if isinstance(model, Detector):
        runs = stream_findings(model, images, executor)
    else:
        runs = stream_predictions(model, images, executor, min_confidence=min_confidence)
    with closing(runs):
        for found in runs:
            span = slice(
                done, done := done + len(found if isinstance(found, list) else found.scores)
            )
            run = images.take(span)
            if isinstance(model, Detector):
                rows = list(finding_rows(run.names, found))
                masked = [
                    pair
                    for pair in zip(paths[span], found, strict=False)
                    if isinstance(pair[1], Finding)
                ]
                run_in_threads(
                    lambda pair: write_mask(pair[0], pair[1].mask), masked, executor.threads
                )
            else:
                rows = list(prediction_rows(model, run.names, found))
            if sorter:
                sorter.copy(run, rows)
            yield rows
