"""`patchpool explain`."""

from pathlib import Path

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_outputs, refuse_input
from patchpool.cli.terminal import show_result
from patchpool.errors import OptionError
from patchpool.files import EXTENSIONS, check_extension


@click.command(cls=Sectioned)
@flags.model
@click.argument("image", metavar="PATH")
@flags.output(
    "PICTURE|FOLDER", "The .png, .svg or .pdf to write, or for several images their folder."
)
@click.option(
    "--class", "label", metavar="CLASS", help="Explain this class or tag, not the answer."
)
@flags.json
@flags.input_range
@flags.finding
@flags.resources
def explain(
    model_path: str,
    image: str,
    output: str,
    label: str | None,
    json: bool,
    input_range: flags.Range,
    finding: Values,
    resources: Values,
) -> None:
    """Draw where in an image the answer comes from.

    It shows the evidence for a class, a tag or a number, a detector's flaws, or a segmenter's
    outlines. PATH is an image, or a folder, archive or table of images.
    """
    from patchpool.cli.derived_files import derived_paths
    from patchpool.cli.explaining import explain_each
    from patchpool.datasets import find_images
    from patchpool.images.batches import refuse_unreadable
    from patchpool.images.formats import has_image_suffix
    from patchpool.model.storage import load_model
    from patchpool.report.figure import picture_format
    from patchpool.tasks.labels import class_number

    inputs = [image, finding.get("images")]
    is_named = has_image_suffix(output) or output.lower().endswith(EXTENSIONS["explanation"])
    if is_picture := is_named and not Path(output).is_dir():
        picture_format(Path(output))
        check_outputs([output], [model_path, *inputs], pictures=True)
    check_extension(output, "explanation")
    task = (model := load_model(model_path)).task
    task.allow(**{"class": label is not None})
    number = None if label is None else class_number(task.classes, label, task.class_noun)
    with session(resources, bars=False) as executor:
        folders, failures = [] if is_picture else [output], {}
        images = find_images(image, **finding, output_folders=folders).in_range(input_range)
        if is_picture and len(images) != 1:
            raise OptionError(
                f"{image} holds {len(images):,} images, so -o must name a folder, not {output}"
            )
        refuse_input(output, images.names)
        paths = [Path(output)] if is_picture else derived_paths(images.names, output, inputs)
        for at, told in enumerate(explain_each(model.head, model, images, paths, number, executor)):
            if isinstance(told, str):
                failures[at] = told
            else:
                show_result(told[0], [told[1]], json=json)
    refuse_unreadable(failures)
