"""`patchpool predict`. It must start fast, so it imports no more than prediction needs."""

import csv as csv_format
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TextIO

from patchpool.cli.flags import Values
from patchpool.cli.outputs import check_outputs
from patchpool.cli.rows import Row, csv_cells, csv_header, prediction_rows, text_line
from patchpool.cli.session import session
from patchpool.cli.terminal import as_json, show
from patchpool.datasets import find_images
from patchpool.errors import DataError, OptionError
from patchpool.files import replacing
from patchpool.images.intensity_range import checked_range
from patchpool.messages import counted
from patchpool.model.model import Model
from patchpool.model.prediction import stream_predictions
from patchpool.model.storage import load_model

Write = Callable[[Iterable[Row]], None]


def run_predict(
    model_path: str,
    paths: Sequence[str],
    json: bool,
    csv: str | None,
    min_confidence: float,
    input_range: Sequence[float] | None,
    resources: Values,
) -> None:
    """Write each run of answers as soon as it is ready."""
    if json and csv is not None:
        raise OptionError("--json and --csv are two forms of the same output: give one")
    csv_file = None if csv == "-" else csv
    check_outputs([csv_file], [model_path, *paths])
    checked_range(input_range)
    model = load_model(model_path)
    if min_confidence and model.classes is None:
        raise OptionError(f"--min-confidence does not apply to {model_path}, a regressor")
    images, done, failed = find_images(paths), 0, 0
    # A bar would garble answers that reach the same terminal, directly or through a pipe.
    with session(resources, bars=bool(csv_file) or _is_file(sys.stdout)) as executor:
        runs: Any = stream_predictions(
            model, images, executor, input_range=input_range, min_confidence=min_confidence
        )
        with closing(runs), _writer(model, json, csv) as write:
            for found in runs:
                names = images.take(slice(done, done + len(found.scores))).names
                write(prediction_rows(model, names, found))
                done, failed = done + len(names), failed + len(found.failures)
    if failed:
        raise DataError(f"{failed:,} of {counted(done, 'image')} could not be used; see their rows")


def _is_file(stream: TextIO) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


@contextmanager
def _writer(model: Model, json: bool, csv: str | None) -> Iterator[Write]:
    if csv is None:
        yield lambda rows: show(*map(as_json if json else text_line, rows))
    elif csv == "-":
        yield _csv_writer(model, sys.stdout)
    else:
        with replacing(csv) as draft, draft.open("w", encoding="utf-8") as file:
            yield _csv_writer(model, file)


def _csv_writer(model: Model, file: TextIO) -> Write:
    writer = csv_format.writer(file, lineterminator="\n")
    writer.writerow(csv_header(model))

    def write(rows: Iterable[Row]) -> None:
        writer.writerows(csv_cells(row, len(model.bias)) for row in rows)
        file.flush()

    return write
