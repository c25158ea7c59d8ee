"""`patchpool adapt`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, switch
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import show_result


@click.command(cls=Sectioned)
@flags.model
@click.argument("paths", metavar="DATA...", nargs=-1, required=True)
@flags.output("MODEL", "The adapted model to write.")
@switch("--same-mix", "Promise that classes or targets are mixed as in training.")
@flags.json
@flags.input_range
@flags.finding
@flags.resources
def adapt(
    model_path: str,
    paths: tuple[str, ...],
    output: str,
    same_mix: bool,
    json: bool,
    input_range: flags.Range,
    finding: Values,
    resources: Values,
) -> None:
    """Adjust a model to a new camera or light, without labels.

    DATA should hold every class.
    """
    from patchpool.datasets import find_images
    from patchpool.model.storage import load_model, save_model
    from patchpool.updating import adaptation

    check_outputs([output], [*paths, finding.get("images")])  # The output may replace the model.
    check_formats(model=output)
    (model := load_model(model_path)).task.allow(adapt=True)
    with session(resources) as executor:
        images = find_images(paths, **finding).in_range(input_range)
        model = adaptation.adapt(model, images, executor, same_mix=same_mix)
    save_model(model, output)
    show_result(model.describe(), [f"Saved {output}."], json=json)
