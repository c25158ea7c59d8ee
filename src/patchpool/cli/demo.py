"""`patchpool demo`."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_digits

from patchpool.cli.flags import Values
from patchpool.cli.outputs import check_outputs
from patchpool.cli.rows import prediction_rows, text_line
from patchpool.cli.session import session
from patchpool.cli.terminal import show
from patchpool.cli.training import train_and_show
from patchpool.datasets import Dataset
from patchpool.images import as_images
from patchpool.model.prediction import predict
from patchpool.training.options import Options

_TEST_IMAGES = 797
_EXAMPLES = 5


def run_demo(output: str | None, json: bool, resources: Values) -> None:
    """Do what `train --test` and `predict` do, with the default settings."""
    check_outputs([output], [])
    digits = load_digits()
    images, labels = as_images(digits.images), digits.target.astype(str)
    train, test = (
        Dataset(images[part], labels[part])
        for part in (slice(-_TEST_IMAGES), slice(-_TEST_IMAGES, None))
    )
    with session(resources) as executor, tempfile.TemporaryDirectory() as folder:
        path = output or str(Path(folder) / "digits.safetensors")
        model = train_and_show(train, test, Options(), executor, path, json=json, keep=bool(output))
        if json:
            return
        names = [f"a handwritten {label}" for label in test.labels[:_EXAMPLES]]
        rows = prediction_rows(model, names, predict(model, test.images[:_EXAMPLES], executor))
    show("", "Predictions for the first test images:", *(f"  {text_line(row)}" for row in rows))
    show("", "Now try a folder of class folders: patchpool train FOLDER -o model.safetensors")
