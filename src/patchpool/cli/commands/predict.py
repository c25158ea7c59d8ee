"""`patchpool predict`."""

import os
import stat
import sys
from contextlib import closing, suppress
from typing import TextIO

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag, switch
from patchpool.cli.optional_file import WithOptionalCsvFile
from patchpool.cli.outputs import check_formats, check_outputs, check_table
from patchpool.cli.session import session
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
@flag("--masks", "FOLDER", str, "Write a detector's mask of each image.")
@flag("--group-from", "REGEX", str, "Count the answers by groups, taken from file names.")
@flag("--group-column", "NAME", str, "Count the answers by this column of a table.")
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
    group_from: str | None,
    group_column: str | None,
    min_confidence: float,
    input_range: flags.Range,
    finding: Values,
    resources: Values,
) -> None:
    """Label images.

    A PATH is an image, or a folder, archive, table or .npz file of images. An image that cannot be
    read gets an error row, and makes the exit status 1.
    """
    from patchpool.cli.answering import answer_runs, check_answering
    from patchpool.cli.rows import is_untouched_table, row_writer
    from patchpool.cli.tally import Tally
    from patchpool.datasets.reading import find_groups, find_images
    from patchpool.model.storage import load_model

    if json and csv is not None:
        raise OptionError("--json and --csv are two forms of the same output: give one")
    csv_file = None if csv == "-" else csv
    inputs = [*paths, finding.get("images")]
    check_outputs([csv_file], [model_path, *inputs])
    check_formats(table=csv_file, folder=sort)
    check_formats(folder=masks)
    check_table(csv_file, inputs, is_untouched_table)
    check_answering(model := load_model(model_path), min_confidence, sort, masks)
    # A bar would garble answers that reach the same terminal, directly or through a pipe.
    with session(resources, bars=bool(csv_file) or _is_file(sys.stdout)) as executor:
        folders = [folder for folder in (sort, masks) if folder is not None]
        images = find_images(paths, **finding, output_folders=folders).in_range(input_range)
        tally = Tally(find_groups(paths, images, group_from, group_column, **finding))
        runs = answer_runs(model, images, executor, min_confidence, sort, masks, inputs)
        with closing(runs), row_writer(model, json, csv) as write:
            for rows in runs:
                write(rows)
                tally.add(rows)
    if tally.images > 1:
        tell(*tally.lines())
    if tally.failed:
        raise DataError(
            f"{tally.failed:,} of {counted(tally.images, 'image')} could not be used; see their "
            f"rows"
        )
