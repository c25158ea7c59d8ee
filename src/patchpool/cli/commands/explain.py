"""`patchpool explain`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values
from patchpool.cli.outputs import check_outputs
from patchpool.cli.session import session
from patchpool.cli.terminal import show_result
from patchpool.errors import OptionError


@click.command()
@flags.model
@click.argument("image")
@flags.output("PNG", "The picture to write.")
@click.option("--class", "label", metavar="CLASS", help="Explain this class, not the answer.")
@flags.json
@flags.input_range
@flags.resources
def explain(
    model_path: str,
    image: str,
    output: str,
    label: str | None,
    json: bool,
    input_range: flags.Range,
    resources: Values,
) -> None:
    """Draw the evidence for and against a class in one image."""
    from patchpool.datasets import find_images
    from patchpool.model.labels import class_number
    from patchpool.model.storage import load_model
    from patchpool.model.task import Classification
    from patchpool.report import save_explanation

    check_outputs([output], [model_path, image], pictures=True)
    model, images = load_model(model_path), find_images(image).in_range(input_range)
    if len(images) != 1:
        raise OptionError(f"explain takes one image, and {image} holds {len(images):,}")
    number = None if label is None else class_number(model.classification("class").classes, label)
    with session(resources):
        found = save_explanation(model, images, output, output=number)
    name = model.task.names[found.output] if isinstance(model.task, Classification) else None
    score, constant = found.score, found.constant
    values = {"path": image, "label": name, "score": score, "constant": constant}
    subject = "The predicted value" if name is None else f"The score for {name}"
    parts = f"{score - constant:.4g} from the map, and a constant of {constant:.4g}"
    show_result(values, [f"Wrote {output}. {subject} is {score:.4g}: {parts}."], json=json)
