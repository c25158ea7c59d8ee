"""`patchpool inspect`."""

from pathlib import Path

import click

from patchpool.cli import flags
from patchpool.cli.terminal import announce, show_result
from patchpool.messages import byte_size


@click.command()
@flags.model
@flags.json
def inspect(model_path: str, json: bool) -> None:
    """Describe a model, and what to expect of it."""
    from patchpool.cli.wording import model_lines
    from patchpool.model.storage import load_model

    values: flags.Values = (model := load_model(model_path)).describe() | {
        "bytes": Path(model_path).stat().st_size
    }
    title = f"{model_path}, a {values['kind']} ({byte_size(values['bytes'])}):"
    announce(values["warnings"])
    show_result(values, [title, *model_lines(model.task, values)], json=json)
