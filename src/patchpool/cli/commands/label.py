"""`patchpool label`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag, switch
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import show
from patchpool.errors import OptionError, import_extra


def page_flags(command: flags.Command) -> flags.Command:
    """Declare the flags of a command that opens a page."""
    model = "The model to save at the end.  [default: model.safetensors]"
    port = "The port to listen on.  [default: any]"
    command = switch("--no-browser", "Only print the link.")(command)
    command = flag("--port", "N", click.IntRange(0, 65535), port, default=0)(command)
    return flags.output("MODEL", model, required=False)(command)


@click.command(cls=Sectioned)
@click.argument("data")
@flag(
    "--labels",
    "FILE.csv",
    str,
    "The table to keep the labels in.  [default: DATA's own, or DATA/labels.csv]",
)
@switch("--afresh", "Start a new table with no labels, whatever the folders are named.")
@page_flags
@flags.looking
@flags.input_range
@flags.reading
@flags.resources
def label(
    data: str,
    labels: str | None,
    afresh: bool,
    output: str | None,
    port: int,
    no_browser: bool,
    looking: Values,
    input_range: flags.Range,
    reading: Values,
    resources: Values,
) -> None:
    """Label images in the browser, with a model's help.

    DATA is a folder, an archive or a table. It opens with any labels that train would find.
    Every change is saved at once. Run it again to go on.
    """
    if reading["tags"]:
        raise OptionError(
            "The page gives each image one class, so `tags` does not apply. To check a table of "
            "tags, use patchpool review --tags"
        )
    for module in ("starlette", "uvicorn"):
        import_extra(module, "label", "Labelling")
    from patchpool.labelling.routes import label_routes
    from patchpool.labelling.server import serving
    from patchpool.labelling.source import open_source
    from patchpool.labelling.workspace import Workspace
    from patchpool.training.options import Options

    check_formats(model=output, table=labels)
    with session(resources) as executor:
        source = open_source(data, labels, reading, afresh)
        check_outputs([output], [data, str(source.table), reading.get("images")])
        workspace = Workspace(source, output, Options(**looking), input_range, resources)
        with serving("label.html", label_routes(workspace), port, browser=not no_browser) as link:
            show(f"Label at {link}", f"Labels are saved in {workspace.table.path}. Ctrl-C stops.")
            workspace.encode(executor)
            workspace.saver.finished.wait()
    show(
        f"Labelled {workspace.state([])['labelled']:,} images."
        + f" Saved {workspace.saver.output}." * workspace.saver.saved
    )
