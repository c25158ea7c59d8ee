"""`patchpool export`."""

from pathlib import Path

import click

from patchpool.cli import flags
from patchpool.cli.outputs import check_outputs
from patchpool.cli.terminal import show
from patchpool.messages import byte_size


@click.command()
@flags.model
@flags.output("FILE.onnx", "The file to write.")
def export(model_path: str, output: str) -> None:
    """Convert a model to ONNX."""
    from patchpool.export import export_onnx
    from patchpool.model.storage import load_model

    check_outputs([output], [model_path])
    export_onnx(load_model(model_path), output)
    show(f"Wrote {output} ({byte_size(Path(output).stat().st_size)}).")
