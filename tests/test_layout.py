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
    ["labelling"],
    ["paper", "report", "export", "scenes"],
    ["updating", "anomaly"],
    ["training"],
    ["evaluation"],
    ["model", "datasets"],
    ["features", "batchnorm"],
    ["images"],
    ["shards"],
    ["simd"],
    ["eigen", "files", "jit", "messages", "progress", "spreadsheet", "threads"],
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
