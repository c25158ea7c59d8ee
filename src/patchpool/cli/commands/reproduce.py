"""`patchpool reproduce`."""

from typing import Any

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag, switch
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats
from patchpool.cli.terminal import show_result
from patchpool.errors import OptionError
from patchpool.files import is_within


@click.command(cls=Sectioned)
@click.argument("train")
@click.argument("test")
@flags.output("FOLDER", "The folder for the table and the figure.")
@flag("--only", None, click.Choice(["table", "figure"]), "Make only one of the two.")
@switch("--quick", "Run a small version.")
@flags.seed
@flags.json
@flags.resources
def reproduce(
    train: str, test: str, output: str, seed: int | None, json: bool, resources: Values, **how: Any
) -> None:
    """Rerun the paper's Table 1 and Figure 3.

    The paper's TRAIN and TEST are CIFAR-10's.
    """
    from patchpool import paper
    from patchpool.cli.reading import read_aloud

    check_formats(folder=output)
    for data in (each for each in (train, test) if is_within(output, each)):
        raise OptionError(f"The output folder {output} is part of the input {data}. Choose another")
    with session(resources) as executor:
        sets = read_aloud(train, split="train"), read_aloud(test, split="test")
        results = paper.reproduce(*sets, output, executor, seed=seed or 0, **how)
    show_result(results, [f"Wrote {path}." for path in results["files"]], json=json)
