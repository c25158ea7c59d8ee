"""What `train` and `demo` share: training, saving, testing and showing a model."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from patchpool import progress
from patchpool.cli.terminal import announced, show_result
from patchpool.cli.wording import data_line, detection_lines, evaluation_lines, model_lines
from patchpool.datasets import Dataset
from patchpool.errors import DataError
from patchpool.evaluation.scoring import check_readable, evaluate
from patchpool.files import write_text
from patchpool.images import survey
from patchpool.messages import byte_size, some_of
from patchpool.model.description import describe
from patchpool.model.detector import Detector
from patchpool.model.model import Model
from patchpool.model.storage import load_model, save_model
from patchpool.shards import Executor
from patchpool.training.options import DetectorOptions, Options
from patchpool.training.pipeline import Trained, train

_HEADLINE = (
    "accuracy",
    "balanced_accuracy",
    "calibration_error",
    "mae",
    "rmse",
    "r2",
    "auroc",
    "pixel_auroc",
    "aupro",
)


def train_and_show(
    dataset: Dataset,
    test: Dataset | None,
    options: Options,
    executor: Executor,
    output: str,
    regression: bool = False,
    report: str | None = None,
    *,
    json: bool = False,
    keep: bool = True,
) -> Model:
    """Train, save, score the saved file, and print the result.

    Unless `keep`, its path is not shown.
    """
    started = time.monotonic()
    progress.note(f"Training on {data_line(dataset.labels, dataset.groups, regression)}.")
    if test is not None:
        _check_test(dataset, test, options, executor, regression)
    trained = train(
        dataset.images,
        dataset.labels,
        options,
        executor,
        regression=regression,
        groups=dataset.groups,
        verified=dataset.verified,
    )
    _save(trained.model, output)
    with _after_saving(output):
        model, values, lines = _reloaded(output, f"Saved {output}" if keep else "Trained a model")
        assert isinstance(model, Model)
        if test is not None:
            skipping, seen = options.skip_unreadable, trained.training_images
            found = evaluate(model, test, executor, skip_unreadable=skipping, training_images=seen)
            values |= _tested(values, found.metrics)
            lines += ["", *evaluation_lines(found.metrics, found.class_names)]
        if report is not None:
            from patchpool.report.page import model_page

            if test is not None:
                write_text(report, model_page(model, test.images, found, held_out=True))
            else:
                _report_held_out(trained, dataset, report, executor)
            lines += ["", f"Wrote the report {report}."]
    _show(values, lines, started, executor, json)
    return model


def train_detector_and_show(
    dataset: Dataset,
    test: Dataset | None,
    options: DetectorOptions,
    executor: Executor,
    output: str,
    good: tuple[str, ...],
    report: str | None,
    *,
    json: bool,
) -> None:
    """The same for an anomaly detector."""
    from patchpool.anomaly.pipeline import train_detector
    from patchpool.evaluation.detector_scoring import evaluate_detector, good_classes, is_flawed

    started, names = time.monotonic(), good_classes(dataset.labels, good)
    flawed = is_flawed(dataset.labels, names)
    progress.note(f"Training on {data_line(dataset.labels, dataset.groups, False)}.")
    if test is not None:
        progress.note(f"Testing on {data_line(test.labels, test.groups, False)}.")
        good_classes(test.labels, known=names)
    trained = train_detector(
        dataset.images, flawed, options, executor, groups=dataset.groups, good_names=names
    )
    _save(trained.model, output)
    with _after_saving(output):
        detector, values, lines = _reloaded(output, f"Saved {output}")
        assert isinstance(detector, Detector)
        shown = test or dataset.take(trained.held_out)
        if test is not None or report is not None:
            # Known flaws are judged as the estimate judges them, without the head that saw them.
            judge = detector if test else replace(detector, heads=detector.heads[:1], seen=None)
            found = evaluate_detector(
                judge, shown, executor, skip_unreadable=options.skip_unreadable
            )
        if test is not None:
            values |= _tested(values, found.metrics)
            lines += ["", *detection_lines(found.metrics)]
        if report is not None:
            from patchpool.report.detector_page import detector_page

            write_text(report, detector_page(judge, shown.images, found, executor, held_out=True))
            lines += ["", f"Wrote the report {report}."]
    _show(values, lines, started, executor, json)


def _reloaded(output: str, title: str) -> tuple[Model | Detector, dict[str, Any], list[str]]:
    values = describe(model := load_model(output)) | {"bytes": Path(output).stat().st_size}
    return model, values, [f"{title} ({byte_size(values['bytes'])}):", *model_lines(values)]


def _tested(values: dict[str, Any], metrics: dict[str, Any]) -> dict[str, Any]:
    warnings = values["warnings"] + announced(metrics["warnings"], "On the test set")
    headline = {name: metrics[name] for name in _HEADLINE if name in metrics}
    return headline | {"test": metrics, "warnings": warnings}


def _show(
    values: dict[str, Any], lines: list[str], started: float, executor: Executor, json: bool
) -> None:
    seconds = round(time.monotonic() - started, 2)
    costs = {
        "bytes_read": executor.bytes_read,
        "bytes_sent": executor.bytes_sent,
        "seconds": seconds,
    }
    show_result(values | costs, [*lines, "", _cost(seconds, executor)], json=json)


def _check_test(
    dataset: Dataset, test: Dataset, options: Options, executor: Executor, regression: bool
) -> None:
    progress.note(f"Testing on {data_line(test.labels, test.groups, regression)}.")
    if not regression and (unseen := sorted(set(test.labels) - set(dataset.labels))):
        progress.note(f"Test classes with no training images: {some_of(list(map(str, unseen)))}.")
    size = survey(dataset.images, bands=options.bands, crop=options.crop)
    check_readable(test.images, size, executor, skip_unreadable=options.skip_unreadable)


def _save(model: Model | Detector, output: str) -> None:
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


def _report_held_out(trained: Trained, dataset: Dataset, path: str, executor: Executor) -> None:
    from patchpool.report.page import model_page

    held_out, model = (
        trained.held_out,
        replace(trained.estimating_model, record=trained.model.record),
    )
    if not len(held_out):
        raise DataError(f"Cannot write {path}: there were too few images to hold any out")
    data = dataset.take(held_out.rows)
    found = evaluate(model, data, executor, scores=held_out.values)
    # Training has given the same warnings, and has also counted the classes that are not here.
    found.metrics.update(model.record.expected or {}, warnings=[])
    write_text(path, model_page(model, data.images, found, held_out=True))


def _cost(seconds: float, executor: Executor) -> str:
    parts = [f"Took {seconds:,.1f} s."]
    if executor.bytes_read:
        parts.append(f"Read {byte_size(executor.bytes_read)} of shards from disk.")
    if executor.bytes_sent:
        parts.append(f"Exchanged {byte_size(executor.bytes_sent)} with the cluster.")
    return " ".join(parts)
