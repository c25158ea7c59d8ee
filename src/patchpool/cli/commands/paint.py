"""`patchpool paint`."""

import click

from patchpool.cli import flags
from patchpool.cli.commands.label import page_flags
from patchpool.cli.flags import Values
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import show
from patchpool.errors import import_extra
from patchpool.messages import counted


@click.command(cls=Sectioned)
@click.argument("folder")
@page_flags
@flags.painting
@flags.measuring
@flags.input_range
@flags.flag("--exclude", "PATTERN", str, "Leave out files, such as '*_old.png'.", multiple=True)
@flags.flag("--threads", "N", int, "Threads to use.  [default: all cores]")
def paint(
    folder: str,
    output: str | None,
    port: int,
    no_browser: bool,
    painting: Values,
    measuring: Values,
    input_range: flags.Range,
    exclude: tuple[str, ...],
    threads: int | None,
) -> None:
    """Paint a few strokes in the browser, and get a segmenter.

    FOLDER holds images, and any masks, which open for correction. Every stroke is saved at once, in
    masks that train --segment reads. Run it again to go on.
    """
    for module in ("starlette", "uvicorn"):
        import_extra(module, "label", "Painting")
    from patchpool.labelling.server import serving
    from patchpool.painting.routes import paint_routes
    from patchpool.painting.studio import Studio
    from patchpool.training.options import SegmenterOptions

    options = SegmenterOptions(**painting, **measuring)
    check_formats(model=output)
    check_outputs([output], [folder])
    with session({"threads": threads}) as executor:
        studio = Studio(folder, output, options, executor, input_range, exclude)
        routes, saver = paint_routes(studio), studio.saver
        with (
            studio.tutor.running(),
            serving(
                "paint.html", routes, port, browser=not no_browser, package="patchpool.painting"
            ) as link,
        ):
            show(f"Paint at {link}", f"Strokes are saved as masks in {folder}. Ctrl-C stops.")
            saver.finished.wait()
    painted = counted(len(studio.editor.now.masks), "image")
    show(f"Strokes are saved for {painted}." + f" Saved {saver.output}." * saver.saved)
