"""`patchpool predict`."""

import os
import stat
import sys
from contextlib import closing, suppress
from dataclasses import replace
from typing import TextIO

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, WithOptionalCsvFile, flag, switch
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs, check_table
from patchpool.cli.terminal import tell
from patchpool.errors import DataError, OptionError
from patchpool.messages import counted


def _is_file(stream: TextIO) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


@click.command(cls=WithOptionalCsvFile)
@flags.model
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@switch("--json", "Print one JSON object for each image.")
@flag("--csv", "[FILE.csv]", str, "Print CSV, or write it to this file.")
@flag("--sort", "FOLDER", str, "Copy the images into a folder for each answer.")
@flag("--masks", "FOLDER", str, "Write each image's mask of classes, or of flaws.")
@flag(
    "--objects",
    "FILE.csv",
    str,
    "Write a row for each object or flaw: its box, centre, size and score.",
)
@flag("--group-from", "REGEX", str, "Count the answers by groups, taken from file names.")
@flag("--group-column", "NAME", str, "Count the answers by this column of a table.")
@flags.measuring
@flags.min_confidence
@flags.input_range
@flags.finding
@flags.resources
def predict(
    model_path: str,
    paths: tuple[str, ...],
    json: bool,
    csv: str | None,
    sort: str | None,
    masks: str | None,
    objects: str | None,
    group_from: str | None,
    group_column: str | None,
    measuring: Values,
    min_confidence: float,
    input_range: flags.Range,
    finding: Values,
    resources: Values,
) -> None:
    """Label images.

    A PATH is an image, or a folder, archive, table or .npz file of images. An image that cannot be
    read gets an error row, and makes the exit status 1.
    """
    from patchpool.cli.derived_files import derived_paths, write_masks
    from patchpool.cli.rows import (
        Tally,
        is_object_table,
        is_untouched_table,
        object_writer,
        prediction_rows,
        row_writer,
    )
    from patchpool.cli.sorting import Sorter
    from patchpool.datasets.reading import find_groups, find_images
    from patchpool.model.prediction import stream_predictions
    from patchpool.model.storage import load_model

    if json and csv is not None:
        raise OptionError("--json and --csv are two forms of the same output: give one")
    csv_file = None if csv == "-" else csv
    inputs = [*paths, finding.get("images")]
    check_outputs([csv_file, objects], [model_path, *inputs])
    check_formats(table=csv_file, folder=sort)
    check_formats(table=objects, folder=masks)
    check_table(csv_file, inputs, is_untouched_table)
    check_table(objects, inputs, is_object_table)
    task = (model := load_model(model_path)).task
    task.allow(min_confidence=min_confidence, sort=sort is not None, masks=masks is not None)
    task.allow(objects=objects is not None, **dict.fromkeys(measuring, True))
    model = replace(model, task=(task := task.with_measuring(**measuring)))
    # A bar would garble answers that reach the same terminal, directly or through a pipe.
    with session(resources, bars=bool(csv_file) or _is_file(sys.stdout)) as executor:
        folders = [folder for folder in (sort, masks) if folder is not None]
        images = find_images(paths, **finding, output_folders=folders).in_range(input_range)
        tally = Tally(task, find_groups(paths, images, group_from, group_column, **finding))
        sorter = None if sort is None else Sorter(sort, task, images, inputs)
        mask_paths = [] if masks is None else derived_paths(images.names, masks, inputs)
        runs = stream_predictions(model, images, executor, min_confidence=min_confidence)
        with (
            closing(runs),
            row_writer(task, json, csv) as write,
            object_writer(task, objects) as list_objects,
        ):
            for run, found in runs:
                rows = list(prediction_rows(task, run.names, found))
                write_masks(
                    mask_paths[tally.images : tally.images + len(run)],
                    task,
                    found,
                    executor.threads,
                )
                if sorter:
                    sorter.copy(run, rows)
                write(rows)
                list_objects(run.names, found)
                tally.add(rows)
    if tally.images > 1:
        tell(*tally.lines())
    if tally.failed:
        raise DataError(
            f"{tally.failed:,} of {counted(tally.images, 'image')} could not be used; see their "
            f"rows"
        )
