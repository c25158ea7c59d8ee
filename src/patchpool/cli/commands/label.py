"""`patchpool label`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag, switch
from patchpool.cli.outputs import check_outputs
from patchpool.cli.session import session
from patchpool.cli.terminal import show
from patchpool.errors import import_extra


@click.command()
@click.argument("folder")
@flag("--labels", "FILE.csv", str, "The table to keep the labels in.  [default: FOLDER/labels.csv]")
@flags.output(
    "MODEL", "The model to save at the end.  [default: model.safetensors]", required=False
)
@flag("--port", "N", click.IntRange(0, 65535), "The port to listen on.  [default: any]", default=0)
@switch("--no-browser", "Only print the link.")
@flags.looking
@flags.input_range
@flags.resources
def label(
    folder: str,
    labels: str | None,
    output: str | None,
    port: int,
    no_browser: bool,
    looking: Values,
    input_range: flags.Range,
    resources: Values,
) -> None:
    """Label a folder of images in the browser, with a model's help.

    Every change is saved at once. Run it again to go on.
    """
    for module in ("starlette", "uvicorn"):
        import_extra(module, "label", "Labelling")
    from patchpool.labelling.server import serving
    from patchpool.labelling.workspace import Workspace
    from patchpool.training.options import Options

    check_outputs([labels, output], [folder])
    with session(resources) as executor:
        workspace = Workspace(folder, labels, output, Options(**looking), input_range, resources)
        with serving(workspace, port, browser=not no_browser) as link:
            show(f"Label at {link}", f"Labels are saved in {workspace.table.path}. Ctrl-C stops.")
            workspace.encode(executor)
            workspace.finished.wait()
    show(
        f"Labelled {len(workspace.table.labels):,} images."
        + f" Saved {workspace.output}." * workspace.saved
    )
