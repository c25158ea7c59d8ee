"""`patchpool evaluate`."""

import time
from typing import Any

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.terminal import announce, show_result

_ABOUT_THE_MODEL = ("kind", "classes", "atoms", "features", "threshold")


@click.command(cls=Sectioned)
@flags.model
@click.argument("data")
@flags.json
@flags.good
@flags.input_range
@flags.skip_unreadable
@flags.reading
@flags.drawing
@flags.resources
def evaluate(
    model_path: str,
    data: str,
    json: bool,
    good: tuple[str, ...],
    input_range: flags.Range,
    reading: Values,
    resources: Values,
    **skipping: Any,
) -> None:
    """Score a model on labelled images.

    If DATA holds splits, its test split is used.
    """
    from patchpool.cli.reading import read_test_set
    from patchpool.cli.wording import evaluation_lines
    from patchpool.evaluation import scoring
    from patchpool.model.storage import load_model

    started, model = time.monotonic(), load_model(model_path)
    with session(resources) as executor:
        test = read_test_set(model, data, input_range, reading)
        metrics = scoring.evaluate(model, test, executor, good=good, **skipping).metrics
    announce(metrics["warnings"])
    about = model.describe()
    values = metrics | {name: about[name] for name in _ABOUT_THE_MODEL}
    values |= {"bytes_read": executor.bytes_read, "seconds": round(time.monotonic() - started, 2)}
    show_result(values, evaluation_lines(model.task, metrics), json=json)
