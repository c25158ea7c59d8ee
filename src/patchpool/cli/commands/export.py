"""`patchpool export`."""

from pathlib import Path
from typing import Any

import click

from patchpool import progress
from patchpool.cli import flags
from patchpool.cli.listeners import Notes
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import show
from patchpool.messages import byte_size


@click.command()
@flags.model
@flags.output("FILE.onnx", "The file to write.")
@flags.flag(
    "--frame",
    "HxW",
    flags.sides,
    "Write a plain graph for one frame of this size, as OpenCV needs.",
)
@flags.switch("--bgr", "Take colours in OpenCV's order.")
@flags.switch("--heat-map", "Add the heat map as an output.")
def export(model_path: str, output: str, **form: Any) -> None:
    """Convert a model to ONNX."""
    from patchpool.export import export_onnx
    from patchpool.model.storage import load_model

    check_outputs([output, f"{output}.json"], [model_path])
    check_formats(export=output)
    with progress.listening(Notes()):
        export_onnx(load_model(model_path), output, **form)
    show(f"Wrote {output} ({byte_size(Path(output).stat().st_size)}), and {output}.json.")
