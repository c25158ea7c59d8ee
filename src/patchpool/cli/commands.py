"""Every command's arguments and help. Their work is imported only when they run."""

from typing import Any

import click

from patchpool import __version__
from patchpool.cli import flags
from patchpool.cli.flags import flag, switch

_model = click.argument("model_path", metavar="MODEL")
_data = click.argument("data")


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class _WithOptionalCsvFile(click.Command):
    """Click would take any word after `--csv` as the file to write, even the model or an image."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [
            "--csv=-" if word == "--csv" and not _names_csv(following) else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, words)


def _names_csv(word: str) -> bool:
    return word == "-" or word.lower().endswith(".csv")


@click.group(cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="patchpool %(version)s")
def patchpool() -> None:
    """Train small, explainable image classifiers on a CPU.

    \b
    Start with:
      patchpool train FOLDER -o model.safetensors
      patchpool predict model.safetensors IMAGE...
    """


@patchpool.command()
@flags.output("MODEL", "Keep the model in this file.", required=False)
@flags.json
@flags.resources
def demo(**values: Any) -> None:
    """Train, evaluate and predict on handwritten digits.

    They come with scikit-learn, so nothing is downloaded.
    """
    from patchpool.cli.demo import run_demo

    run_demo(**values)


@patchpool.command()
@_data
@flags.output("MODEL", "The model file to write, such as model.safetensors.")
@flag("--test", "DATA", str, "Score the saved model on these images.")
@flag("--report", "FILE", str, "Write an HTML report on the test or held-out images.")
@flags.json
@flags.training
@flags.reading
@flags.resources
def train(**values: Any) -> None:
    """Train a model on labelled images.

    DATA is a folder of class folders, a zip of one, a CSV of paths and labels, or an .npz file.
    Settings that are left out are chosen from the training images.
    """
    from patchpool.cli.training import run_train

    run_train(**values)


@patchpool.command()
@_model
@_data
@flags.json
@flags.loading
@flags.reading
@flags.resources
def evaluate(**values: Any) -> None:
    """Score a model on labelled images.

    If DATA holds splits, its test split is used.
    """
    from patchpool.cli.judging import run_evaluate

    run_evaluate(**values)


@patchpool.command(cls=_WithOptionalCsvFile)
@_model
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@switch("--json", "Print one JSON object for each image.")
@flag("--csv", "[FILE.csv]", str, "Print CSV, or write it to this file.")
@flags.min_confidence
@flags.input_range
@flags.resources
def predict(**values: Any) -> None:
    """Label images.

    A PATH is an image, or a folder, zip, CSV or .npz file of images. An image that cannot be read
    gets an error row, and makes the exit status 1.
    """
    from patchpool.cli.predicting import run_predict

    run_predict(**values)


@patchpool.command()
@_model
@flags.json
def inspect(**values: Any) -> None:
    """Describe a model, and what to expect of it."""
    from patchpool.cli.judging import run_inspect

    run_inspect(**values)


@patchpool.command()
@_model
@click.argument("paths", metavar="DATA...", nargs=-1, required=True)
@flags.output("MODEL", "The adapted model to write.")
@switch("--same-mix", "Promise that classes or targets are mixed as in training.")
@flags.json
@flags.input_range
@flags.resources
def adapt(**values: Any) -> None:
    """Adjust a model to a new camera or light, without labels.

    DATA should hold every class.
    """
    from patchpool.cli.making import run_adapt

    run_adapt(**values)


@patchpool.command()
@_model
@click.argument("image")
@flags.output("PNG", "The picture to write.")
@click.option("--class", "label", metavar="CLASS", help="Explain this class, not the answer.")
@flags.json
@flags.input_range
@flags.resources
def explain(**values: Any) -> None:
    """Draw the evidence for and against a class in one image."""
    from patchpool.cli.making import run_explain

    run_explain(**values)


@patchpool.command()
@_model
@_data
@flags.output("HTML", "The page to write.")
@flags.loading
@flags.reading
@flags.resources
def report(**values: Any) -> None:
    """Write one HTML page on how a model does on labelled images.

    Give images that it was not trained on. If DATA holds splits, its test split is used.
    """
    from patchpool.cli.judging import run_report

    run_report(**values)


@patchpool.command()
@_model
@flags.output("FILE.onnx", "The file to write.")
def export(**values: Any) -> None:
    """Convert a model to ONNX."""
    from patchpool.cli.making import run_export

    run_export(**values)


@patchpool.command()
@_model
@click.argument("image")
@flags.output("MAP", "The picture of the classes: .png or .tif.")
@flag("--tile", "PX|HxW", flags.sides, "A tile's side in the scene, or its height and width.")
@flag("--stride", "PX|HxW", flags.sides, "The step between tiles.  [default: a whole tile]")
@click.option("--table", "table_path", metavar="FILE.csv", help="The table of tiles to write.")
@flags.json
@flags.min_confidence
@flags.input_range
@flags.resources
def scan(**values: Any) -> None:
    """Classify one large scene, tile by tile."""
    from patchpool.cli.making import run_scan

    run_scan(**values)


@patchpool.command()
@click.argument("train")
@click.argument("test")
@flags.output("FOLDER", "The folder for the table and the figure.")
@flag("--only", None, click.Choice(["table", "figure"]), "Make only one of the two.")
@switch("--quick", "Run a small version.")
@flags.seed
@flags.json
@flags.resources
def reproduce(**values: Any) -> None:
    """Rerun the paper's Table 1 and Figure 3.

    The paper's TRAIN and TEST are CIFAR-10's.
    """
    from patchpool.cli.making import run_reproduce

    run_reproduce(**values)
