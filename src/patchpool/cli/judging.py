"""`patchpool inspect`, `evaluate` and `report`."""

import time
from pathlib import Path

from patchpool import progress
from patchpool.cli.flags import Values
from patchpool.cli.outputs import check_outputs
from patchpool.cli.session import session
from patchpool.cli.terminal import show, show_result
from patchpool.cli.wording import byte_size, evaluation_lines, model_lines
from patchpool.datasets import Dataset, read_dataset
from patchpool.errors import OptionError
from patchpool.evaluation.scoring import evaluate
from patchpool.model.description import describe
from patchpool.model.model import Model
from patchpool.model.storage import load_model

_ABOUT_THE_MODEL = ("kind", "classes", "atoms", "features", "threshold")


def run_inspect(model_path: str, json: bool) -> None:
    """Describe a model's file."""
    values = describe(load_model(model_path)) | {"bytes": Path(model_path).stat().st_size}
    title = f"{model_path}, a {values['kind']} ({byte_size(values['bytes'])}):"
    show_result(values, [title, *model_lines(values)], json=json)


def run_evaluate(
    model_path: str, data: str, json: bool, loading: Values, reading: Values, resources: Values
) -> None:
    """Print a model's scores on a data set."""
    started, model = time.monotonic(), load_model(model_path)
    with session(resources) as executor:
        test = _read_for(model, data, reading)
        found = evaluate(model, test.images, test.labels, executor, groups=test.groups, **loading)
    about = describe(model)
    values = found.metrics | {name: about[name] for name in _ABOUT_THE_MODEL}
    values |= {"bytes_read": executor.bytes_read, "seconds": round(time.monotonic() - started, 2)}
    show_result(values, evaluation_lines(found.metrics, found.class_names), json=json)


def run_report(
    model_path: str, data: str, output: str, loading: Values, reading: Values, resources: Values
) -> None:
    """Write the page for a model and a data set."""
    from patchpool.report import write_report

    check_outputs([output], [model_path, data])
    model = load_model(model_path)
    with session(resources) as executor:
        test = _read_for(model, data, reading)
        write_report(
            model,
            test.images,
            test.labels,
            output,
            executor,
            held_out=False,
            groups=test.groups,
            **loading,
        )
    show(f"Wrote {output}.")


def _read_for(model: Model, data: str, reading: Values) -> Dataset:
    if reading["regression"] and model.classes is not None:
        raise OptionError("--regression does not apply: this model is a classifier")
    reading = reading | {"regression": model.classes is None}
    dataset = read_dataset(data, split="test", **reading)
    for note in dataset.notes:
        progress.note(note)
    return dataset
