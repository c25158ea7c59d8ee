"""Imports follow the layout, and prediction needs no scikit-learn."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import patchpool

PACKAGE = Path(patchpool.__file__).parent
# A part imports only from itself and from the rows below its own.
ROWS = [
    ["__main__"],
    ["cli"],
    ["estimators"],
    ["painting"],
    ["labelling"],
    ["paper", "report", "export", "scenes"],
    ["updating", "anomaly", "segmentation"],
    ["training"],
    ["evaluation"],
    ["model"],
    ["tasks"],
    ["datasets", "stats"],
    ["features", "batchnorm"],
    ["images", "network"],
    ["shards"],
    ["simd", "table_marks"],
    ["eigen", "files", "jit", "messages", "progress", "spreadsheet", "stored", "threads"],
    ["errors", "__init__", "__version__"],
]
DEPTH = {part: depth for depth, row in enumerate(ROWS) for part in row}
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
    for path in sorted(PACKAGE.rglob("*.py"))
}


def imports(module):
    """Yield the dotted name of everything that a module imports, even inside a function."""
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{source}.{alias.name}" for alias in node.names)


def part(name):
    return name.split(".")[1]


OWN_IMPORTS = [
    (module, name)
    for module in MODULES
    for name in imports(module)
    if name.startswith("patchpool.")
]


def test_every_part_has_a_row():
    assert set(map(part, MODULES)) == set(DEPTH) - {"__version__"}


def test_parts_import_only_from_rows_below():
    crossing = [(module, name) for module, name in OWN_IMPORTS if part(module) != part(name)]
    assert crossing
    assert [pair for pair in crossing if DEPTH[part(pair[0])] >= DEPTH[part(pair[1])]] == []


def test_private_names_stay_in_their_modules():
    private = [pair for pair in OWN_IMPORTS if "._" in pair[1] and not pair[1].endswith("__")]
    assert private == []


def test_nothing_from_the_model_down_names_scikit_learn():
    low = [module for module in MODULES if DEPTH[part(module)] >= DEPTH["model"]]
    assert [each for each in low if any(name.startswith("sklearn") for name in imports(each))] == []


def test_the_model_and_the_predict_command_load_no_scikit_learn():
    modules = [module for module in MODULES if part(module) == "model"]
    script = f"import sys, patchpool.cli.rows, {', '.join(modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "patchpool.model.prediction" in loaded and "sklearn" not in loaded


KINDS = {
    *("Classification", "Regression", "Detection", "ClassTargets", "ValueTargets"),
    *("Tagging", "TagTargets"),
    *("Segmentation", "PyramidEncoder", "NetworkHead", "SegmenterOptions"),
    *("Encoder", "DenseEncoder", "Head", "OneClassHead", "Model", "Options", "DetectorOptions"),
}
# Words whose truth, or whose comparison, can only be a way of asking what kind a model is.
KIND_WORDS = {"classifier", "regressor", "detector", "regression", "anomaly", "tagger"}
KIND_MARKS = {"classes", "takes", "map_shape", "probabilities", "decisions"}


def asks_the_kind(node):
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("isinstance", "issubclass"):
        return any(getattr(each, "id", "") in KINDS for each in ast.walk(node.args[1]))
    if not isinstance(node, ast.If | ast.IfExp):
        return False
    parts = list(ast.walk(node.test))
    if any(asks_the_kind(each) for each in parts):
        return False  # It is counted as a call.
    words = {getattr(each, "id", getattr(each, "value", None)) for each in parts}
    marks = {each.attr for each in parts if isinstance(each, ast.Attribute)}
    return bool(words & KIND_WORDS or (marks & KIND_MARKS and marks & {"task", "encoder"}))


def test_hardly_anything_outside_tasks_asks_what_kind_a_model_is():
    # The readers have no model yet, and only turn `regression` into numbers.
    outside = [module for module in MODULES if part(module) not in ("tasks", "datasets")]
    found = [
        f"{module}:{node.lineno}"
        for module in outside
        for node in ast.walk(ast.parse(MODULES[module].read_bytes()))
        if asks_the_kind(node)
    ]
    assert 0 < len(found) < 15, found
