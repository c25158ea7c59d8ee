"""What `train` and `demo` share: training, saving, testing and showing a model."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from patchpool import progress
from patchpool.cli.next_commands import Source, next_lines
from patchpool.cli.terminal import show_result
from patchpool.cli.wording import data_line, summary_lines
from patchpool.datasets import Dataset
from patchpool.errors import DataError
from patchpool.evaluation.scoring import check_readable, evaluate
from patchpool.files import write_text
from patchpool.images import survey
from patchpool.messages import byte_size, counted
from patchpool.model.model import Model
from patchpool.model.storage import load_model, save_model
from patchpool.progress import Caution
from patchpool.segmentation.pipeline import TrainedSegmenter, train_segmenter
from patchpool.shards import Executor
from patchpool.tasks import Classification, Detection, Segmentation, Task
from patchpool.training.options import DetectorOptions, Options, SegmenterOptions
from patchpool.training.pipeline import Trained, train


class Trainer(NamedTuple):
    """A task, its options, and a function of a data set and an executor that trains for it."""

    task: type[Task]
    options: Options | DetectorOptions | SegmenterOptions
    run: Callable[[Dataset, Executor], Trained | TrainedSegmenter]
    good: Sequence[str] = ()


def supervised(options: Options, task: type[Task] = Classification) -> Trainer:
    """Plan a classifier, a tagger or a regressor."""
    regression = task.reading.get("regression", False)

    def run(data: Dataset, executor: Executor) -> Trained:
        return train(
            data.images, data.labels, options, executor, regression=regression, groups=data.groups
        )

    return Trainer(task, options, run)


def one_class(options: DetectorOptions) -> Trainer:
    """Plan an anomaly detector."""
    from patchpool.anomaly.pipeline import train_detector

    def run(data: Dataset, executor: Executor) -> Trained:
        return train_detector(data.images, data.labels, options, executor, groups=data.groups)

    return Trainer(Detection, options, run, options.good)


def outlining(options: SegmenterOptions) -> Trainer:
    """Plan a segmenter."""
    from patchpool.painting.saving import as_painted

    def run(data: Dataset, executor: Executor) -> TrainedSegmenter:
        data, named = as_painted(data, options)
        return train_segmenter(data.images, data.labels, named, executor, groups=data.groups)

    return Trainer(Segmentation, options, run)


def train_and_show(
    dataset: Dataset,
    test: Dataset | None,
    trainer: Trainer,
    executor: Executor,
    output: str,
    report: str | None = None,
    source: Source | None = None,
    *,
    json: bool = False,
    keep: bool = True,
) -> Model:
    """Train, save, score the saved file, and print the result.

    Unless `keep`, no path is shown. With the data's `source`, the commands to run next are.
    """
    started, options, skipping = time.monotonic(), trainer.options, trainer.options.skip_unreadable
    progress.note(f"Training on {data_line(trainer.task, dataset)}.")
    if test is not None:  # A fault in it should not wait until training is done.
        progress.note(f"Testing on {data_line(trainer.task, test)}.")
        trainer.task.check_test(dataset.labels, test.labels, trainer.good)
        size = survey(dataset.images, bands=options.bands, crop=getattr(options, "crop", None))
        check_readable(test.images, size, executor, skip_unreadable=skipping)
    trained = trainer.run(dataset, executor)
    _save(trained.model, output)
    with _after_saving(output):
        values = (model := load_model(output)).describe()
        values["bytes"] = Path(output).stat().st_size
        if test is not None:
            seen = trained.training_images
            found = evaluate(model, test, executor, skip_unreadable=skipping, training_images=seen)
            metrics = found.metrics
            values |= {name: metrics[name] for name in model.task.headline if name in metrics}
            for text in metrics["warnings"]:
                values["warnings"].append(caution := Caution(f"On the test set: {text}"))
                progress.warn(caution)
            values["test"] = metrics
        if report is not None:
            from patchpool.report.page import model_page

            if test is not None:
                write_text(report, model_page(model, test.images, found, executor, held_out=True))
            else:
                _report_held_out(trained, dataset, report, executor)
    seconds = round(time.monotonic() - started, 2)
    values |= {"bytes_read": executor.bytes_read, "bytes_sent": executor.bytes_sent}
    lines = [*summary_lines(model.task, values), "", _made(model, values, seconds)]
    lines += [f"Saved {output} ({byte_size(values['bytes'])})."] * keep
    lines += [f"Wrote the report {report}."] * (report is not None)
    lines += ["", *next_lines(model.task, output, source)] if source else []
    show_result(values | {"seconds": seconds}, lines, json=json)
    return model


def _save(model: Model, output: str) -> None:
    """Save the model somewhere, even if its folder has filled up or gone during training."""
    try:
        save_model(model, output)
    except DataError as error:
        try:
            spare = Path(tempfile.mkdtemp(prefix="patchpool-")) / Path(output).name
            save_model(model, spare)
        except (DataError, OSError):
            raise error from None
        raise DataError(f"{error}. The model is saved as {spare} instead") from error


@contextmanager
def _after_saving(output: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        progress.note(f"The model is trained, and saved as {output}.")
        raise


def _report_held_out(
    trained: Trained | TrainedSegmenter, dataset: Dataset, path: str, executor: Executor
) -> None:
    from patchpool.report.page import model_page

    model = replace(trained.estimating_model, record=trained.model.record)
    data, scores = trained.held_out_set(dataset)
    if data is None:
        raise DataError(f"Cannot write {path}: there were too few images to hold any out")
    found = evaluate(model, data, executor, scores=scores)
    # Training has given the same warnings, and has also counted the classes that are not here.
    found.metrics.update(model.record.expected or {}, warnings=[])
    write_text(path, model_page(model, data.images, found, executor, held_out=True))


def _made(model: Model, values: dict[str, Any], seconds: float) -> str:
    images = counted(values["images"], "image")
    images += f" ({values['skipped']:,} skipped)" * bool(values["skipped"])
    parts = [f"Trained {model.task.noun} on {images}, in {seconds:,.1f} s."]
    if values["bytes_read"]:
        parts.append(f"Read {byte_size(values['bytes_read'])} of scratch files from disk.")
    if values["bytes_sent"]:
        parts.append(f"Exchanged {byte_size(values['bytes_sent'])} with the cluster.")
    return " ".join(parts)
