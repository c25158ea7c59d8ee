"""`patchpool report`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import announce, show
from patchpool.files import write_text


@click.command(cls=Sectioned)
@flags.model
@click.argument("data")
@flags.output("HTML", "The page to write.")
@flags.good
@flags.input_range
@flags.skip_unreadable
@flags.reading
@flags.drawing
@flags.resources
def report(
    model_path: str,
    data: str,
    output: str,
    good: tuple[str, ...],
    input_range: flags.Range,
    skip_unreadable: bool,
    reading: Values,
    resources: Values,
) -> None:
    """Write one HTML page on how a model does on labelled images.

    Give images that it was not trained on. If DATA holds splits, its test split is used.
    """
    from patchpool.cli.reading import read_test_set
    from patchpool.evaluation.scoring import evaluate
    from patchpool.model.storage import load_model
    from patchpool.report.page import model_page

    check_outputs([output], [model_path, data, reading.get("images"), reading.get("polygons")])
    check_formats(report=output)
    model = load_model(model_path)
    with session(resources) as executor:
        test = read_test_set(model, data, input_range, reading)
        found = evaluate(model, test, executor, good=good, skip_unreadable=skip_unreadable)
        announce(found.metrics["warnings"])
        write_text(output, model_page(model, test.images, found, executor, held_out=False))
    show(f"Wrote {output}.")
