"""`patchpool scan`."""

from typing import Any

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_outputs
from patchpool.cli.terminal import show_result


def _class_colour(text: str) -> tuple[str, str]:
    name, equals, colour = text.rpartition("=")
    if not equals:
        raise click.BadParameter(f"{text!r} is not a class and its colour, such as water=navy.")
    return name, colour


@click.command(cls=Sectioned)
@flags.model
@click.argument("image")
@flags.output("MAP", "The picture of the classes: .png or .tif.")
@flag("--tile", "PX|HxW", flags.sides, "A tile's side in the scene, or its height and width.")
@flag("--stride", "PX|HxW", flags.sides, "The step between tiles.  [default: a whole tile]")
@click.option(
    "--table", "table_path", metavar="FILE.csv", help="The table of tiles or classes to write."
)
@click.option(
    "--objects",
    "objects_path",
    metavar="FILE",
    help="Write a segmenter's objects: .csv, .geojson or .gpkg.",
)
@flags.measuring
@flags.switch("--any-resolution", "Let a segmenter map pixels of another size on the ground.")
@flag(
    "--colour",
    "CLASS=COLOUR",
    _class_colour,
    "Such as water=navy. It can be repeated.",
    multiple=True,
)
@flags.switch("--probability-band", "Give a .tif map a second band, of probabilities.")
@flags.json
@flags.min_confidence
@flags.input_range
@flags.resources
def scan(
    model_path: str,
    image: str,
    output: str,
    json: bool,
    measuring: Values,
    resources: Values,
    **scanning: Any,
) -> None:
    """Map one large image, such as a slide or a satellite scene.

    A segmenter maps it pixel by pixel, and any other model tile by tile.
    """
    from patchpool.cli.wording import scan_lines
    from patchpool.model.storage import load_model
    from patchpool.scenes import scan_scene

    check_outputs([output], [model_path, image], pictures=True)
    check_outputs([scanning["table_path"], scanning["objects_path"]], [model_path, image])
    model, scanning["colours"] = load_model(model_path), dict(scanning.pop("colour"))
    with session(resources) as executor:
        summary = scan_scene(model, image, output, executor, **scanning, **measuring)
    show_result(summary, scan_lines(summary), json=json)
