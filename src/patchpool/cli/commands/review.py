"""`patchpool review`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, WithOptionalCsvFile, flag, switch
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs, check_table
from patchpool.errors import OptionError
from patchpool.files import is_within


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
    from patchpool.cli.reviewing import is_review_table, read_every_split, show_judgements
    from patchpool.labelling.reviewing import review_labels
    from patchpool.training.options import Options

    if json and csv is not None:
        raise OptionError("--json and --csv are two forms of the same output: give one")
    csv_file, inputs = None if csv == "-" else csv, [data, reading.get("images")]
    check_outputs([csv_file], inputs)
    check_formats(table=csv_file)
    # Within DATA, an earlier review's table may be where the labels now come from.
    check_table(csv_file, inputs, lambda path: is_review_table(path) and not is_within(path, data))
    options = Options(**looking, skip_unreadable=True)
    with session(resources) as executor:
        dataset, splits = read_every_split(data, input_range, reading, for_table=csv is not None)
        how: Values = {"regression": reading["regression"], "groups": dataset.groups}
        judgements = review_labels(dataset.images, dataset.labels, options, executor, **how)
    show_judgements(judgements, dataset, splits, json, csv)
