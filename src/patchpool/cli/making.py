"""`patchpool adapt`, `explain`, `export`, `scan` and `reproduce`.

Each imports its own part of the library, since some of those load Matplotlib or need an extra.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from patchpool import progress
from patchpool.cli.flags import Values
from patchpool.cli.outputs import check_outputs
from patchpool.cli.session import session
from patchpool.cli.terminal import show, show_result
from patchpool.cli.wording import byte_size, scan_lines
from patchpool.datasets import find_images, read_dataset
from patchpool.errors import OptionError
from patchpool.model.description import describe
from patchpool.model.labels import class_name, class_number
from patchpool.model.storage import load_model, save_model

Range = Sequence[float] | None


def run_adapt(
    model_path: str,
    paths: Sequence[str],
    output: str,
    same_mix: bool,
    json: bool,
    input_range: Range,
    resources: Values,
) -> None:
    """Write an adapted model, which may replace the one that it is made from."""
    from patchpool.updating.adaptation import adapt

    check_outputs([output], paths)
    model, images = load_model(model_path), find_images(paths)
    with session(resources) as executor:
        model = adapt(model, images, executor, input_range=input_range, same_mix=same_mix)
    save_model(model, output)
    show_result(describe(model), [f"Saved {output}."], json=json)


def run_explain(
    model_path: str,
    image: str,
    output: str,
    label: str | None,
    json: bool,
    input_range: Range,
    resources: Values,
) -> None:
    """Write the heat map of one image."""
    from patchpool.report import save_explanation

    check_outputs([output], [model_path, image], pictures=True)
    model, images = load_model(model_path), find_images(image)
    if len(images) != 1:
        raise OptionError(f"explain takes one image, and {image} holds {len(images):,}")
    number = None
    if label is not None:
        if model.classes is None:
            raise OptionError(f"--class does not apply to {model_path}, a regressor")
        number = class_number(model.classes, label)
    with session(resources):
        found = save_explanation(model, images, output, output=number, input_range=input_range)
    name = None if model.classes is None else class_name(model.classes[found.output])
    score, constant = float(found.score), float(found.constant)
    values = {"path": image, "label": name, "score": score, "constant": constant}
    subject = "The predicted value" if name is None else f"The score for {name}"
    parts = f"{score - constant:.4g} from the map, and a constant of {constant:.4g}"
    show_result(values, [f"Wrote {output}. {subject} is {score:.4g}: {parts}."], json=json)


def run_export(model_path: str, output: str) -> None:
    """Write a model as ONNX."""
    from patchpool.export import export_onnx

    check_outputs([output], [model_path])
    export_onnx(load_model(model_path), output)
    show(f"Wrote {output} ({byte_size(Path(output).stat().st_size)}).")


def run_scan(
    model_path: str,
    image: str,
    output: str,
    table_path: str | None,
    json: bool,
    resources: Values,
    **scanning: Any,
) -> None:
    """Write the map of a scene, and its table of tiles."""
    from patchpool.scenes import scan_scene

    check_outputs([output], [model_path, image], pictures=True)
    check_outputs([table_path], [model_path, image])
    model = load_model(model_path)
    with session(resources) as executor:
        summary = scan_scene(model, image, output, executor, table_path=table_path, **scanning)
    show_result(summary, scan_lines(summary), json=json)


def run_reproduce(
    train: str,
    test: str,
    output: str,
    only: str | None,
    quick: bool,
    seed: int | None,
    json: bool,
    resources: Values,
) -> None:
    """Write the paper's table and figure into a folder."""
    from patchpool.paper import reproduce

    with session(resources) as executor:
        sets = read_dataset(train, split="train"), read_dataset(test, split="test")
        for note in sets[0].notes + sets[1].notes:
            progress.note(note)
        results = reproduce(*sets, output, executor, only=only, quick=quick, seed=seed or 0)
    show_result(results, [f"Wrote {path}." for path in results["files"]], json=json)
