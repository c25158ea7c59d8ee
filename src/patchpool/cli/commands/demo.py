"""`patchpool demo`."""

import tempfile
from pathlib import Path

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import show

_TEST_IMAGES = 797
_EXAMPLES = 5


@click.command()
@flags.output("MODEL", "Keep the model in this file.", required=False)
@flags.json
@flags.resources
def demo(output: str | None, json: bool, resources: Values) -> None:
    """Train, evaluate and predict on handwritten digits.

    They come with scikit-learn, so nothing is downloaded.
    """
    from sklearn.datasets import load_digits

    from patchpool.cli.next_commands import command_line
    from patchpool.cli.rows import prediction_rows, text_line
    from patchpool.cli.training import supervised, train_and_show
    from patchpool.datasets import Dataset
    from patchpool.images import as_images
    from patchpool.model.prediction import predict
    from patchpool.training.options import Options

    check_outputs([output], [])
    check_formats(model=output)
    digits = load_digits()
    everything = Dataset(as_images(digits.images), digits.target.astype(str))
    train, test = everything.take(slice(-_TEST_IMAGES)), everything.take(slice(-_TEST_IMAGES, None))
    with (
        session(resources, repeats_cautions=not json) as executor,
        tempfile.TemporaryDirectory() as folder,
    ):
        path = output or str(Path(folder) / "digits.safetensors")
        model = train_and_show(
            train, test, supervised(Options()), executor, path, json=json, keep=bool(output)
        )
        if json:
            return
        names = [f"a handwritten {label}" for label in test.labels[:_EXAMPLES]]
        rows = prediction_rows(model.task, names, predict(model, test.images[:_EXAMPLES], executor))
    show(
        "",
        "The test digits are not a random draw from the set, so they can score below the estimate.",
        "Images from another day or camera may do the same, which is what a test set is for.",
        "",
        "Predictions for the first test images:",
        *(f"  {text_line(model.task, row)}" for row in rows),
    )
    own = command_line("train", "FOLDER", "-o", "model.safetensors")
    show("", "Next, with a FOLDER that holds a folder of your images for each class:", f"  {own}")
