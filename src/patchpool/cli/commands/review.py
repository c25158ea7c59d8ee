"""`patchpool review`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, WithOptionalCsvFile, flag, switch
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.errors import OptionError
from patchpool.files import is_within
from patchpool.table_marks import check_table, has_rows


@click.command(cls=WithOptionalCsvFile)
@click.argument("data")
@switch("--json", "Print one JSON object for each image, the most suspect first.")
@flag(
    "--csv",
    "[FILE.csv]",
    str,
    "Print a table to correct and train on, or write it to this file.",
)
@flags.looking
@flags.input_range
@flags.reading
@flags.resources
def review(
    data: str,
    json: bool,
    csv: str | None,
    looking: Values,
    input_range: flags.Range,
    reading: Values,
    resources: Values,
) -> None:
    """Find labels that are likely to be wrong.

    Each label is judged by a model that has not seen that image, its copies or its group. It also
    lists conflicts, copies and outliers. DATA is as for train.
    """
    from patchpool.cli.reviewing import REVIEW, read_every_split, show_judgements
    from patchpool.labelling.reviewing import review_labels
    from patchpool.training.options import Options

    if json and csv is not None:
        raise OptionError("--json and --csv are two forms of the same output: give one")
    csv_file, inputs = None if csv == "-" else csv, [data, reading.get("images")]
    check_outputs([csv_file], inputs)
    check_formats(table=csv_file)
    check_table(csv_file, REVIEW)
    if csv_file and has_rows(csv_file) and is_within(csv_file, data):
        raise OptionError(
            f"{csv_file} lies in {data}, and may be where its labels come from. Choose another name"
        )
    options = Options(**looking, skip_unreadable=True)
    with session(resources) as executor:
        dataset, splits = read_every_split(data, input_range, reading, for_table=csv is not None)
        how: Values = {"regression": reading["regression"], "groups": dataset.groups}
        judgements = review_labels(dataset.images, dataset.labels, options, executor, **how)
    show_judgements(judgements, dataset, splits, json, csv)
