"""`patchpool train`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag
from patchpool.cli.outputs import check_outputs
from patchpool.cli.session import session
from patchpool.errors import OptionError


@click.command()
@click.argument("data")
@flags.output("MODEL", "The model file to write, such as model.safetensors.")
@flag("--test", "DATA", str, "Score the saved model on these images.")
@flag("--report", "FILE", str, "Write an HTML report on the test or held-out images.")
@flags.json
@flags.training
@flags.input_range
@flags.reading
@flags.resources
def train(
    data: str,
    output: str,
    test: str | None,
    report: str | None,
    json: bool,
    input_range: flags.Range,
    training: Values,
    reading: Values,
    resources: Values,
) -> None:
    """Train a model on labelled images.

    DATA is a folder of class folders, an archive of one, a table of paths and labels, or an .npz
    file.
    Settings that are left out are chosen from the training images.
    """
    from patchpool.cli.reading import read_aloud, read_companion
    from patchpool.cli.training import train_and_show
    from patchpool.training.options import Options

    options, regression = Options(**training), reading["regression"]
    check_outputs([output, report], [data, test])
    with session(resources) as executor:
        dataset = read_aloud(data, input_range, **reading)
        test_set = dataset.test
        if test is not None:
            test_set = read_companion(test, data, dataset, input_range, reading)
        if report and test_set is None and options.holdout == 0:
            raise OptionError("--report needs held-out images or --test, so --holdout cannot be 0")
        train_and_show(dataset, test_set, options, executor, output, regression, report, json=json)
