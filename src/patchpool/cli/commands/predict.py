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
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import tell
from patchpool.errors import DataError, OptionError
from patchpool.messages import counted
from patchpool.table_marks import check_table


def _is_file(stream: TextIO) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


@click.command(cls=WithOptionalCsvFile, everyday=("--group-from", "--group-column"))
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
@flag("--by-group", "FILE.csv", str, "Write a row for each group: its counts, shares or mean.")
@flag("--group-from", "REGEX", str, "Take groups, such as patients, from file names.")
@flag("--group-column", "NAME", str, "The table's column of groups.")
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
    by_group: str | None,
    group_from: str | None,
    group_column: str | None,
    measuring: Values,
    min_confidence: float,
    input_range: flags.Range,
    finding: Values,
    resources: Values,
) -> None:
    """Give a model's answer for each image.

    A PATH is an image, or a folder, archive, table or .npz file of images. An image that cannot be
    read gets an error row, and makes the exit status 1.
    """
    from patchpool.cli.derived_files import derived_paths, write_masks
    from patchpool.cli.rows import (
        ANSWERS,
        GROUPS,
        OBJECTS,
        Tally,
        object_writer,
        prediction_rows,
        row_writer,
        write_groups,
    )
    from patchpool.cli.sorting import Sorter
    from patchpool.datasets.reading import find_groups, find_images
    from patchpool.evaluation.groups import GroupSummary
    from patchpool.model.prediction import stream_predictions
    from patchpool.model.storage import load_model

    if json and csv is not None:
        raise OptionError("--json and --csv are two forms of the same output: give one")
    csv_file = None if csv == "-" else csv
    inputs = [*paths, finding.get("images")]
    check_outputs([csv_file, objects, by_group], [model_path, *inputs])
    check_formats(table=csv_file, folder=sort)
    check_formats(table=objects, folder=masks)
    check_formats(table=by_group)
    check_table(by_group, GROUPS)
    check_table(csv_file, ANSWERS)
    check_table(objects, OBJECTS)
    task = (model := load_model(model_path)).task
    task.allow(min_confidence=min_confidence, sort=sort is not None, masks=masks is not None)
    task.allow(objects=objects is not None, **dict.fromkeys(measuring, True))
    model = replace(model, task=(task := task.with_measuring(**measuring)))
    # A bar would garble answers that reach the same terminal, directly or through a pipe.
    with session(resources, bars=bool(csv_file) or _is_file(sys.stdout)) as executor:
        folders = [folder for folder in (sort, masks) if folder is not None]
        images = find_images(paths, **finding, output_folders=folders).in_range(input_range)
        tally, groups = Tally(task), find_groups(paths, images, group_from, group_column, **finding)
        if by_group is not None and groups is None:
            raise OptionError(
                "--by-group needs groups: give --group-from, or a table that has them"
            )
        summary = GroupSummary(model, groups) if by_group and groups else None
        sorter = None if sort is None else Sorter(sort, task, images, inputs)
        mask_paths = [] if masks is None else derived_paths(images.names, masks, inputs)
        runs = stream_predictions(model, images, executor, min_confidence=min_confidence)
        with (
            closing(runs),
            row_writer(task, json, csv, groups is not None) as write,
            object_writer(task, objects) as list_objects,
        ):
            for run, found in runs:
                own = slice(tally.images, tally.images + len(run))
                rows = list(prediction_rows(task, run.names, found, groups and groups[own]))
                write_masks(mask_paths[own], task, found, executor.threads)
                if summary:
                    summary.add(found)
                if sorter:
                    sorter.copy(run, rows)
                # A reader such as `head` may leave early, and the files must still be whole.
                with suppress(*[BrokenPipeError] * bool(folders or objects or by_group)):
                    write(rows)
                list_objects(run.names, found)
                tally.add(rows)
    if tally.images > 1:
        tell(*tally.lines())
    if written := list(filter(None, (csv_file, objects, sort, masks))):
        tell(f"Wrote {', '.join(written)}.")
    if by_group and summary:
        note = write_groups(by_group, summary.rows())
        tell(" ".join(filter(None, [f"Wrote {by_group}.", note])))
    if tally.failed:
        raise DataError(
            f"{tally.failed:,} of {counted(tally.images, 'image')} could not be used; see their "
            f"rows"
        )
