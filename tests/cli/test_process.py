"""What only a real process shows: imports, pipes, signals and the kernels' cache."""

import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from synthetic import stripes

import patchpool

PATCHPOOL = [sys.executable, "-m", "patchpool"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals, pipes and modes")


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "patchpool", *arguments]
    lines = subprocess.run(command, check=True, **PIPES).stderr.splitlines()
    assert all(line.startswith("import time:") for line in lines)
    return {line.rpartition("|")[2].strip() for line in lines}


def test_help_imports_nothing_slow():
    modules = imported_by("--help")
    assert "click" in modules and not modules & {"numba", "numpy", "sklearn", "rich"}


def test_predict_neither_compiles_again_nor_imports_what_it_does_not_need(model, test_set):
    arguments = ["predict", model, test_set / "across/000.png"]
    subprocess.run([*PATCHPOOL, *arguments], check=True, **PIPES)
    modules = imported_by(*arguments)
    assert "numba" in modules
    assert not modules & {
        "sklearn",
        "scipy.special",
        "rich",
        "matplotlib",
        "psutil",
    }


@posix
def test_a_closed_pipe_ends_quietly(model, test_set):
    with subprocess.Popen([*PATCHPOOL, "predict", model, *[test_set] * 100], **PIPES) as process:
        assert "000.png" in process.stdout.readline()
        process.stdout.close()
        remarks = [line for line in process.stderr if not line.startswith("Compiling")]
    assert (process.returncode, remarks) == (0, [])


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_older_model_and_removes_scratch(tmp_path, number):
    images, labels = stripes(500)
    np.savez(tmp_path / "data.npz", images=images, labels=labels)
    (older := tmp_path / "model").write_text("older")
    (work := tmp_path / "work").mkdir()
    command = [*PATCHPOOL, "train", "data.npz", "-o", older, "--memory=1MB", "--work-dir", work]
    with subprocess.Popen([*command, "--preset=paper"], cwd=tmp_path, **PIPES) as process:
        next(line for line in process.stderr if line.startswith("Working at"))
        assert list(work.glob("patchpool-scratch-*"))
        process.send_signal(number)
        remarks = process.stderr.read()
    assert process.returncode == 128 + number
    assert remarks.endswith("Stopped.\n") and "Traceback" not in remarks
    assert older.read_text() == "older" and not list(work.glob("patchpool-scratch-*"))


@posix
def test_a_signal_ends_a_process_that_is_stuck_outside_python(tmp_path):
    script = """
import hashlib
from patchpool.cli.process import run_to_exit
from patchpool.files import replacing, when_dropped
when_dropped(hashlib, lambda: print("cleaned", flush=True))
def stuck():
    with replacing("output"):
        print(flush=True)
        hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
run_to_exit(stuck)
"""
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **PIPES) as process:
        try:
            process.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.1)
            assert list(tmp_path.iterdir())
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("cleaned\n", "Stopped.\n")
            assert not list(tmp_path.iterdir())
        finally:
            process.kill()


@posix
def test_a_generic_cpu_with_nowhere_to_cache_gives_the_same_answers(cli, model, test_set, tmp_path):
    # Files stand where folders would have to be made, which stops even root.
    package = tmp_path / "patchpool"
    shutil.copytree(patchpool.__path__[0], package, ignore=shutil.ignore_patterns("__pycache__"))
    for marker in list(package.rglob("__init__.py")):
        marker.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    settings = {"HOME": str(home), "NUMBA_CPU_NAME": "generic", "PYTHONPATH": str(tmp_path)}
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    command = [*PATCHPOOL, "predict", model, test_set, "--json"]
    result = subprocess.run(command, check=True, env=kept | settings, **PIPES)
    assert result.stderr.count("Compiling") == 1
    assert not list(tmp_path.rglob("*.nbi"))
    expected = cli("predict", model, test_set, "--json").rows
    for line, row in zip(result.stdout.splitlines(), expected, strict=True):
        assert json.loads(line)["label"] == row["label"]
        assert json.loads(line)["probabilities"] == pytest.approx(row["probabilities"], abs=1e-4)
