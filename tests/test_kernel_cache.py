"""No edit or upgrade runs a stale kernel. Each run is a new process, on a cut-down package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import patchpool

TOY = {
    "toy/__init__.py": "",
    "toy/constants.py": "STEP = 1\nNAMES = [name for name in 'abc' if name in {'a', 'b', 'c'}]\n",
    "toy/limits.py": "from patchpool.toy.constants import STEP\nLIMIT = 2 * STEP\n",
    "toy/unrelated.py": "SIZE = 1\n",
    "toy/callee.py": """
from patchpool.jit import subroutine

@subroutine
def scaled(x):
    return 10 * x
""",
    "toy/caller.py": """
import numpy as np
from patchpool.jit import kernel
from patchpool.simd import larger, pointer, splat, store
from patchpool.toy import limits
from patchpool.toy.callee import scaled

@kernel
def answer(out, x):
    store(pointer(out), 0, larger(splat(x), splat(5)) + splat(1))
    out[1] = scaled(x)
    out[2] = limits.LIMIT
    out[3] = 1 / (x - 3)

def show():
    out = np.zeros(16, np.float32)
    try:
        answer(out, 3)
    except ZeroDivisionError:
        out[3] = -1
    print(*out[:4].tolist(), "loaded" if answer.stats.cache_hits else "compiled")
""",
}
SHOW = "from patchpool.toy.caller import show; show()"
FIRST = "6.0 30.0 2.0 inf"


class Package:
    def __init__(self, root):
        self.root, self.folder = root, root / "patchpool"

    def run(self, code=SHOW, **environment):
        inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
        inherited |= {"PYTHONPATH": str(self.root), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", code]
        return subprocess.check_output(command, env=inherited | environment, text=True).strip()

    def edit(self, name, old, new):
        """Change a file and keep its date, as an installer may."""
        path = self.folder / name
        before, text = path.stat(), path.read_text("utf-8")
        assert text.count(old) == 1
        path.write_text(text.replace(old, new), "utf-8")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def cached(self):
        return sorted(self.root.rglob("*.nb[ci]*"))


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    package, source = Package(tmp_path_factory.mktemp("compiled")), Path(patchpool.__path__[0])
    shutil.copytree(source / "jit", package.folder / "jit", ignore=shutil.ignore_patterns("*.pyc"))
    for name in ("__init__.py", "errors.py", "simd.py"):
        shutil.copy(source / name, package.folder)
    (package.folder / "toy").mkdir()
    for name, text in TOY.items():
        (package.folder / name).write_text(text)
    assert package.run() == f"{FIRST} compiled"
    return package


@pytest.fixture
def package(compiled, tmp_path):
    return Package(shutil.copytree(compiled.root, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("toy/caller.py", "splat(5)", "splat(7)", "8.0 30.0 2.0 inf"),
        ("toy/callee.py", "10 * x", "10 + x", "6.0 13.0 2.0 inf"),
        ("toy/constants.py", "STEP = 1", "STEP = 4", "6.0 30.0 8.0 inf"),
        ("simd.py", "llvm.maxnum", "llvm.minnum", "4.0 30.0 2.0 inf"),
        ("simd.py", 'add, "fadd"', 'add, "fsub"', "4.0 30.0 2.0 inf"),
        ("jit/__init__.py", '"numpy"', '"python"', "6.0 30.0 2.0 -1.0"),
    ],
    ids=["kernel", "callee", "constant", "intrinsic", "operator", "options"],
)
def test_an_edit_reaches_the_kernel_and_replaces_its_files(package, name, old, new, expected):
    package.edit(name, old, new)
    assert package.run() == f"{expected} compiled"
    assert len(package.cached()) == 2


def test_new_dates_comments_and_unrelated_edits_compile_nothing(package):
    package.edit("toy/unrelated.py", "1", "2")
    package.edit("toy/caller.py", "@kernel", "# A remark.\n@kernel")
    for path in package.folder.rglob("*.py"):
        os.utime(path, (1e9, 1e9))
    for seed in "12":  # The second run reads the bytecode that the first wrote.
        assert package.run(PYTHONDONTWRITEBYTECODE="", PYTHONHASHSEED=seed) == f"{FIRST} loaded"


def test_another_numpy_compiles_again(package):
    assert package.run(f"import numpy; numpy.__version__ += '.1'; {SHOW}") == f"{FIRST} compiled"


def test_an_upgrade_under_a_running_process_leaves_no_old_code_behind(package):
    upgrade = (
        "import pathlib, patchpool.jit, patchpool.toy.constants as old; "
        "pathlib.Path(old.__file__).write_text('STEP = 4')"
    )
    assert package.run(f"{upgrade}; {SHOW}") == f"{FIRST} compiled"
    assert package.run() == "6.0 30.0 8.0 inf compiled"


def test_outdated_bytecode_leaves_no_old_code_behind(package):
    package.run("import patchpool.toy.callee", PYTHONDONTWRITEBYTECODE="")
    package.edit("toy/callee.py", "10 * x", "20 * x")
    assert package.run().startswith(
        FIRST
    )  # Python itself misses an edit of the same size and date.
    os.utime(package.folder / "toy/callee.py", (1e9, 1e9))
    assert package.run() == "6.0 60.0 2.0 inf compiled"


def test_a_failed_write_does_not_revive_old_code(package):
    package.edit("toy/callee.py", "10 * x", "20 * x")
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))"
    assert package.run(f"{full_disk}; {SHOW}") == "6.0 60.0 2.0 inf compiled"
    assert [path.suffix for path in package.cached()] == [".nbi"]
    assert package.run() == "6.0 60.0 2.0 inf compiled"


def test_files_of_kernels_that_are_gone_are_removed_and_others_stay(package):
    shutil.copy(package.folder / "toy/caller.py", package.folder / "toy/second.py")
    package.run(SHOW.replace("caller", "second"))
    assert len(package.cached()) == 4
    (package.folder / "toy/second.py").rename(package.folder / "toy/third.py")
    package.run(SHOW.replace("caller", "third"))
    modules = [path.name.partition("-")[0] for path in package.cached()]
    assert modules == 2 * ["patchpool.toy.caller"] + 2 * ["patchpool.toy.third"]


def test_recompile_passes_the_cache_by(package):
    code = f"{SHOW}; from patchpool.toy import caller; caller.limits.LIMIT = 9; "
    assert package.run(f"{code}caller.answer.recompile(); show()").split()[-3] == "9.0"


def test_a_bundled_application_is_compiled_once_for_each_executable(package):
    executable = package.root / "application"
    code = f"import sys, numba; sys.frozen = True; sys.executable = {str(executable)!r}; {SHOW}"
    executable.write_text("first")
    assert [package.run(code), package.run(code)] == [f"{FIRST} compiled", f"{FIRST} loaded"]
    executable.write_text("second")
    assert package.run(code) == f"{FIRST} compiled"
